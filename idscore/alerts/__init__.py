"""Suppression, the aggregation of findings into incidents, and alert formats."""
