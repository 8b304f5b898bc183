"""Support for numba: the on-disk cache of compiled kernels, and primitives for them."""
