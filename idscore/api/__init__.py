"""Schemas of the four custom resources, shared by local runs and the cluster."""
