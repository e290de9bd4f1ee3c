"""Finds the fastest config of a discrete space in few measurements. Knows nothing of GEMMs."""

from autotune.search.study import SAMPLERS, Search, minimize

__all__ = ["SAMPLERS", "Search", "minimize"]
