"""The running Detector."""
