"""Decoders, which turn a segment's bytes into records of one type."""
