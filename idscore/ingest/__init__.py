"""Captures, flow tables and labels, read into Arrow batches."""
