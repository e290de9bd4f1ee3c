"""Which points are legal and not yet tried, in a space that may be far too large to list."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache

import numpy as np

from autotune.search.lattice import Config, Lattice, Point

# A space up to this size is swept whole before it is called exhausted. A larger one is exhausted
# once no neighbour of a tried point is open, and this many random draws in a row find nothing.
SWEEP = 2**19
_PATIENCE = 500  # random draws, before a space counts as sparse
_WALK_STEPS = 20  # per knob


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
        self._found: Point | None = None
        self._rng = rng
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
        if (identity := self._identity(point)) is not None:
            self._tried[identity] = point

    def sample(self, count: int) -> list[Point]:
        """Up to `count` open points at random. A huge space may be too sparse to yield any."""
        draws = self._next(count if self.lattice.size > SWEEP else 10 * count)
        return list(itertools.islice(filter(self.__contains__, draws), count))

    def any(self) -> Point | None:
        """An open point at random; None if there is none."""
        if self._found is None or self._found not in self:
            self._found = next(filter(self.__contains__, self._anywhere()), None)
        return self._found

    def _anywhere(self) -> Iterator[Point]:
        """The cheap ways to an open point first."""
        yield from self._next(_PATIENCE)
        yield from self._walk()
        yield (0,) * len(self.lattice.shape)  # where limits are capacities, the smallest fits
        for point in reversed(self._tried.values()):
            yield from self.lattice.neighbours(point)
        yield from self._next(SWEEP)

    def _walk(self) -> Iterator[Point]:
        """The end of a random walk over legal points, which finds them where draws seldom do."""
        shape = self.lattice.shape
        if not (self._tried and shape):
            return
        point = list(self._tried.values())[self._rng.integers(len(self._tried))]
        for axis in self._rng.integers(len(shape), size=_WALK_STEPS * len(shape)).tolist():
            step = (*point[:axis], int(self._rng.integers(shape[axis])), *point[axis + 1 :])
            point = step if self.is_legal(step) else point
        yield point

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
