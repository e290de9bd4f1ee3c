"""Where the timing model has no published measurement behind it. Standard library only."""

from autotune.space.chip import Chip
from autotune.space.plan import Plan
from autotune.space.problem import Problem
from autotune.space.schedule import Schedule


def notes(problem: Problem, schedule: Schedule, chip: Chip) -> tuple[str, ...]:
    """What to say beside an estimate of this kernel."""
    int8 = problem.dtype == "int8"
    gaps = {
        "a 910B4 or a chip like it": chip.mhz < 1800,
        "int8 below M = 128": int8 and problem.m < 128,
        "int8 with NZ weights": int8 and problem.tensors()[1].is_packed,
        "fp32": problem.dtype == "fp32",
        "a column-major A": problem.layout_a == "col",
        "atomic writes": problem.accumulate is not None or Plan(problem, schedule, chip).adds,
        "grouped GEMMs": problem.groups > 0,
        "stream-K": schedule.stream_k > 0,
    }
    return tuple(f"no published timing covers {gap}" for gap, applies in gaps.items() if applies)
