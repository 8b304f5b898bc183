"""The Detector stage."""
