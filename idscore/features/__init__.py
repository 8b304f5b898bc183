"""Converts records to the numeric arrays that models read."""
