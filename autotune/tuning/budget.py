"""Deals a config's budget among its problems."""

from dataclasses import replace

from autotune.config import Config, SearchOptions
from autotune.space import DEFAULT_CHIP, Problem, find_chip
from autotune.space.roofline import roofline_us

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
