"""What is known before measuring: the caller's prior, and models of similar earlier searches."""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autotune.model.tiled import TiledGemm
from autotune.search.gaussian import GaussianProcess
from autotune.search.lattice import Floats, Point, is_number
from autotune.search.samplers import Untried

History = Iterable[tuple[Any, Mapping[str, Any], float | None]]

CONTEXTS = 6  # that a search learns from
_LABEL_GAP = 0.2  # small, since one shape's estimates differ from its measurements in many labels

Prior = Callable[[Any, Mapping[str, Any]], float]  # a predicted time, from context and config

_MOST_POINTS = 100  # in one model, whose cost is cubic in them
_PRIOR_DISTANCE = 1.0  # the prior counts as much as a search this far from our context
_WINNERS = 5  # of each earlier search, as candidates
_PRIOR_ERROR, _HISTORY_ERROR, _LEAST_ERROR = 0.08, 0.15, 0.01  # assumed, in log time
_TRUST_BEYOND_STARTS = 0.25
_PROBED = 4  # starts, around which the prior's slopes are taken
_STEEPEST = 0.2  # change of log time, for one move
_LEAST_SLOPE = 0.005  # a knob that the prior ignores may still matter
_UNIT_SLOPE = 0.08
_ROUGH_ERROR = 0.15
_USUAL_SHAPES = ((8, 4096, 4096), (256, 4096, 4096), (4096, 4096, 4096))
_HOPELESS = 2  # times the prior's best
_SLOWEST = 30  # times the best; a penalty such as 1e9 would flatten all else


class Past(NamedTuple):
    """The trials of one context, which share a time scale."""

    context: Any
    distance: float
    trials: list[tuple[Mapping[str, Any], float]]


def nearest_pasts(history: History, context: Any) -> list[Past]:
    pasts: dict[Hashable, Past] = {}
    for entry in history:
        if len(entry) != 3 or not isinstance(entry[1], Mapping):
            raise ValueError(f"history holds (context, {{knob: value}}, time), not {entry!r}.")
        other, config, time = entry
        if (key := frozenset(_fields(other).items())) not in pasts:
            pasts[key] = Past(other, distance(context, other), [])
        pasts[key].trials.append((config, as_time(time)))
    return sorted(pasts.values(), key=lambda past: past.distance)[:CONTEXTS]


def as_time(result: Any) -> float:
    """A failure is infinitely slow, since Optuna's samplers learn nothing from a failed trial."""
    try:
        time = float(result)
    except (TypeError, ValueError, OverflowError):
        return math.inf
    return time if time > 0 else math.inf


def _fields(context: Any, path: str = "") -> dict[str, float | str]:
    """Any context as flat numbers and labels."""
    if dataclasses.is_dataclass(context):
        context = {each.name: getattr(context, each.name) for each in dataclasses.fields(context)}
    if isinstance(context, Iterable) and not isinstance(context, str | bytes | Mapping):
        context = dict(enumerate(context))
    if not isinstance(context, Mapping):
        return {path: float(context) if is_number(context) else repr(context)}
    parts = (_fields(value, f"{path}/{name}") for name, value in context.items())
    return {name: value for part in parts for name, value in part.items()}


def _rough_priors(tiled: TiledGemm, context: Any, pasts: list[Past]) -> list[Prior]:
    """Where the context has no shape, the trials weigh a few usual ones."""
    if not (shape := _shape(context)):
        return [lambda _, x, usual=usual: tiled.time(usual, x) for usual in _USUAL_SHAPES]  # type: ignore[misc]
    shapes = {id(past.context): _shape(past.context) for past in pasts}
    return [lambda other, config: tiled.time(shapes.get(id(other)) or shape, config)]


def _shape(context: Any) -> tuple[float, ...] | None:
    """M, N and K, if the context has fields of those names, or is just three numbers."""
    fields = {path.rpartition("/")[2].lower(): value for path, value in _fields(context).items()}
    names = "012" if list(fields) == list("012") else "mnk"
    sizes = tuple(x for name in names if isinstance(x := fields.get(name), float) and x >= 1)
    return sizes if len(sizes) == 3 else None


def distance(one: Any, other: Any) -> float:
    """Sizes differ by the log of their ratio, and anything else by a fixed gap."""
    here, there = _fields(one), _fields(other)
    gaps = []
    for name in here.keys() | there.keys():
        a, b = here.get(name), there.get(name)
        if isinstance(a, float) and isinstance(b, float) and a * b > 0:
            gaps.append(abs(math.log(abs(a)) - math.log(abs(b))))
        else:
            gaps.append(_LABEL_GAP * (a != b))
    return math.fsum(gaps)


