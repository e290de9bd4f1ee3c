"""A space of knobs as a lattice of value indices, which is all that samplers see of it."""

import math
from collections.abc import Iterable, Mapping
from operator import getitem
from typing import Any

import numpy as np

from autotune.search.knob import Floats, Knob

Config = dict[str, Any]
Point = tuple[int, ...]


class Lattice:
    def __init__(self, space: Mapping[str, Iterable[Any]]) -> None:
        if not isinstance(space, Mapping):
            raise ValueError(f"A space is {{knob: values}}, not a {type(space).__name__}.")
        self.knobs = {name: Knob(name, values) for name, values in space.items()}
        self._values = [knob.values for knob in self.knobs.values()]
        self.shape = tuple(map(len, self._values))
        self.size = math.prod(self.shape)

    def config(self, point: Point) -> Config:
        return dict(zip(self.knobs, map(getitem, self._values, point), strict=True))

    def point(self, config: Mapping[str, Any]) -> Point | None:
        """None for a config outside the space."""
        point = []
        for name, knob in self.knobs.items():
            index = knob.index(config[name]) if name in config else None
            if index is None:
                return None
            point.append(index)
        return tuple(point)

    def nearest(self, config: Mapping[str, Any]) -> Point | None:
        """Places a config of another space, midway along the knobs that it says nothing about.

        None if that is all of them.
        """
        found = [
            knob.nearest(config[name]) if name in config else None
            for name, knob in self.knobs.items()
        ]
        if all(index is None for index in found):
            return None
        pairs = zip(found, self.shape, strict=True)
        return tuple(count // 2 if index is None else index for index, count in pairs)

    def moves(self, point: Point) -> list[tuple[int, int]]:
        """Changes of one knob, each as its axis and new index."""
        knobs = enumerate(self.knobs.values())
        return [(axis, index) for axis, knob in knobs for index in knob.moves(point[axis])]

    def neighbours(self, point: Point) -> list[Point]:
        return [(*point[:axis], index, *point[axis + 1 :]) for axis, index in self.moves(point)]

    def features(self, points: list[Point]) -> Floats:
        indices = np.array(points, dtype=int).reshape(len(points), len(self.knobs))
        knobs = enumerate(self.knobs.values())
        columns = [knob.features[indices[:, axis]] for axis, knob in knobs]
        return np.hstack([np.empty((len(points), 0)), *columns])
