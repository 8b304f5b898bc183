"""Scoring, health and metrics over HTTP."""
