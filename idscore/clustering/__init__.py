"""Clustering algorithms and the cluster hierarchy."""
