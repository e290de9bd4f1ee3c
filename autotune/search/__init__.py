"""Finds the fastest config of a discrete space in few measurements.

Of GEMMs it knows only a rough model of tiles, where the knobs' names suggest one.
"""

from autotune.search.study import SAMPLERS, Search, minimize

__all__ = ["SAMPLERS", "Search", "minimize"]
