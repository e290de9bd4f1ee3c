"""Compiles, validates and times kernels in worker processes."""
