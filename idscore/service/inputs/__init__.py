"""Polls the inputs, runs detection on each stream and stores its checkpoint."""
