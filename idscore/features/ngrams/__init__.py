"""N-gram features of payloads and tokens."""
