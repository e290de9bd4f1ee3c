"""One schedule on the emulator: run it, validate it, or estimate its time."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from autotune import evidence
from autotune.child import Children
from autotune.codegen import generate
from autotune.emulator import Estimate
from autotune.errors import Failure
from autotune.estimates.tracing import trace_schedule
from autotune.runner import tasks
from autotune.runner.arguments import operands_from_arrays
from autotune.runner.case import new_workspace
from autotune.runner.emulated import EmulatedKernel, EmulatorBackend
from autotune.runner.job import Outcome, Settings
from autotune.runner.operand import Array
from autotune.runner.sites import new_worker
from autotune.runner.validation import trial_checks
from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule, find_chip
from autotune.space.legality import check
from autotune.space.spelling import one_of

# A worker keeps the environment that it started with, so a change to these needs a new one.
_WORKER_ENVIRONMENT = ("AUTOTUNE_BUILD_DIR", "AUTOTUNE_HOME", "CXX", "PATH")


def emulate(
    problem: Problem,
    schedule: Schedule,
    a: ArrayLike,
    b: ArrayLike,
    *,
    bias: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    token_scale: ArrayLike | None = None,
    group_ends: ArrayLike | None = None,
    c: ArrayLike | None = None,
    chip: str | Chip = DEFAULT_CHIP,
) -> Array:
    """Runs the generated kernel on `a` of shape (m, k) and `b` of shape (k, n), and returns C.

    The arrays are logical: they are laid out here as the problem says. M is taken from `a`, as
    it is at run time. A batch, or a group's `b`, `bias` and `scale`, add a leading axis. `c` is
    what the output holds at first, zeros by default; it is not changed.
    """
    given = {"a": a, "b": b, "c": c, "bias": bias, "scale": scale, "token_scale": token_scale}
    m, operands = operands_from_arrays(problem, given | {"group_ends": group_ends})
    with _generated(problem, schedule, chip) as kernel:
        kernel.run(m, [*operands, *new_workspace(problem, kernel.workspace_bytes(m))])
    result = np.stack([operands[2].read(index) for index in range(problem.batch)])
    return np.ascontiguousarray(result if np.ndim(a) == 3 else result[0])


def validate(
    problem: Problem,
    schedule: Schedule,
    source: str | None = None,
    chip: str | Chip = DEFAULT_CHIP,
) -> Outcome:
    """Whether the kernel is right on every element (`.ok`), and if not, why (`.reason`).

    `source` stands in for the generated text. It runs in a worker, so it may crash or hang.
    """
    chip = find_chip(chip)
    check(problem, schedule, chip)
    source = generate(problem, schedule, chip) if source is None else source
    job = functools.partial(tasks.validate, problem, (source, None), trial_checks(problem))
    workers = _workers(chip.name, *map(os.environ.get, _WORKER_ENVIRONMENT))
    try:
        return workers.call(job)
    except Failure as failure:
        return Outcome.of(failure)


def estimate(
    problem: Problem, schedule: Schedule, chip: str | Chip = DEFAULT_CHIP, l2: str = "cold"
) -> Estimate:
    """The modelled `.time_us` and `.busy_us` per pipe. No operand is allocated or multiplied."""
    l2 = one_of("l2", l2, {"cold": "cold", "warm": "warm"})
    chip = find_chip(chip)
    found = trace_schedule(problem, schedule, chip).estimate(chip, l2 == "cold")
    return replace(found, notes=evidence.notes(problem, schedule, chip))


@contextmanager
def _generated(problem: Problem, schedule: Schedule, chip: str | Chip) -> Iterator[EmulatedKernel]:
    source = generate(problem, schedule, chip)
    backend = EmulatorBackend(Settings("emulator", find_chip(chip).name))
    with backend.load(problem, source) as kernel:
        yield kernel


@functools.lru_cache(maxsize=4)
def _workers(chip: str, *_environment: str | None) -> Children:
    return Children(functools.partial(new_worker, Settings("emulator", chip)))
