"""Optuna samplers that propose a whole config at once, and only a legal, untried one."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from autotune.search.lattice import Config, Lattice, Point

# A space up to this size is swept whole before it is called exhausted. A larger one is exhausted
# once no neighbour of a tried point is open, and this many random draws in a row find nothing.
SWEEP = 2**19
_PATIENCE = 500  # random draws, before a space counts as sparse
_WALK_STEPS = 20  # per knob


class Untried:
    """Which points are legal and not yet tried, in a space that may be far too large to list."""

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


class UntriedSampler(BaseSampler):
    """By itself, it draws at random. A trial's parameters are the indices of its knobs' values."""

    def __init__(self, untried: Untried, rng: np.random.Generator) -> None:
        self.untried = untried
        self.lattice = untried.lattice
        self.rng = rng
        self.distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(knob.values) - 1)
            for name, knob in self.lattice.knobs.items()
        }

    def propose(self, study: Study, trial: FrozenTrial) -> Point | None:
        """An untried point, or None to take one at random."""
        return None

    def params(self, point: Point) -> dict[str, int]:
        return dict(zip(self.distributions, point, strict=True))

    def point(self, params: dict[str, int]) -> Point:
        return tuple(params.get(name, 0) for name in self.distributions)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {name: each for name, each in self.distributions.items() if not each.single()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        point = self.propose(study, trial) or self.untried.any()
        assert point is not None, "Search asks only while a point is left"
        return self.params(point)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise ValueError(f"{param_name!r} is not a knob of this search.")


class GridSampler(UntriedSampler):
    """In order, the last knob fastest."""

    def __init__(self, untried: Untried, rng: np.random.Generator) -> None:
        super().__init__(untried, rng)
        self._walk = itertools.product(*map(range, self.lattice.shape))

    def propose(self, study: Study, trial: FrozenTrial) -> Point | None:
        # An illegal stretch can be billions long; random points fill in until it is crossed.
        return next((p for p in itertools.islice(self._walk, 5000) if p in self.untried), None)


class TpeSampler(UntriedSampler):
    """Optuna's TPE, with an illegal or repeated proposal moved to an untried point near it."""

    def __init__(self, untried: Untried, rng: np.random.Generator) -> None:
        super().__init__(untried, rng)
        self._tpe = TPESampler(seed=int(rng.integers(2**32)))

    def propose(self, study: Study, trial: FrozenTrial) -> Point | None:
        space = self.infer_relative_search_space(study, trial)
        params = self._tpe.sample_relative(study, trial, space)
        if not params:  # TPE's first trials are random
            return None
        point = self.point(params)
        for _ in range(20):
            if point in self.untried:
                return point
            near = self.lattice.neighbours(point)
            near = [other for other in near if other in self.untried] or near
            point = near[self.rng.integers(len(near))]
        return None
