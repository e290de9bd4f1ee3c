"""The default sampler: Bayesian optimisation that starts from hints and corrects them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from optuna import Study
from optuna.trial import FrozenTrial
from threadpoolctl import ThreadpoolController

from autotune.search.gaussian import GaussianProcess
from autotune.search.hints import Hints, Past, Prior, training_set
from autotune.search.lattice import Floats, Point
from autotune.search.samplers import Untried, UntriedSampler

Score = Callable[[list[Point]], Floats]

_RANDOM_FIRST = 6  # trials, where there are no hints
_TRUSTING = 10  # trials, in which history is not doubted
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
        self._kept: list[Point] = []

    def propose(self, study: Study, trial: FrozenTrial) -> Point | None:
        times, pending = {}, []
        for other in study.get_trials(deepcopy=False)[: trial.number]:
            point = self.point(other.params)
            if other.value is None:
                pending.append(point)
            elif self.untried.is_legal(point):
                times[point] = other.value
        if not self._hints.weights.size and len(times) < _RANDOM_FIRST:
            return None
        if trial.number == 0 and self._starts and self._starts[0] in self.untried:
            return self._starts[0]  # a model may take the nearest search's winner for noise
        if pending and not times:  # any time will do; without one, all would ask for near-copies
            times[pending.pop(0)] = 1.0
        best: Point | None = _one_thread(self._choose)(times, pending)
        return best

    def _trusted(self, times: dict[Point, float]) -> Hints:
        """History is left out if the trials contradict it, and now and then in any case: it can
        keep them in a corner where nothing does."""
        if self._own is self._hints or len(times) < _TRUSTING:
            return self._hints
        points, logs = training_set(times)
        agrees = (logs - logs.mean()) @ self._hints.speed(points) < 0
        return self._hints if agrees and len(times) % 3 else self._own

    def _choose(self, times: dict[Point, float], pending: list[Point]) -> Point | None:
        """Scores candidates from near and far, then climbs from the best of them."""
        hints = self._trusted(times)
        score = self._improvement(hints, times, pending) if times else hints.speed
        scores: dict[Point, float] = {}
        points = self._starts + self._kept + self.untried.sample(_DRAWS)
        if leaders := sorted(times, key=times.__getitem__)[:4]:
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
        """Expected improvement on the best time, under a model of the trials so far."""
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
            chance = np.array([math.erfc(-each / math.sqrt(2)) / 2 for each in z.tolist()])
            gain: Floats = deviation * (z * chance + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
            return gain

        return score


def _squash(log_ratios: Floats) -> Floats:
    """Like the log near the best time, but flat far above it, where detail is of no use."""
    squashed: Floats = -2 * np.exp(-log_ratios / 2)
    return squashed
