"""Classifiers that are trained with torch and scored without it."""
