"""A rough model of anyone's tiled GEMM, from the names of its knobs, for a search to start from.

Its constants were fitted to two Triton kernels on an H100. A search corrects it as it measures.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from autotune.space.schedule import fold_knob, tile_knob

_CORES = 100
# In multiply-adds: loading an element, a step along K, and storing an element.
_LOAD, _STEP, _STORE = 120, 4e5, 1000
_LARGEST_AREA = 28_000  # of sums, from which a tile no longer fits in registers
_USUAL = {"m": 64, "n": 128, "k": 64, "splitk": 1, "stages": 3}


class TiledGemm:
    def __init__(self, knobs: Iterable[str]) -> None:
        folded = {fold_knob(name).replace("_", "").removeprefix("num"): name for name in knobs}
        found = {axis: tile_knob(folded.values(), axis) for axis in "mnk"}
        found |= {role: folded.get(role) for role in ("splitk", "stages")}
        self._knobs = {role: name for role, name in found.items() if name}

    def __bool__(self) -> bool:
        return "m" in self._knobs or "n" in self._knobs

    def _values(self, config: Mapping[str, Any]) -> list[int]:
        given = (config.get(self._knobs.get(role, "")) for role in _USUAL)
        pairs = zip(given, _USUAL.values(), strict=True)
        return [x if isinstance(x, int) and 0 < x < 2**31 else usual for x, usual in pairs]

    def time(self, shape: tuple[float, ...], config: Mapping[str, Any]) -> float:
        """On no particular scale."""
        (m, n, k), (height, width, depth, split, stages) = shape, self._values(config)
        tiles, rows = math.ceil(m / height) * math.ceil(n / width) * split, min(height, m)
        products = height * width * (1 + (height * width / _LARGEST_AREA) ** 2)
        step = depth * (products + _LOAD * (rows + width)) + _STEP
        stored = _STORE * rows * width * (4 if split > 1 else 1)
        waiting = 1 + 0.25 * max(3 - stages, 0)
        return max(tiles / _CORES, 1) * (math.ceil(k / split / depth) * step * waiting + stored)

    def footprint(self, config: Mapping[str, Any]) -> float:
        """The elements of A and B that a core holds, which decide what fits."""
        height, width, depth, _, stages = self._values(config)
        return (height + width) * depth * stages
