"""Tuned kernels as torch calls, and the GEMMs of torch code as a config. See docs/torch.md.

Running a stored winner may import nothing but torch and the standard library.
"""
