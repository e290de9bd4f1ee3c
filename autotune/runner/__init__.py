"""Compiles, validates and times kernels in worker processes. It is handed text, and no schedule."""
