"""What is settled before a problem's first trial: its budget, and the history it learns from."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from autotune.config import Config, SearchOptions
from autotune.search.history import CONTEXTS, distance
from autotune.space import DEFAULT_CHIP, Problem, find_chip
from autotune.space.roofline import roofline_us
from autotune.tuning.record import Knobs, Record, Study

MAX_BUDGET_FACTOR = 4


def budgets(config: Config) -> dict[Problem, SearchOptions]:
    """Where problems have counts, half of the budget is dealt by their share of the total time."""
    if all(entry.weight == 1 for entry in config.problems):
        return {entry.problem: config.search for entry in config.problems}
    chip = find_chip(DEFAULT_CHIP)  # shares hardly depend on the chip
    loads = {e.problem: e.weight * roofline_us(e.problem, chip) for e in config.problems}
    mean = sum(loads.values()) / len(loads)
    return {
        problem: _scaled(config.search, min((1 + load / mean) / 2, MAX_BUDGET_FACTOR))
        for problem, load in loads.items()
    }


def _scaled(options: SearchOptions, factor: float) -> SearchOptions:
    return replace(
        options,
        trials=options.trials and max(1, round(options.trials * factor)),
        seconds=options.seconds and options.seconds * factor,
    )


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
