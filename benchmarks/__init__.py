"""Benchmarks of idscore commands against baseline tools on the same input."""
