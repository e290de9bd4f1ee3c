"""Refits the timing model to the trials that the user's own cards have measured."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from autotune.emulator.constants import Constants, active_constants
from autotune.errors import UserError
from autotune.estimates.fitting import Errors, Sample, fit, ratios
from autotune.estimates.tracing import trace_schedule
from autotune.space import Problem, Schedule, find_chip
from autotune.tuning.record import Study, Trial, read_record
from autotune.version import GENERATOR

FEWEST_TRIALS = 9
_HOLD_OUT_EVERY = 3
# A fit replays every kernel some hundred times; these keep it to minutes.
_MOST_TRIALS = 150
_MOST_INSTRUCTIONS = 20_000_000
_STEPS = 8

# L2's size moves times in steps, which the fit cannot follow.
_FREE = tuple(field.name for field in fields(Constants) if field.name != "l2_share")


class _Measured(NamedTuple):
    problem: Problem
    sample: Sample


@dataclass(frozen=True)
class Calibration:
    constants: Constants
    fitted: int
    held_out: int
    held_out_problems: int  # 0: too few problems, so the held-out trials share them with the rest
    before: Errors  # on the held-out trials, with the constants now in use
    after: Errors

    @property
    def is_better(self) -> bool:
        return sum(self.after) < sum(self.before)


def fit_to_record(say: Callable[[str], None]) -> Calibration:
    """Stores nothing. `say` is told what is going on."""
    trials = _measured_trials()[:_MOST_TRIALS]
    if len(trials) < FEWEST_TRIALS:
        raise UserError(
            f"Calibration needs {FEWEST_TRIALS} trials of generated kernels measured on a card "
            f"with this release's generator, and the record has {len(trials)}. "
            "Run `autotune search` with `backend: npu` first."
        )
    say(f"Recording the instructions of {len(trials)} measured trials")
    fitted, held_out = _split(list(_trace_within_budget(trials)))
    say(f"Fitting {len(_FREE)} constants to {len(fitted)} trials")
    # Always from the shipped values, so that calibrating twice gives the same constants.
    constants = fit([each.sample for each in fitted], Constants(), _FREE, _STEPS)
    unseen = [each.sample for each in held_out]
    new_problems = {each.problem for each in held_out} - {each.problem for each in fitted}
    return Calibration(
        constants,
        fitted=len(fitted),
        held_out=len(held_out),
        held_out_problems=len(new_problems),
        before=Errors.of(ratios(unseen, active_constants())),
        after=Errors.of(ratios(unseen, constants)),
    )


def _measured_trials() -> list[tuple[Study, Trial]]:
    """The studies take turns, newest first, so that any first part covers many problems."""
    with read_record() as record:
        by_study = [
            [(study, trial) for trial in record.trials(study) if trial.outcome.time_us]
            for study in reversed(record.studies())
            if study.target.backend == "npu"
            and study.kernel is None
            and study.generator == str(GENERATOR)
        ]
    for trials in by_study:
        random.Random(0).shuffle(trials)
    return [pair for turn in itertools.zip_longest(*by_study) for pair in turn if pair]


def _trace_within_budget(trials: Sequence[tuple[Study, Trial]]) -> Iterator[_Measured]:
    instructions = 0
    for count, (study, trial) in enumerate(trials):
        if instructions > _MOST_INSTRUCTIONS and count >= FEWEST_TRIALS:
            return
        assert trial.outcome.time_us
        chip = find_chip(study.target.chip)
        trace = trace_schedule(study.problem, Schedule(**trial.config), chip)
        instructions += trace.estimate(chip).instructions
        cold = study.target.l2 == "cold"
        yield _Measured(study.problem, Sample(trace, chip, cold, trial.outcome.time_us))


def _split(measured: Sequence[_Measured]) -> tuple[list[_Measured], list[_Measured]]:
    """Whole problems are held out where there are enough: trials of one problem are too alike."""
    problems = sorted({each.problem for each in measured}, key=lambda p: (p.flops, str(p)))
    fitted: list[_Measured] = []
    held_out: list[_Measured] = []
    for index, each in enumerate(measured):
        turn = problems.index(each.problem) if len(problems) >= _HOLD_OUT_EVERY else index
        (held_out if turn % _HOLD_OUT_EVERY == 1 else fitted).append(each)
    return fitted, held_out
