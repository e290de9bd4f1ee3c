"""The Optuna study behind a search, by ask and tell or as one call."""

import logging
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import optuna

from autotune.search.guided import GuidedSampler
from autotune.search.hints import History, Prior, as_time, nearest_pasts
from autotune.search.lattice import Config, Lattice, Point
from autotune.search.samplers import SWEEP, GridSampler, TpeSampler, Untried, UntriedSampler

_PLAIN: dict[str, Callable[..., UntriedSampler]] = {
    "tpe": TpeSampler,
    "random": UntriedSampler,
    "grid": GridSampler,
}
SAMPLERS = ("guided", *_PLAIN)
_FIRST_STARTS = 3

_log = logging.getLogger(__name__)


class Search:
    """Proposes legal configs of `space`, each at most once, and learns from their times.

    The first three `starts` are tried first. Configs with equal `key` count as one. The guided
    sampler also weighs the other starts; `prior(context, config)`, a predicted time; and `history`,
    which is (context, config, time) from other searches, trusted more the nearer to `context`.
    """

    def __init__(
        self,
        space: Mapping[str, Iterable[Any]],
        legal: Callable[[Config], bool] | None = None,
        seed: int = 0,
        context: Any = None,
        history: History = (),
        sampler: str = "guided",
        prior: Prior | None = None,
        starts: Iterable[Mapping[str, Any]] = (),
        key: Callable[[Config], Hashable] | None = None,
    ) -> None:
        if sampler not in SAMPLERS:
            raise ValueError(f"Unknown sampler {sampler!r}; choose from {', '.join(SAMPLERS)}.")
        rng = np.random.default_rng(int(seed) % 2**64)
        self._lattice = Lattice(space)
        self._untried = Untried(self._lattice, legal, key, rng)
        points = [point for point in map(self._lattice.point, starts) if point]
        self._starts = iter(points[:_FIRST_STARTS])
        if sampler in _PLAIN:
            self._sampler = _PLAIN[sampler](self._untried, rng)
        else:
            pasts = nearest_pasts(history, context)
            self._sampler = GuidedSampler(self._untried, rng, context, prior, pasts, points)
        self._pending: dict[Point, optuna.Trial] = {}
        self.study = _quiet_study(self._sampler)

    def ask(self) -> Config | None:
        """The next config to measure, or None if none is left. Several may be pending."""
        start = next((point for point in self._starts if point in self._untried), None)
        if start:
            self.study.enqueue_trial(self._sampler.params(start))
        elif self._untried.any() is None:
            return None
        trial = self.study.ask(self._sampler.distributions)
        point = self._sampler.point(trial.params)
        self._untried.remove(point)
        self._pending[point] = trial
        return self._lattice.config(point)

    def tell(self, config: Mapping[str, Any], time: float | None) -> None:
        """Records a time, asked for or not. Anything but a positive number is a failure."""
        point = self._lattice.point(config)
        if point is None:  # from an earlier run over another space
            return
        value = as_time(time)
        if point in self._pending:
            self.study.tell(self._pending.pop(point), value)
            return
        self._untried.remove(point)
        params, distributions = self._sampler.params(point), self._sampler.distributions
        trial = optuna.trial.create_trial(params=params, distributions=distributions, value=value)
        self.study.add_trial(trial)


def minimize(
    space: Mapping[str, Iterable[Any]],
    measure: Callable[[Config], float | None],
    legal: Callable[[Config], bool] | None = None,
    trials: int = 30,
    seed: int = 0,
    context: Any = None,
    history: History = (),
) -> Config:
    """The fastest config found by measuring at most `trials` distinct legal configs of `space`.

    A measurement that raises, or is not a positive finite number, costs its trial and cannot win.
    `history` holds (context, config, time) from other searches, on any time scale.
    """
    if trials < 1:
        raise ValueError(f"trials must be at least 1, not {trials}.")
    search = Search(space, legal, seed, context, history)
    results: list[tuple[float, Config]] = []
    result: Any = None
    while len(results) < trials and (config := search.ask()) is not None:
        try:
            result = measure(dict(config))
        except Exception as error:
            _log.warning("Measuring %s failed: %r", config, error)
            result = error
        time = as_time(result)
        search.tell(config, time)
        results.append((time, config))
    if not results:
        raise ValueError(
            f"No legal config was found. A space of over {SWEEP:,} configs is only sampled; "
            "if it has legal ones, list fewer values."
        )
    time, config = min(results, key=lambda pair: pair[0])
    if time == math.inf:
        raise ValueError(
            f"All {len(results)} configs failed: a time is a positive number, and the last "
            f"measurement gave {result!r}."
        ) from (result if isinstance(result, Exception) else None)
    return config


def _quiet_study(sampler: UntriedSampler) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)
