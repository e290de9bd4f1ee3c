"""Deals a config's budget among its problems."""

from dataclasses import replace

from autotune.config import Config, SearchOptions
from autotune.model.explanation import roofline_us
from autotune.space import DEFAULT_CHIP, Problem

MAX_BUDGET_FACTOR = 4


def budgets(config: Config) -> dict[Problem, SearchOptions]:
    """Where problems have counts, half of the budget is dealt by their share of the time.

    Decode and prefill each keep their own: a step of prefill is far longer, and far rarer.
    """
    dealt = {entry.problem: config.search for entry in config.problems}
    if all(entry.weight == 1 for entry in config.problems):
        return dealt
    for is_decode in (True, False):
        loads = {  # shares hardly depend on the chip
            e.problem: e.weight * roofline_us(e.problem, DEFAULT_CHIP, config.l2)
            for e in config.problems
            if e.is_decode == is_decode
        }
        total = sum(loads.values())
        for problem, load in loads.items():
            factor = (1 + load * len(loads) / total) / 2
            dealt[problem] = _scaled(config.search, min(factor, MAX_BUDGET_FACTOR))
    return dealt


def _scaled(options: SearchOptions, factor: float) -> SearchOptions:
    return replace(
        options,
        trials=options.trials and max(1, round(options.trials * factor)),
        seconds=options.seconds and options.seconds * factor,
    )
