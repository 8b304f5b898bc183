"""Renders the report of a detector: one self-contained HTML page, without scripts."""
