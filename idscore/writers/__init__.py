"""Writes record batches as Parquet, CSV and JSON Lines."""
