"""Sources, which yield a stream's bytes and a cursor."""
