"""Labels records by the rules in a source's labelsFrom."""