class Hints:
    """Predicted log times, a column per source, each on a time scale of its own.

    With a prior, an earlier search lends only how far its times were from the prior in its own
    context. So what the prior knows about the difference between two contexts is not unlearnt.
    """

    def __init__(
        self,
        untried: Untried,
        context: Any,
        prior: Prior | None,
        pasts: list[Past],
        starts: list[Point],
    ) -> None:
        lattice, tiled = untried.lattice, TiledGemm(map(str, untried.lattice.knobs))
        self.footprint = None
        if tiled and not prior:
            self.footprint = lru_cache(2**16)(lambda point: tiled.footprint(lattice.config(point)))
        self._lattice, self._priors, self._error = lattice, [prior] if prior else [], _PRIOR_ERROR
        if self.footprint:
            self._priors, self._error = _rough_priors(tiled, context, pasts), _ROUGH_ERROR
        self.failed: dict[Point, bool] = {}
        for config, time in (trial for past in reversed(pasts) for trial in past.trials):
            if (point := lattice.point(config)) is not None:
                self.failed[point] = time == math.inf
        self._prior_here = lru_cache(2**16)(lambda p: self._log_prior(context, lattice.config(p)))
        # However many knobs there are, two random configs should seem about as alike.
        alike = min(1, 7 / max(1, sum(count > 1 for count in lattice.shape)))
        self.relevance = np.full(lattice.features([]).shape[1], math.log(alike))
        self._floor = -math.inf
        if prior and (starts := list(filter(untried.is_legal, starts))):
            self.relevance = self._sensitivity(untried, starts[:_PROBED])
            self._floor = min(self._prior_here(start)[0] for start in starts)
        self.winners: list[Point] = []
        self._models: list[tuple[GaussianProcess, Floats]] = []
        count = len(self._priors)
        distances = [_PRIOR_DISTANCE] * count + [x.distance for x in pasts if self._learn(x)]
        nearness = (np.array(distances) + 0.5) ** -4
        nearness[:count] /= max(count, 1)
        self.weights: Floats = nearness / nearness.sum()
        self.error = self._error if count else _HISTORY_ERROR if self._models else _LEAST_ERROR
        if self._models:  # knobs that mattered there will likely matter here
            relevances = [self.relevance] * count + [m.relevance for m, _ in self._models]
            self.relevance = self.weights @ np.array(relevances)

    def __call__(self, points: list[Point]) -> Floats:
        x, prior = self._lattice.features(points), np.array([*map(self._prior_here, points)])
        # The starts are the prior's own best. Where it promises more, it is likelier to be wrong.
        prior += (1 - _TRUST_BEYOND_STARTS) * (self._floor - prior).clip(0)
        return np.column_stack([prior, *(m.mean(x * varied, prior) for m, varied in self._models)])

    def speed(self, points: list[Point]) -> Floats:
        return -self(points) @ self.weights

    def waste_after(self, tried: list[Point]) -> Callable[[list[Point]], NDArray[np.bool_]]:
        """Whether the prior, which found the starts, calls a point hopeless or the twin of one."""
        if self._floor == -math.inf:
            return lambda points: np.zeros(len(points), bool)
        known = {self._prior_here(point)[0] for point in tried}

        def is_wasted(points: list[Point]) -> NDArray[np.bool_]:
            logs = (self._prior_here(point)[0] for point in points)
            return np.array(
                [x in known or x > self._floor + math.log(_HOPELESS) for x in logs], bool
            )

        return is_wasted

    def _sensitivity(self, untried: Untried, starts: list[Point]) -> Floats:
        """Relevances for the prior's error, which is steep along the knobs that it is steep along.

        Without them, trials go to knobs that do nothing, since the prior charges nothing for those.
        """
        rise, run = np.zeros((2, len(self.relevance)))
        for start in starts:
            points = [start, *filter(untried.is_legal, self._lattice.neighbours(start))]
            x, logs = self._lattice.features(points), np.array([*map(self._prior_here, points)])
            steps = abs(x - x[0])
            rise += (abs(logs - logs[0]).clip(max=_STEEPEST) * (steps > 0)).sum(axis=0)
            run += steps.sum(axis=0)
        slopes = np.divide(rise, run, out=np.full_like(run, _STEEPEST), where=run > 0)
        relevance: Floats = 2 * np.log((slopes + _LEAST_SLOPE) / _UNIT_SLOPE)
        return relevance

    def _log_prior(self, context: Any, config: Mapping[str, Any]) -> list[float]:
        return [math.log(prior(context, config)) for prior in self._priors]

    def _learn(self, past: Past) -> bool:
        """Models an earlier search at the nearest points of this space, if it has any."""
        times: dict[Point, float] = {}
        configs = {}
        for config, time in past.trials:
            point = self._lattice.nearest(config)
            if point and time < times.get(point, math.inf):
                times[point], configs[point] = time, config
        if not times:
            return False
        points, logs = training_set(times)
        logs = logs.clip(max=logs[0] + math.log(_SLOWEST))
        prior = np.array([self._log_prior(past.context, configs[point]) for point in points])
        x = self._lattice.features(points)
        varied = np.ptp(x, axis=0) > 0  # it has nothing to say of a knob that it never moved
        count = len(self._priors)
        weights, error = np.ones(count) / max(count, 1), self._error if count else _LEAST_ERROR
        model = GaussianProcess(x * varied, logs, prior, weights, self.relevance, error)
        self._models.append((model, varied))
        self.winners += points[:_WINNERS]
        return True


def training_set(times: dict[Point, float]) -> tuple[list[Point], Floats]:
    """The fastest points and then the latest, with log times."""
    fastest = sorted(times, key=times.__getitem__)[: _MOST_POINTS // 2]
    points = list(dict.fromkeys([*fastest, *reversed(times)]))[:_MOST_POINTS]
    return points, np.log([times[point] for point in points])
