"""The command's own search, with estimates in place of trials. Callers validate the winners."""

from concurrent.futures import Future
from typing import cast

from autotune import Problem
from autotune.config import SearchOptions
from autotune.kernels.variants import GeneratedVariants
from autotune.model.constants import Constants
from autotune.runner.job import Outcome, Target
from autotune.runner.pool import Pool
from autotune.runtime.emulated import trace_source
from autotune.space import Chip, find_chip
from autotune.tuning.coordinator import SPARE_TRIALS
from autotune.tuning.explore import Exploration
from autotune.tuning.record import Record, Trial
from autotune.tuning.task import Task


class _EstimatingPool:
    """As much of a Pool as exploring needs."""

    def __init__(self, target: Target) -> None:
        self._chip, self._l2 = find_chip(target.chip), target.l2

    def trial(self, problem: Problem, text: str, _give_up_above_us: float) -> Future[Outcome]:
        estimate = trace_source(problem, text, self._chip).estimate(self._chip, self._l2)
        done: Future[Outcome] = Future()
        done.set_result(Outcome(time_us=estimate.time_us))
        return done


def search(problem: Problem, chip: Chip, l2: str, trials: int) -> Trial:
    """The fastest variant, with as many trials under way as on two cores."""
    target = Target("emulator", chip.name, "emulator", l2, constants=Constants().id)
    record, found = Record(":memory:"), list[Trial]()
    study = record.open_study("", problem, target, None, "1")
    pool = cast(Pool, _EstimatingPool(target))
    task = Task(study, GeneratedVariants(problem, chip.name, {}), pool, record, Future())
    Exploration(task, SearchOptions(trials=trials), found.append).run(2 + SPARE_TRIALS)
    return min(found, key=lambda trial: trial.time_us)
