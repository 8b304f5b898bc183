"""Compiled kernels that score trained models without torch or LightGBM."""
