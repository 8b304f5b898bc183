"""Explains why a record received its score."""
