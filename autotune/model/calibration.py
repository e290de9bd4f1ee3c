"""Fits the timing model's constants to measured times."""

import functools
import os
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from autotune.model.constants import Constants, active_constants
from autotune.model.replay import Trace
from autotune.space import Chip, Problem

Vector = NDArray[np.float64]

# The fit works on logarithms, so these are ratios.
_NOISE = 0.05  # of a measured time; an error far beyond it counts as an outlier
_DOUBT = 0.5  # about a starting value: it takes evidence to move one far
_PROBE = 0.15  # wide enough to step over the ripples of cores falling in and out of step

_HOLD_OUT_EVERY = 3
_STEPS = 8
# L2's size moves times in steps, which the fit cannot follow.
FREE = tuple(field.name for field in fields(Constants) if field.name != "l2_share")


@dataclass(frozen=True)
class Sample:
    """A kernel's instructions, and the time that a card took for them."""

    trace: Trace
    chip: Chip
    l2: str
    time_us: float
    has_launch: bool = True  # False: the clock ran on the core
    weight: float = 1.0
    problem: Problem | None = None

    def estimate_us(self, constants: Constants) -> float:
        estimate = self.trace.estimate(self.chip, self.l2, constants)
        return estimate.time_us - (0 if self.has_launch else estimate.launch_us)


class Errors(NamedTuple):
    """Of |estimated / measured - 1|."""

    median: float
    p90: float

    @staticmethod
    def of(ratios: Sequence[float] | Vector) -> "Errors":
        return Errors(*map(float, np.quantile(np.abs(np.subtract(ratios, 1)), [0.5, 0.9])))

    def __str__(self) -> str:
        return f"median {self.median:.1%}, 90th percentile {self.p90:.1%}"


def ratios(samples: Sequence[Sample], constants: Constants) -> Vector:
    """Estimated over measured time. Replays hold no interpreter lock, so threads run them."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        found = threads.map(lambda sample: sample.estimate_us(constants) / sample.time_us, samples)
        return np.fromiter(found, np.float64)


def fit(
    samples: Sequence[Sample], start: Constants, free: Collection[str], steps: int
) -> Constants:
    """Moves the `free` constants. One that the samples say nothing about stays at `start`.

    Each step replays every sample once for each free constant.
    """
    weights = np.array([sample.weight for sample in samples])

    def moved(shifts: Vector) -> Constants:
        factors = zip(free, np.exp(shifts), strict=True)
        return replace(start, **{name: _rounded(getattr(start, name) * by) for name, by in factors})

    @functools.cache
    def misfit(constants: Constants) -> Vector:
        return np.asarray(weights * np.log(ratios(samples, constants)) / _NOISE)

    def residuals(shifts: Vector) -> Vector:
        return np.concatenate([misfit(moved(shifts)), shifts / _DOUBT])

    def slopes(shifts: Vector) -> Vector:
        here = residuals(shifts)
        probes = _PROBE * np.eye(len(free))
        return np.column_stack([(residuals(shifts + probe) - here) / _PROBE for probe in probes])

    origin = np.zeros(len(free))
    return moved(least_squares(residuals, origin, slopes, loss="soft_l1", max_nfev=steps).x)


def _rounded(value: float) -> float:
    """So that the constants as printed are the ones that were judged."""
    return float(f"{value:.3g}")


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


def calibrate(samples: Sequence[Sample]) -> Calibration:
    """Stores nothing. Whole problems are held out if there are enough: their trials are alike."""
    problems = sorted({s.problem for s in samples if s.problem}, key=lambda p: (p.flops, str(p)))
    has_enough = len(problems) >= _HOLD_OUT_EVERY
    unseen = problems[1::_HOLD_OUT_EVERY] if has_enough else []
    held_out = [s for s in samples if s.problem in unseen] or samples[1::_HOLD_OUT_EVERY]
    fitted = [sample for sample in samples if sample not in held_out]
    # Always from the shipped values, so that calibrating twice gives the same constants.
    constants = fit(fitted, Constants(), FREE, _STEPS)
    return Calibration(
        constants,
        fitted=len(fitted),
        held_out=len(held_out),
        held_out_problems=len(unseen),
        before=Errors.of(ratios(held_out, active_constants())),
        after=Errors.of(ratios(held_out, constants)),
    )
