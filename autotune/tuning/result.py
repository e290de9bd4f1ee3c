"""What a search reports for one problem."""

from dataclasses import dataclass
from typing import Any

from autotune.errors import UserError
from autotune.space import Problem, Schedule, find_chip
from autotune.space.roofline import roofline_us
from autotune.tuning.record import Knobs, Study


@dataclass(frozen=True, kw_only=True)
class Result:
    """`schedule` and `time_us` are None if no valid kernel was found; `notes` then say why."""

    problem: Problem
    names: tuple[str, ...]
    chip: str
    schedule: Schedule | Knobs | None  # a dict of keywords for a user's kernel
    origin: str  # measured | estimated
    time_us: float | None
    spread: float | None
    baseline_us: float | None
    roofline_us: float | None
    library_us: float | None
    trials: int  # in the configured space, from this run and earlier ones
    new_trials: int
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return {
            name: value.to_dict() if isinstance(value, Problem | Schedule) else value
            for name, value in vars(self).items()
        }


def describe(config: Knobs, kernel: str | None) -> str:
    if kernel:
        return " ".join(f"{name}={value}" for name, value in config.items()) or kernel
    return str(Schedule(**config))


def roofline_for(study: Study) -> float | None:
    try:
        chip = find_chip(study.target.chip)
    except UserError:  # users' kernels run on any torch device
        return None
    return roofline_us(study.problem, chip)


def speeds(study: Study, time_us: float | None) -> dict[str, float | None]:
    """A time with its throughput and share of the roofline, as MLflow and the CSV name them."""
    if time_us is None:
        return {}
    roofline = roofline_for(study)
    return {
        "time_us": time_us,
        "tflops": study.problem.flops / time_us / 1e6,
        "roofline_share": roofline / time_us if roofline else None,
    }
