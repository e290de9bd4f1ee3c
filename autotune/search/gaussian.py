"""Gaussian process regression, small enough to refit for every proposal."""

import numpy as np

from autotune.search.lattice import Floats

_NOISE = 0.01  # expected, as a share of the variance left once the hints are subtracted
_WEIGHT_SPREAD = 0.3  # how far a hint's true weight may lie from the one given
_FIT_STEPS = 10


class GaussianProcess:
    """y = a weighted sum of `hints` + a smooth function of `x` + noise.

    The function has a Matérn 5/2 kernel with a `relevance` (log inverse squared length) for each
    column of x. The weights and relevances given are prior means, which the data then move.
    Its spread is at least `error`, so that a few lucky predictions do not end exploration.
    """

    def __init__(
        self, x: Floats, y: Floats, hints: Floats, weights: Floats, relevance: Floats, error: float
    ) -> None:
        rest = y - hints @ weights
        self._weights, self._mean_hints = weights, hints.mean(axis=0)
        # Points are chosen for looking fast, so the unexplored is slower than their mean.
        self._offset = rest.mean() + rest.std() / 2
        self._scale = np.hypot(rest.std(), error)
        self._x, self._basis = x, self._linear_basis(hints)
        self._y = (rest - self._offset) / self._scale
        self._fit(np.append(relevance, [0, np.log(_NOISE)]))

    def mean(self, x: Floats, hints: Floats) -> Floats:
        return self._mean(self._covariance(x, self._linear_basis(hints)), hints)

    def predict(self, x: Floats, hints: Floats) -> tuple[Floats, Floats]:
        """Mean and standard deviation."""
        basis = self._linear_basis(hints)
        cross = self._covariance(x, basis)
        variance = self._signal + (basis**2).sum(1) - (cross @ self._inverse * cross).sum(1)
        return self._mean(cross, hints), np.sqrt(variance.clip(1e-12)) * self._scale

    def believe(self, x: Floats, hints: Floats) -> None:
        """Takes the mean at these points as measured, so that no more is expected of them."""
        basis = self._linear_basis(hints)
        self._y = np.append(self._y, self._covariance(x, basis) @ self._solved)
        self._x, self._basis = np.vstack([self._x, x]), np.vstack([self._basis, basis])
        self._solve(self._covariance(self._x, self._basis))

    def _mean(self, cross: Floats, hints: Floats) -> Floats:
        mean: Floats = cross @ self._solved * self._scale + self._offset + hints @ self._weights
        return mean

    def _linear_basis(self, hints: Floats) -> Floats:
        centred = (hints - self._mean_hints) * _WEIGHT_SPREAD / self._scale
        return np.column_stack([centred, np.ones(len(hints))])

    def _distances(self, x: Floats) -> Floats:
        stretch = np.exp(self.relevance / 2)
        a, b = x * stretch, self._x * stretch
        squared = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
        distances: Floats = np.sqrt(5 * squared.clip(0))
        return distances

    def _covariance(self, x: Floats, basis: Floats) -> Floats:
        return self._signal * _matern(self._distances(x)) + basis @ self._basis.T

    def _solve(self, covariance: Floats) -> None:
        self._inverse = np.linalg.inv(covariance + self._noise * np.eye(len(covariance)))
        self._solved = self._inverse @ self._y

    def _fit(self, prior: Floats) -> None:
        """Most probable log relevances, signal and noise under unit normal priors, by Rprop."""
        logs, step, last = prior, np.full(len(prior), 0.4), np.zeros(len(prior))
        for _ in range(_FIT_STEPS):
            gradient = self._adopt(logs) + logs - prior
            step *= np.where(gradient * last < 0, 0.5, 1.1)
            logs, last = logs - step * np.tanh(5 * gradient), gradient
            # Equal times along idle knobs are no evidence that the other knobs are idle too.
            logs[-2] = max(logs[-2], 0)
        self._adopt(logs)

    def _adopt(self, logs: Floats) -> Floats:
        """Conditions on these parameters. Returns the negative log likelihood's gradient."""
        self.relevance = logs[:-2]
        self._signal: float = np.exp(logs[-2])
        self._noise: float = np.exp(logs[-1])
        x, r = self._x, self._distances(self._x)
        kernel = _matern(r)
        self._solve(self._signal * kernel + self._basis @ self._basis.T)
        misfit = self._inverse - np.outer(self._solved, self._solved)
        slope = misfit * self._signal * -5 / 6 * (1 + r) * np.exp(-r)
        by_column = 2 * (slope.sum(1) @ x**2 - (slope @ x * x).sum(0))
        gradient: Floats = np.append(by_column, [(misfit * kernel).sum(), misfit.trace()])
        return gradient * np.exp(logs) / 2


def _matern(r: Floats) -> Floats:
    return (1 + r + r * r / 3) * np.exp(-r)
