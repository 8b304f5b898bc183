"""Stage steps as standalone commands, for timing against baseline tools."""
