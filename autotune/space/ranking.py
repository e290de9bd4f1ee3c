"""Finds the schedules of a space that the closed-form cost likes best."""

import itertools
import math
from collections.abc import Iterator

from autotune.space.chip import Chip, find_chip
from autotune.space.cost import cost_us
from autotune.space.knobs import DEFAULTS, Space
from autotune.space.legality import is_legal
from autotune.space.plan import Plan
from autotune.space.problem import Problem
from autotune.space.schedule import Schedule


def analytic_us(problem: Problem, schedule: Schedule, chip: Chip | str) -> float:
    return cost_us(Plan(problem, schedule, find_chip(chip)))


def analytic_pick(problem: Problem, chip: Chip | str) -> Schedule:
    return shortlist(Space(problem, chip), 1)[0]


def shortlist(space: Space, count: int) -> list[Schedule]:
    plans = (space.plan(config) for config in itertools.chain(_seeds(space), space.configs(500)))
    ranked = sorted((plan for plan in plans if is_legal(plan)), key=cost_us)
    return list(dict.fromkeys(plan.schedule for plan in ranked))[:count]


def _seeds(space: Space) -> Iterator[dict[str, int]]:
    def nearest(knob: str, wanted: int) -> int:
        return min(space.knobs[knob], key=lambda value: abs(math.log((value + 1) / (wanted + 1))))

    base = {knob: nearest(knob, value) for knob, value in DEFAULTS.items()}
    base["cores"] = nearest("cores", space.chip.cores)
    sizes = {
        "block_m": (16, 64, 128, 256),
        "block_n": (64, 128, 208, 256),
        "block_k": (32, 64, 128, 256),
        "l1_k": (128, 256, 512, 1024),
    }
    for values in itertools.product(*({nearest(k, v) for v in vs} for k, vs in sizes.items())):
        yield base | dict(zip(sizes, values, strict=True))
