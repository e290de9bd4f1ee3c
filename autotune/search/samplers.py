"""Optuna samplers that propose a whole config at once, and only a legal, untried one."""

import abc
import itertools
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.trial import FrozenTrial

from autotune.search.lattice import Point
from autotune.search.untried import Untried


class UntriedSampler(BaseSampler):
    """A trial's parameters are the indices of its knobs' values."""

    def __init__(self, untried: Untried, rng: np.random.Generator) -> None:
        self.untried = untried
        self.lattice = untried.lattice
        self.rng = rng
        self.distributions: dict[str, BaseDistribution] = {
            name: IntDistribution(0, len(knob.values) - 1)
            for name, knob in self.lattice.knobs.items()
        }

    @abc.abstractmethod
    def propose(self, study: Study, trial: FrozenTrial) -> Point | None:
        """An untried point, or None to take one at random."""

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


class RandomSampler(UntriedSampler):
    def propose(self, study: Study, trial: FrozenTrial) -> None:
        return None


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
        params = self._tpe.sample_relative(
            study, trial, self.infer_relative_search_space(study, trial)
        )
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
