"""Training loops, calibration and ensemble selection."""
