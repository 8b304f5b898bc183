"""Scores how far a record is from the benign training rows."""
