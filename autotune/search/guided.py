"""The default sampler: Bayesian optimisation that starts from hints and corrects them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial
from scipy.special import log_ndtr
from threadpoolctl import ThreadpoolController

from autotune.search.failures import Failures
from autotune.search.gaussian import GaussianProcess
from autotune.search.hints import Hints, Past, Prior, training_set
from autotune.search.lattice import Floats, Point
from autotune.search.samplers import Untried, UntriedSampler

Score = Callable[[list[Point]], Floats]

_RANDOM_FIRST = 6  # trials, where there are no hints
_NEAR = 0.65  # the distance of the same shape on another device, or of a slightly larger one
# The trials that history opens with, and its turns of each 12 after them. A model of tiles knows
# more about this shape than the times of a far one do.
_TRUST = {"near": (6, (1, 2, 4, 5, 7, 8, 10, 11)), "far": (2, (1, 5, 9)), "tiled": (1, ())}
_LOCAL_AFTER = 14  # trials; from then on every other one is next to the best
_SURENESS = 10  # before any time is known, 10% faster weighs as e times likelier to pass
_WASTE = 1e6  # so that such a point is taken only when no other is left
_DRAWS = 200  # random candidates per proposal, legal or not
_MUTANTS = 100
_CLIMBS = 3
_KEPT = 60  # runners-up that stand again next time

# These matrices are tiny; BLAS threads would only spin on the cores that compile and measure.
_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


class GuidedSampler(UntriedSampler):
    def __init__(
        self,
        untried: Untried,
        rng: np.random.Generator,
        context: Any,
        prior: Prior | None,
        pasts: list[Past],
        starts: list[Point],
    ) -> None:
        super().__init__(untried, rng)
        self._hints: Hints = _one_thread(Hints)(untried, context, prior, pasts, starts)
        self._own = Hints(untried, context, prior, [], starts) if pasts else self._hints
        self._starts: list[Point] = starts + self._hints.winners
        is_far = bool(pasts) and pasts[0].distance > _NEAR
        self._trust = (
            _TRUST["tiled" if self._hints.footprint else "far"] if is_far else _TRUST["near"]
        )
        self._kept: list[Point] = []

    def propose(self, study: Study, trial: FrozenTrial) -> Point | None:
        times, pending, failed = {}, [], dict(self._hints.failed)
        for other in study.get_trials(deepcopy=False)[: trial.number]:
            point = self.point(other.params)
            if other.value is None:
                pending.append(point)
            elif self.untried.is_legal(point):
                failed.pop(point, None)
                failed[point] = other.value == math.inf
                times.update({} if failed[point] else {point: other.value})
        if trial.number == 0 and self._starts and self._starts[0] in self.untried:
            return self._starts[0]  # a model may take the nearest search's winner for noise
        failures = _one_thread(Failures)(self.lattice, failed, self._hints.footprint)
        if not self._hints.weights.size and len(times) < _RANDOM_FIRST:
            points = self.untried.sample(20)
            odds = failures.chance_to_pass(points) > self.rng.random(len(points))
            return points[odds.argmax()] if points else None
        if pending and not times:  # any time will do; without one, all would ask for near-copies
            times[pending.pop(0)] = 1.0
        best: Point | None = _one_thread(self._choose)(times, pending, failures, trial.number)
        return best

    def _trusted(self, times: dict[Point, float], turn: int) -> Hints:
        """History opens the search. Then it gets only some turns, since it can keep the trials in a
        corner where nothing contradicts it; and none while they do."""
        opening, turns = self._trust
        if self._own is self._hints or len(times) < opening:
            return self._hints
        points, logs = training_set(times)
        agrees = (logs - logs.mean()) @ self._hints.speed(points) < 0
        return self._hints if agrees and turn % 12 in turns else self._own

    def _choose(
        self, times: dict[Point, float], pending: list[Point], failures: Failures, turn: int
    ) -> Point | None:
        """Scores candidates from near and far, then climbs from the best of them."""
        hints = self._trusted(times, turn)
        promise = self._improvement(hints, times, pending) if times else None
        is_wasted = hints.waste_after([*times, *pending])

        def score(points: list[Point]) -> Floats:
            scores = promise(points) if promise else _SURENESS * hints.speed(points)
            scores += 2 * np.log(failures.chance_to_pass(points)) - _WASTE * is_wasted(points)
            return scores

        leaders = sorted(times, key=times.__getitem__)[:4]
        if leaders and turn >= _LOCAL_AFTER and turn % 2 == 0:
            # A smooth model misses the last step to a sharp optimum, and would never try it.
            near = [p for p in self.lattice.adjacent(leaders[0]) if p in self.untried]
            is_open = (failures.chance_to_pass(near) > 0.3) & ~is_wasted(near)
            if near := [point for point, is_worth in zip(near, is_open, strict=True) if is_worth]:
                return near[score(near).argmax()]
        scores: dict[Point, float] = {}
        points = self._starts + self._kept + self.untried.sample(_DRAWS)
        if leaders:
            points += [*self.lattice.neighbours(leaders[0]), *self._mutants(leaders)]
        for _ in range(1 + _CLIMBS):
            new = [p for p in dict.fromkeys(points) if p not in scores and p in self.untried]
            if not new:
                break
            scores.update(zip(new, score(new).tolist(), strict=True))
            points = self.lattice.neighbours(max(scores, key=scores.__getitem__))
        self._kept = sorted(scores, key=scores.__getitem__, reverse=True)[:_KEPT]
        return self._kept[0] if self._kept else None

    def _mutants(self, leaders: list[Point]) -> Iterator[Point]:
        """Two knobs moved at once: at a capacity limit, one can grow only if another shrinks."""
        moves = [self.lattice.moves(leader) for leader in leaders]
        for pick, *shares in self.rng.random((_MUTANTS, 3)).tolist():
            which = int(pick**2 * len(leaders))
            point = list(leaders[which])
            for share in shares:
                axis, index = moves[which][int(share * len(moves[which]))]
                point[axis] = index
            yield tuple(point)

    def _improvement(self, hints: Hints, times: dict[Point, float], pending: list[Point]) -> Score:
        """The log of the expected improvement on the best time, under a model of the trials."""
        points, logs = training_set(times)
        origin = hints(points).min(axis=0)

        def inputs(points: list[Point]) -> tuple[Floats, Floats]:
            return self.lattice.features(points), _squash(hints(points) - origin)

        x, hinted = inputs(points)
        y = _squash(logs - logs.min())
        model = GaussianProcess(x, y, hinted, hints.weights, hints.relevance, hints.error)
        best = y.min()
        if pending:
            model.believe(*inputs(pending))
            best = min(best, model.mean(*inputs(pending)).min())

        def score(points: list[Point]) -> Floats:
            mean, deviation = model.predict(*inputs(points))
            z = (best - mean) / deviation
            # Far below zero the gain underflows; there it is the chance over |z|.
            near = z.clip(-5)
            gain = near * np.exp(log_ndtr(near)) + np.exp(-near * near / 2) / math.sqrt(2 * math.pi)
            logs: Floats = np.log(deviation * gain) + log_ndtr(z) - log_ndtr(near)
            return logs

        return score


def _squash(log_ratios: Floats) -> Floats:
    """Like the log near the best time, but flat far above it, where detail is of no use."""
    squashed: Floats = -2 * np.exp(-log_ratios / 2)
    return squashed
