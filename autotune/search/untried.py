"""Which points are legal and not yet tried, in a space that may be far too large to list."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

import numpy as np

from autotune.search.lattice import Config, Lattice, Point

# A space up to this size is swept whole before it is called exhausted. A larger one is exhausted
# once no neighbour of a tried point is open, and this many random draws in a row find nothing.
SWEEP = 2**19


class Untried:
    def __init__(
        self,
        lattice: Lattice,
        legal: Callable[[Config], bool] | None,
        key: Callable[[Config], Hashable] | None,
        rng: np.random.Generator,
    ) -> None:
        self.lattice = lattice
        self._tried: dict[Hashable, Point] = {}
        self._found: list[Point] = []
        self._draws = _draws(lattice, rng)

        @lru_cache(maxsize=2**16)
        def identity(point: Point) -> Hashable | None:
            config = lattice.config(point)
            if legal and not legal(config):
                return None
            return (key(config),) if key else point

        self._identity = identity

    def __contains__(self, point: Point) -> bool:
        identity = self._identity(point)
        return identity is not None and identity not in self._tried

    def is_legal(self, point: Point) -> bool:
        return self._identity(point) is not None

    def remove(self, point: Point) -> None:
        self._tried[self._identity(point)] = point

    def sample(self, draws: int) -> list[Point]:
        """The open points among the next `draws` random ones."""
        return [point for point in self._next(draws) if point in self]

    def any(self) -> Point | None:
        """An open point at random; None if there is none."""
        while self._found and self._found[-1] not in self:
            self._found.pop()
        if not self._found:
            near = (n for point in self._tried.values() for n in self.lattice.neighbours(point))
            search = itertools.chain(self._next(SWEEP), near)
            self._found += itertools.islice(filter(self.__contains__, search), 1)
        return self._found[-1] if self._found else None

    def _next(self, draws: int) -> Iterator[Point]:
        return itertools.islice(self._draws, min(draws, self.lattice.size))


def _draws(lattice: Lattice, rng: np.random.Generator) -> Iterator[Point]:
    """Random points without end. Any SWEEP in a row hold every point of a space up to that size."""
    shape = lattice.shape
    if lattice.size <= SWEEP:
        strides = np.cumprod([1, *shape])[:-1]
        parts = np.array_split(rng.permutation(lattice.size), 1 + lattice.size // 1024)
        batches = (
            part[:, None] // strides % np.array(shape, int) for part in itertools.cycle(parts)
        )
    else:
        batches = (rng.integers(shape, size=(1024, len(shape))) for _ in itertools.count())
    return (tuple(point) for batch in batches for point in batch.tolist())
