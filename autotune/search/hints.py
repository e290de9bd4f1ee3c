"""What is known before measuring: the caller's prior, and a model of each earlier search."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from autotune.search.history import Past
from autotune.search.lattice import Config, Floats, Point
from autotune.search.process import Process
from autotune.search.untried import Untried

_MOST_POINTS = 100  # in one model, whose cost is cubic in them
_PRIOR_DISTANCE = 1.0  # the prior counts as much as a search this far from our context


class Hints:
    """Predicted log times, a column per source, each on a time scale of its own."""

    def __init__(
        self, untried: Untried, prior: Callable[[Config], float] | None, pasts: list[Past]
    ) -> None:
        self._untried, self._lattice = untried, untried.lattice
        self._prior = prior and lru_cache(2**16)(lambda point: prior(self._lattice.config(point)))
        # However many knobs there are, two random configs should seem about as alike.
        alike = min(1, 7 / max(1, sum(count > 1 for count in self._lattice.shape)))
        self.relevance = np.full(self._lattice.features([]).shape[1], math.log(alike))
        self.winners: list[Point] = []
        self._models: list[Process] = []
        distances = [_PRIOR_DISTANCE] if prior else []
        for past in pasts:
            times = self._placed(past)
            if any(map(math.isfinite, times.values())):
                self._models.append(self._learn(times))
                self.winners += sorted(times, key=times.__getitem__)[:5]
                distances.append(past.distance)
        nearness = (np.array(distances) + 0.5) ** -4
        self.weights: Floats = nearness / nearness.sum()
        if self._models:  # knobs that mattered there will likely matter here
            relevances = [self.relevance] * bool(prior) + [m.relevance for m in self._models]
            self.relevance = self.weights @ np.array(relevances)

    def __call__(self, points: list[Point]) -> Floats:
        x, prior = self._lattice.features(points), self._log_prior(points)
        return np.column_stack([prior, *(model.mean(x, prior) for model in self._models)])

    def _log_prior(self, points: list[Point]) -> Floats:
        if not self._prior:
            return np.zeros((len(points), 0))
        logs: Floats = np.log([self._prior(point) for point in points])
        return logs.reshape(-1, 1)

    def _placed(self, past: Past) -> dict[Point, float]:
        """An earlier search's times, at the nearest points of this space."""
        times: dict[Point, float] = {}
        for config, time in past.trials:
            point = self._lattice.point(config, nearest=True)
            # The prior speaks only for legal configs.
            if point and (not self._prior or self._untried.is_legal(point)):
                times[point] = min(time, times.get(point, math.inf))
        return times

    def _learn(self, times: dict[Point, float]) -> Process:
        points, logs = training_set(times)
        prior = self._log_prior(points)
        x = self._lattice.features(points)
        return Process(x, logs, prior, np.ones(prior.shape[1]), self.relevance)


def training_set(times: dict[Point, float]) -> tuple[list[Point], Floats]:
    """The fastest points and then the latest, with log times. A failure is slower than all."""
    fastest = sorted(times, key=times.__getitem__)[: _MOST_POINTS // 2]
    points = list(dict.fromkeys([*fastest, *reversed(times)]))[:_MOST_POINTS]
    failure = 1.5 * max(filter(math.isfinite, times.values()), default=1)
    return points, np.log([min(times[point], failure) for point in points])
