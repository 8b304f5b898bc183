"""Measures a detector's accuracy, and renders its report."""
