"""The checks that every variant passes before it is timed, and those that a winner adds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from autotune.errors import Failure
from autotune.runner.backend import Kernel
from autotune.runner.case import borrowed_case
from autotune.runner.inputs import Draw
from autotune.runner.memory import CACHED_BYTES, case_bytes
from autotune.space import Problem
from autotune.space.tensor import ceil_div

_FEW_CELLS = 16
_WAVES = 3


@dataclass(frozen=True)
class Check:
    problem: Problem  # at the M of this check
    draw: Draw
    label: str = ""
    keep: bool = True  # its inputs and answer, for the next kernel

    def run(self, kernel: Kernel, patience_s: float) -> None:
        with self.labelled(), borrowed_case(self.problem, self.draw, self.keep) as case:
            case.judge(kernel, patience_s)

    @contextmanager
    def labelled(self) -> Iterator[None]:
        """Makes a Failure say which check it was."""
        try:
            yield
        except Failure as failure:
            raise Failure(failure.status, f"{self.label}{failure}") from None


def trial_checks(problem: Problem) -> list[Check]:
    """Every element at the real shape."""
    # With only a few cells, the terms that a kernel misses could add up to zero in all of them.
    seeds = range(4 if problem.batch * problem.m * problem.n < _FEW_CELLS else 1)
    # ReLU, max and min hide half of the sums, and the mirrored draw shows that half.
    hides = problem.relu or problem.accumulate in ("max", "min")
    mirrors = (False, True) if hides else (False,)
    return [Check(problem, Draw(seed=seed, mirrored=side)) for seed in seeds for side in mirrors]


def winner_checks(problem: Problem, knobs: Mapping[str, Any], cores: int) -> list[Check]:
    """Other M, other groups and harder values, for a kernel that has passed `trial_checks`."""
    block_m = _knob(knobs, "block_m", 128)
    others = {1, block_m - 1, block_m + 1, ragged_waves(problem, knobs, cores)}
    checks = [
        Check(replace(problem, m=m), Draw(seed=1, uneven_groups=True), f"at M = {m}: ")
        for m in sorted({min(m, problem.max_m) for m in others} - {0})
    ]
    if problem.dtype != "int8":
        checks.append(Check(problem, Draw("reals"), "on random real inputs: "))
    if problem.dtype == "fp32":
        # Fewer terms give a bound so tight that HF32 or TF32 cannot hide in it, at any K.
        checks.append(Check(problem, Draw("reals", sparse=True), "on sparse real inputs: "))
    if problem.out_dtype == "int32":
        checks.append(Check(problem, Draw("extremes"), "on inputs near -128: "))
    if problem.groups:
        checks.append(Check(problem, Draw(uneven_groups=True), "with uneven groups: "))
    # A problem has one winner, and keeping these would push out the cases that trials share.
    return [replace(check, keep=False) for check in checks]


def ragged_waves(problem: Problem, knobs: Mapping[str, Any], cores: int) -> int:
    """An M that gives each core several tiles and ends inside a fractal, if memory allows."""
    height = _knob(knobs, "block_m", 128) * _knob(knobs, "step_m", 1)
    across = ceil_div(problem.n, _knob(knobs, "block_n", 256) * _knob(knobs, "step_n", 1))
    down = max(ceil_div(_WAVES * cores, across * problem.batch), 2)
    allowed = max(CACHED_BYTES, case_bytes(problem))
    while True:
        m = min(down * height + 7, problem.max_m)
        if down == 1 or case_bytes(replace(problem, m=m)) <= allowed:
            return m
        down //= 2


def _knob(knobs: Mapping[str, Any], name: str, default: int) -> int:
    """The user's own kernels spell their knobs as BLOCK_M, block_M or BLOCK_SIZE_M."""
    for key, value in knobs.items():
        if key.lower().replace("_size", "") == name and isinstance(value, int) and value > 0:
            return value
    return default
