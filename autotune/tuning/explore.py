"""Spends one problem's budget: asks for configs, tries them side by side, and records each."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from threading import Event

from autotune.cache import winners_for
from autotune.config import SearchOptions
from autotune.kernels.variants import Variant
from autotune.search import Search
from autotune.search.hints import CONTEXTS, distance
from autotune.space.schedule import Knobs
from autotune.tuning.blame import blame
from autotune.tuning.record import Record, Study, Trial
from autotune.tuning.task import Task

CLEAR_LOSER = 1.3  # times the best so far; timing such a variant stops early
WORTH_A_COMPILE = 1.4  # times the best estimate; few estimates are further off than that
MAX_REPEATS_IN_A_ROW = 512  # as many as there are masks; after that the space counts as used up


@dataclass
class _Attempt:
    config: Knobs
    claimed: Event = field(default_factory=Event)
    digest: str = ""
    is_repeat: bool = False
    follow_up: Knobs | None = None
    may_wait: bool = False
    over_best: float | None = None  # its estimate over the best one, if it was put off for that


class Exploration:
    """Each trial is recorded as it ends, but the sampler hears of them in the order it asked, a
    fixed number behind. So what is tried does not depend on which worker was quicker."""

    def __init__(
        self, task: Task, options: SearchOptions, on_trial: Callable[[Trial], None]
    ) -> None:
        self._task, self._options, self._on_trial = task, options, on_trial
        self._earlier = task.record.trials(task.study)
        # A digest is here from the moment it is claimed; its time follows when the trial ends.
        self._times = {trial.digest: trial.outcome.time_us for trial in self._earlier}
        known = task.trials_in_space()
        self._best = min((t.time_us for t in known), default=math.inf)
        self._left = (options.trials or math.inf) - sum(not trial.is_baseline for trial in known)
        self._first: deque[Knobs] = deque()
        self._put_off: deque[Knobs] = deque()  # until the space has nothing better
        self._best_estimate = math.inf

    def run(self, width: int) -> None:
        """Keeps `width` trials under way until the budget, the space or the search ends."""
        with ThreadPoolExecutor(width + 1) as threads, suppress(CancelledError):
            baseline = self._start_baseline(threads)
            if self._left > 0 and not self._task.variants.is_hopeless():
                self._spend(threads, width, baseline)
            if baseline:
                baseline.result()

    def _start_baseline(self, threads: ThreadPoolExecutor) -> Future[None] | None:
        config = self._task.variants.baseline
        if config is None or self._task.baseline():
            return None
        variant = self._task.variants.build(config)
        self._times[variant.digest] = None
        return threads.submit(self._try, _Attempt(config), variant, is_baseline=True)

    def _spend(
        self, threads: ThreadPoolExecutor, width: int, baseline: Future[None] | None
    ) -> None:
        search = self._resume()
        deadline = time.monotonic() + (self._options.seconds or math.inf)
        window: deque[tuple[_Attempt, Future[None]]] = deque()
        repeats = 0
        while not self._task.stop.done():
            is_open = time.monotonic() < deadline and repeats < MAX_REPEATS_IN_A_ROW
            if is_open and len(window) < min(width, self._left) and (new := self._next(search)):
                before = window[-1][0] if window else None
                window.append((new, threads.submit(self._attempt, new, before)))
                continue
            if baseline:
                baseline.result()
                if trial := self._task.baseline():
                    self._tell(search, trial.config, trial.outcome.time_us)
                baseline = None
            if not window:
                return
            attempt, ended = window.popleft()
            ended.result()
            if attempt.over_best and self._best == math.inf:  # those with better estimates failed
                self._first.append(attempt.config)
                continue
            if attempt.over_best:
                self._put_off.append(attempt.config)
                self._tell(search, attempt.config, self._best * attempt.over_best)
                continue
            self._tell(search, attempt.config, self._times[attempt.digest])
            self._left -= not attempt.is_repeat
            repeats = repeats + 1 if attempt.is_repeat else 0
            if attempt.follow_up:
                self._first.append(attempt.follow_up)

    def _resume(self) -> Search:
        """The Optuna study, rebuilt from the record."""
        task, study = self._task, self._task.study
        search = Search(
            task.variants.knobs,
            seed=self._options.seed,
            sampler=self._options.sampler,
            context=context_of(study),
            history=(
                (context, task.variants.for_sampler(config), time_us)
                for context, config, time_us in history_for(task.record, study)
            ),
            **task.variants.guidance(),
        )
        tried = [(trial.config, trial.digest) for trial in self._earlier]
        for config, digest in tried + task.record.repeats(study):
            if digest in self._times:
                self._tell(search, config, self._times[digest])
        # Winners from before an upgrade, or from the emulator, are the best guesses there are.
        self._first += [
            w.config or {} for w in winners_for(study.problem, study.target.chip, study.kernel)
        ]
        return search

    def _tell(self, search: Search, config: Knobs, time_us: float | None) -> None:
        search.tell(self._task.variants.for_sampler(config), time_us)

    def _next(self, search: Search) -> _Attempt | None:
        while self._first:
            if self._task.variants.contains(config := self._first.popleft()):
                return _Attempt(config)
        if (asked := search.ask()) is None:
            return _Attempt(self._put_off.popleft()) if self._put_off else None
        # If that many look slow, the estimates are no guide here.
        is_patient = len(self._put_off) < 2 * (self._options.trials or math.inf)
        return _Attempt(asked, may_wait=self._options.sampler == "guided" and is_patient)

    def _attempt(self, attempt: _Attempt, before: _Attempt | None) -> None:
        try:
            variant = self._task.build(attempt.config)
            estimate = None
            if self._task.study.target.backend == "npu" and self._task.study.kind.is_generated:
                foreseen = self._task.pool.foresee(self._task.study.problem, variant.code)
                estimate = self._task.wait(foreseen)
            if before:  # of two configs with one text, the one asked for first is the trial
                before.claimed.wait()
            if estimate and variant.digest not in self._times:
                self._best_estimate = min(self._best_estimate, estimate)
                ratio = estimate / self._best_estimate
                if attempt.may_wait and ratio > WORTH_A_COMPILE:
                    attempt.over_best = ratio
                    return
            attempt.digest, attempt.is_repeat = variant.digest, variant.digest in self._times
            self._times.setdefault(variant.digest, None)
        finally:
            attempt.claimed.set()
        if attempt.is_repeat:
            self._task.record.add_repeat(self._task.study, attempt.config, variant.digest)
        else:
            self._try(attempt, variant)

    def _try(self, attempt: _Attempt, variant: Variant, is_baseline: bool = False) -> None:
        task, started = self._task, time.time()
        limit = None if is_baseline or self._best == math.inf else self._best * CLEAR_LOSER
        outcome = task.wait(task.pool.trial(task.study.problem, variant.code, limit))
        seconds = time.time() - started
        trial = Trial(attempt.config, variant.digest, outcome, started, seconds, is_baseline)
        trial = task.record.add(task.study, trial)
        self._times[variant.digest] = outcome.time_us
        if outcome.time_us and not is_baseline:
            self._best = min(self._best, outcome.time_us)
        try:
            if outcome.status == "wrong":
                trial, attempt.follow_up = blame(task, trial, certifying=False)
        finally:
            self._on_trial(trial)


def context_of(study: Study) -> Study:
    """Differs between any two studies, so that the sampler never mixes their time scales."""
    return replace(study, id="", name="")


def history_for(record: Record, study: Study) -> Iterator[tuple[Study, Knobs, float | None]]:
    """The trials of the most similar other studies: nearby shapes, and this one's estimates."""
    others = [s for s in record.studies() if s.kernel == study.kernel and s.id != study.id]
    others.sort(key=lambda other: distance(context_of(study), context_of(other)))
    tried = ((other, trials) for other in others if (trials := record.trials(other)))
    for other, trials in islice(tried, CONTEXTS):
        context = context_of(other)
        for trial in trials:
            yield context, trial.config, trial.outcome.time_us
