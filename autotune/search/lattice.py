"""A space of knobs as a lattice of value indices, which is all that samplers see of it."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Config = dict[str, Any]
Point = tuple[int, ...]
Floats = NDArray[np.float64]


class Knob:
    """One knob's distinct values: numbers in rising order, then the rest as they were given."""

    def __init__(self, name: str, values: Iterable[Any]) -> None:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            values = [values]
        distinct = list({_identity(value): value for value in values}.values())
        if not distinct:
            raise ValueError(f"The knob {name!r} has no values to choose from.")
        self._numbers = sorted(filter(is_number, distinct))
        self.values = self._numbers + [value for value in distinct if not is_number(value)]
        self._indices = {_identity(value): index for index, value in enumerate(self.values)}
        self.features = self._features()

    def index(self, value: Any, nearest: bool) -> int | None:
        index = self._indices.get(_identity(value))
        if index is None and nearest and self._numbers and is_number(value):
            return int(np.abs(np.array(self._numbers) - value).argmin())
        return index

    def moves(self, index: int) -> list[int]:
        """Other values worth a look from this one: all of a few, else ever longer steps."""
        count = len(self.values)
        if count <= 8:
            return [other for other in range(count) if other != index]
        steps = [sign << shift for shift in range(count.bit_length()) for sign in (1, -1)]
        return [index + step for step in steps if 0 <= index + step < count]

    def _features(self) -> Floats:
        """A row for each value, such that values likely to behave alike lie close together."""
        count, numbers = len(self.values), len(self._numbers)
        index = np.arange(count)
        columns = [_positions(self._numbers)[index.clip(max=numbers - 1)]] if numbers > 1 else []
        # 0, 1, ... 2^n - 1 may be a count or a bit mask. The model is offered both readings.
        if count >= 16 and count.bit_count() == 1 and self._numbers == list(range(count)):
            columns += [(index >> bit & 1) / 2 for bit in range(count.bit_length() - 1)]
        columns += [(index == other) / 2 for other in index[numbers:]]
        return np.array(columns).reshape(-1, count).T


class Lattice:
    def __init__(self, space: Mapping[str, Iterable[Any]]) -> None:
        self.knobs = {name: Knob(name, values) for name, values in space.items()}
        self.shape = tuple(len(knob.values) for knob in self.knobs.values())
        self.size = math.prod(self.shape)

    def config(self, point: Point) -> Config:
        pairs = zip(self.knobs.items(), point, strict=True)
        return {name: knob.values[index] for (name, knob), index in pairs}

    def point(self, config: Mapping[str, Any], nearest: bool = False) -> Point | None:
        """None for a config outside the space, unless `nearest` can round its numbers into it."""
        point = []
        for name, knob in self.knobs.items():
            index = knob.index(config[name], nearest) if name in config else None
            if index is None:
                return None
            point.append(index)
        return tuple(point)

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


def is_number(value: Any) -> bool:
    if type(value) is int:  # by far the commonest, and isinstance(value, Real) is slow
        return True
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _positions(numbers: list[float]) -> Floats:
    """Rising numbers placed in [0, 1]: sizes halfway between their rank and their logarithm."""
    ranks = np.linspace(0, 1, len(numbers), dtype=np.float64)
    if numbers[0] < 0:
        return ranks
    logs = np.log(np.array(numbers, dtype=float).clip(min=numbers[0] or numbers[1] / 2))
    positions: Floats = (ranks + (logs - logs[0]) / (logs[-1] - logs[0])) / 2
    return positions


def _identity(value: Any) -> Any:
    """Keeps True apart from 1, and equates a tuple with the list that JSON makes of it."""
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return value if is_number(value) else repr(value)
