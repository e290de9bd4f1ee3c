"""A space of knobs as a lattice of value indices, which is all that samplers see of it."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Set
from numbers import Real
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MOST_VALUES = 2**17
_FEW = 8  # values that are all neighbours of each other
_LABEL_COLUMNS = 32

Config = dict[str, Any]
Point = tuple[int, ...]


class Knob:
    """Distinct values: numbers in rising order, then labels as they were given.

    Numbers are sizes, unless the knob has "mask" in its name: then each bit is a switch.
    """

    def __init__(self, name: str, values: Iterable[Any]) -> None:
        distinct = _distinct(name, values)
        self._numbers = sorted(filter(is_number, distinct))
        self.values = self._numbers + [value for value in distinct if not is_number(value)]
        self._indices = {_identity(value): index for index, value in enumerate(self.values)}
        is_mask = "mask" in str(name).lower() and all(type(v) is int and v >= 0 for v in distinct)
        self._bits = [1 << bit for bit in range(max(distinct).bit_length())] if is_mask else []
        self.features = self._features()

    def index(self, value: Any) -> int | None:
        return self._indices.get(_identity(value))

    def nearest(self, value: Any) -> int | None:
        """As `index`, but a number is rounded to one that the knob has."""
        if not (self._numbers and is_number(value)):
            return self.index(value)
        above = bisect.bisect_left(self._numbers, value, hi=len(self._numbers) - 1)
        return min(max(above - 1, 0), above, key=lambda index: abs(self._numbers[index] - value))

    def moves(self, index: int) -> list[int]:
        """Other values worth a look from this one: all of a few, else flips or doubling steps."""
        count = len(self.values)
        if count <= _FEW:
            return [other for other in range(count) if other != index]
        flips = (self._indices.get(self.values[index] ^ bit) for bit in self._bits)
        steps = (index + (sign << shift) for shift in range(count.bit_length()) for sign in (1, -1))
        return [i for i in flips if i is not None] or [i for i in steps if 0 <= i < count]

    def adjacent(self, index: int) -> list[int]:
        """The next size up and down; of labels and bits, all moves."""
        if self._bits or index >= len(self._numbers):
            return self.moves(index)
        return [other for other in (index - 1, index + 1) if 0 <= other < len(self.values)]

    def _features(self) -> Floats:
        """A row for each value, such that values likely to behave alike lie close together."""
        count, numbers = len(self.values), len(self._numbers)
        if self._bits:
            return np.array([[bool(v & bit) / 2 for bit in self._bits] for v in self.values])
        labels = _label_codes(count - numbers)
        columns = [np.vstack([np.zeros((numbers, labels.shape[1])), labels])]
        if numbers > 1:
            columns.append(_positions(self._numbers)[np.arange(count).clip(max=numbers - 1)])
        return np.column_stack(columns)


def is_number(value: Any) -> bool:
    if type(value) is int:  # by far the commonest, and isinstance(value, Real) is slow
        return True
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _distinct(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return [values]
    given = list(itertools.islice(values, MOST_VALUES + 1))
    if not given:
        raise ValueError(f"The knob {name!r} has no values to choose from.")
    if len(given) > MOST_VALUES:
        raise ValueError(f"The knob {name!r} has more than {MOST_VALUES:,} values; list fewer.")
    if isinstance(values, Set):  # its order differs from one process to the next
        given.sort(key=repr)
    return list({_identity(value): value for value in given}.values())


def _identity(value: Any) -> Any:
    """Keeps True apart from 1, and equates a tuple with the list that JSON makes of it."""
    if is_number(value):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(_identity, value))
    return repr(value.item() if isinstance(value, np.generic) else value)


def _positions(numbers: list[float]) -> Floats:
    """Rising numbers placed in [0, 1]: sizes halfway between their rank and their logarithm."""
    ranks = np.linspace(0, 1, len(numbers), dtype=np.float64)
    if numbers[0] < 0:
        return ranks
    logs = np.array([math.log(number or numbers[1] / 2) for number in numbers])
    if logs[0] == logs[-1]:
        return ranks
    positions: Floats = (ranks + (logs - logs[0]) / (logs[-1] - logs[0])) / 2
    return positions


def _label_codes(count: int) -> Floats:
    """Rows that are all as far apart: exactly for a few, and roughly for many."""
    if count <= _LABEL_COLUMNS:
        return np.eye(count) / 2
    return np.random.default_rng(0).normal(0, 0.5 / _LABEL_COLUMNS**0.5, (count, _LABEL_COLUMNS))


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
        found = self._indices(config, Knob.index)
        return None if None in found else tuple(found)

    def nearest(self, config: Mapping[str, Any]) -> Point | None:
        """Places a config of another space, midway along the knobs that it says nothing about.

        None if that is all of them.
        """
        found = self._indices(config, Knob.nearest)
        if all(index is None for index in found):
            return None
        pairs = zip(found, self.shape, strict=True)
        return tuple(count // 2 if index is None else index for index, count in pairs)

    def _indices(self, config: Mapping[str, Any], find: Callable[..., int | None]) -> list[Any]:
        knobs = self.knobs.items()
        return [find(knob, config[name]) if name in config else None for name, knob in knobs]

    def moves(self, point: Point) -> list[tuple[int, int]]:
        """Changes of one knob, each as its axis and new index."""
        knobs = enumerate(self.knobs.values())
        return [(axis, index) for axis, knob in knobs for index in knob.moves(point[axis])]

    def neighbours(self, point: Point) -> list[Point]:
        return [(*point[:axis], index, *point[axis + 1 :]) for axis, index in self.moves(point)]

    def adjacent(self, point: Point) -> list[Point]:
        knobs = enumerate(self.knobs.values())
        steps = ((axis, index) for axis, knob in knobs for index in knob.adjacent(point[axis]))
        return [(*point[:axis], index, *point[axis + 1 :]) for axis, index in steps]

    def features(self, points: list[Point]) -> Floats:
        indices = np.array(points, dtype=int).reshape(len(points), len(self.knobs))
        knobs = enumerate(self.knobs.values())
        columns = [knob.features[indices[:, axis]] for axis, knob in knobs]
        return np.hstack([np.empty((len(points), 0)), *columns])
