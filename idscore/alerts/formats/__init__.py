"""Alert formats. Each module renders an incident for one value of a sink's `format`."""
