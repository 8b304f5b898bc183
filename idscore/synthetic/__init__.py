"""Synthetic traffic for the demo, the gate and the tests."""
