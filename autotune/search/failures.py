"""Which configs fail, learnt apart from which are slow: good ones often lie next to that edge."""

from collections.abc import Callable, Mapping

import numpy as np

from autotune.search.lattice import Floats, Lattice, Point

_SPREAD = 8.0  # of a weight, for a knob's whole range
_GROWTH = 2.0  # what is larger is likelier to fail
_FOOTPRINT = 8.0  # the same, for each doubling of a known footprint
_FAILED_ELSEWHERE = 0.02  # the chance of a config that failed in another context
_PAST_A_FAILURE = 0.2  # the same, for each failure with no larger a footprint
_MOST_POINTS = 600


class Failures:
    """Bayesian logistic regression over the knobs. A config's fate is the same in most contexts."""

    def __init__(
        self,
        lattice: Lattice,
        failed: Mapping[Point, bool],
        footprint: Callable[[Point], float] | None,
    ) -> None:
        self._lattice, self._failed, self._footprint = lattice, failed, footprint
        points = list(failed)[-_MOST_POINTS:]
        x, y = self._features(points), np.array([failed[point] for point in points], float)
        if not y.any():
            return
        self._centre = x[y > 0].mean(axis=0)
        if footprint:  # the failures that nothing as large has disproved
            self._too_large = np.sort(x[(y > 0) & (x[:, -1] > x[y == 0, -1].max(initial=0)), -1])
        x = self._centred(x)
        mean, spread = np.full(x.shape[1], _GROWTH), np.full(x.shape[1], _SPREAD)
        mean[-1] = 0
        if footprint:
            mean[:], spread[:-2], mean[-2] = 0, _SPREAD / 2, _FOOTPRINT
        self._weights, precision = np.zeros_like(mean), np.diag(spread**-2.0)
        for _ in range(12):  # Newton's method
            chance = _sigmoid(x @ self._weights)
            self._covariance = np.linalg.inv(x.T * (chance * (1 - chance)) @ x + precision)
            slope = x.T @ (y - chance) - precision @ (self._weights - mean)
            self._weights += (self._covariance @ slope).clip(-3, 3)

    def chance_to_pass(self, points: list[Point]) -> Floats:
        if not any(list(self._failed.values())[-_MOST_POINTS:]):
            return np.ones(len(points))
        x = self._centred(features := self._features(points))
        doubt = np.sqrt(1 + np.pi / 8 * (x @ self._covariance * x).sum(axis=1))
        chance = _sigmoid(-x @ self._weights / doubt)
        if self._footprint:
            chance *= _PAST_A_FAILURE ** np.searchsorted(self._too_large, features[:, -1], "right")
        known = [self._failed.get(point) for point in points]
        chance[[fate is False for fate in known]] = 1
        chance[[fate is True for fate in known]] *= _FAILED_ELSEWHERE
        return chance

    def _features(self, points: list[Point]) -> Floats:
        sizes = [np.log2([*map(self._footprint, points)])] if self._footprint else []
        return np.column_stack([self._lattice.features(points), *sizes])

    def _centred(self, x: Floats) -> Floats:
        return np.column_stack([x - self._centre, np.ones(len(x))])


def _sigmoid(x: Floats) -> Floats:
    chances: Floats = (1 + np.tanh(x / 2)) / 2 + 1e-12
    return chances
