"""Scoring with a bundle, and turning its verdicts into alerts."""
