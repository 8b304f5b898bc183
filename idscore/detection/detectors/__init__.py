"""Detectors, which take records and return findings. `registry` lists them."""
