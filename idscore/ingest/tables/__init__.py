"""Flow tables: delimited text, JSON Lines and Parquet."""
