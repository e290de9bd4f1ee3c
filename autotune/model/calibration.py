"""Fits the timing model's constants to measured times."""

import os
from collections.abc import Callable, Collection, Sequence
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
_REACH = 0.5  # of one step

_HOLD_OUT_EVERY = 3
_STEPS = 5
# L2's size moves times in steps, which the fit cannot follow. The trials hold no library call.
FREE = tuple(
    each.name for each in fields(Constants) if not each.name.startswith(("l2_share", "library_"))
)


@dataclass(frozen=True)
class Sample:
    """A kernel's instructions, and the time that a card took for them."""

    trace: Trace | Callable[[Constants], Trace]  # the library's depends on constants of its own
    chip: Chip
    l2: str
    time_us: float
    has_launch: bool = True  # False: the clock ran on the core
    weight: float = 1.0
    problem: Problem | None = None
    blocks: int = 0  # that were started, if more than the trace has: idle ones cost their start too

    def estimate_us(self, constants: Constants) -> float:
        trace = self.trace(constants) if callable(self.trace) else self.trace
        estimate = trace.estimate(self.chip, self.l2, constants)
        if not self.has_launch:
            return estimate.time_us - estimate.launch_us
        idle = max(self.blocks - estimate.blocks, 0)
        return estimate.time_us + idle * constants.each_block_us(2 * ("vector" in estimate.busy_us))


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


@dataclass(frozen=True)
class Tangent:
    """How the samples' errors move with the `free` constants, near `at`.

    Taking it replays each sample once for each constant. Fitting on it then costs no replay.
    """

    at: Constants
    free: tuple[str, ...]
    errors: Vector  # log of estimated over measured time
    slopes: Vector  # for each sample and constant

    @staticmethod
    def of(samples: Sequence[Sample], at: Constants, free: Collection[str]) -> "Tangent":
        errors = np.log(ratios(samples, at))
        probes = (replace(at, **{name: getattr(at, name) * np.exp(_PROBE)}) for name in free)
        slopes = [(np.log(ratios(samples, probe)) - errors) / _PROBE for probe in probes]
        return Tangent(at, tuple(free), errors, np.column_stack(slopes))

    def best(self, weights: Vector, start: Constants) -> Constants:
        """A constant that the samples say nothing about returns to its value in `start`."""
        values = np.array([getattr(self.at, name) for name in self.free])
        moved = np.log(values / [getattr(start, name) for name in self.free])

        def residuals(shifts: Vector) -> Vector:
            misfit = weights * (self.errors + self.slopes @ shifts) / _NOISE
            return np.concatenate([misfit, (moved + shifts) / _DOUBT])

        shifts = least_squares(residuals, 0 * values, bounds=(-_REACH, _REACH), loss="soft_l1").x
        found = zip(self.free, values * np.exp(shifts), strict=True)
        return replace(self.at, **{name: _rounded(value) for name, value in found})


def fit(
    samples: Sequence[Sample], start: Constants, free: Collection[str], steps: int
) -> Constants:
    """Moves the `free` constants, by a robust loss on the logarithms of the times."""
    weights, constants = np.array([sample.weight for sample in samples]), start
    for _ in range(steps):
        constants = Tangent.of(samples, constants, free).best(weights, start)
    return constants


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
