"""One kernel on the emulator: run it, validate it, or estimate and explain its time."""

import functools
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from autotune.child import Children
from autotune.codegen import generate
from autotune.emulator.kernel import EmulatedKernel, Source
from autotune.errors import Failure
from autotune.library import gain_over_library
from autotune.model.bound import find_bound
from autotune.model.constants import active_constants
from autotune.model.explanation import missing_evidence, roofline_us, write_timeline
from autotune.model.replay import TIMELINE_LIMIT, Estimate, Trace
from autotune.runner import worker
from autotune.runner.case import new_workspace
from autotune.runner.job import Outcome, Settings
from autotune.runner.operand import operands_from_arrays
from autotune.runner.validation import Check, trial_checks
from autotune.runtime.emulated import trace_source
from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule, find_chip
from autotune.space.chip import L2
from autotune.space.legality import buffer_use, check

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
    group_counts: ArrayLike | None = None,
    weight_offset: ArrayLike | None = None,
    assist: ArrayLike | None = None,
    c: ArrayLike | None = None,
    chip: str | Chip = DEFAULT_CHIP,
) -> Any:
    """Runs the generated kernel on `a` of shape (m, k) and `b` of shape (k, n), and returns C.

    The arrays are logical: they are laid out here as the problem says. M is taken from `a`, as
    it is at run time. A batch, or a group's `b`, `bias` and `scale`, add a leading axis. `c` is
    what the output holds at first, zeros by default; it is not changed. With `token_quant`, it
    returns C and its rows' scales.
    """
    given = {"a": a, "b": b, "c": c, "bias": bias, "scale": scale, "token_scale": token_scale}
    given |= {"group_ends": group_ends, "group_counts": group_counts}
    given |= {"weight_offset": weight_offset, "assist": assist}
    check(problem, schedule, chip)
    m, operands = operands_from_arrays(problem, given)
    with EmulatedKernel(generate(problem, schedule, chip), find_chip(chip)) as kernel:
        kernel.run(m, [*operands, *new_workspace(problem, kernel.workspace_bytes(m))])
    [output] = (operand for operand in operands if operand.name == "c")
    result = np.stack([output.read(index) for index in range(problem.batch)])
    result = np.ascontiguousarray(result if np.ndim(a) == 3 else result[0])
    return (result, operands[-1].read()[0].copy()) if problem.token_quant else result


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
    job = functools.partial(worker.validate, problem, (source, None), trial_checks(problem))
    try:
        return _workers(Settings("emulator", chip.name)).call(job)
    except Failure as failure:
        return Outcome.of(failure)


def check_source(
    source: Source, problem: Problem, checks: Sequence[Check], chip: Chip, l2: str
) -> tuple[Outcome, list[str]]:
    """Hand-written Ascend C through a trial, with the hazards that it went on after."""
    settings = Settings("emulator", chip.name, l2, constants=active_constants())
    try:
        return _workers(settings).call(functools.partial(worker.examine, problem, source, checks))
    except Failure as failure:
        return Outcome.of(failure), []


def estimate(
    problem: Problem, schedule: Schedule, chip: str | Chip = DEFAULT_CHIP, l2: str = "cold"
) -> Estimate:
    """The modelled `.time_us` and `.busy_us` per pipe. No operand is allocated or multiplied."""
    plan, l2 = check(problem, schedule, chip), L2.parse("l2", l2)
    found = trace_schedule(problem, schedule, plan.chip).estimate(plan.chip, l2)
    return replace(found, roofline_us=roofline_us(problem, chip, l2), notes=missing_evidence(plan))


def explain_schedule(
    problem: Problem, schedule: Schedule, chip: Chip, l2: str, timeline: Path
) -> dict[str, Any]:
    """Writes the timeline, and returns what `autotune explain --json` prints."""
    plan = check(problem, schedule, chip)
    constants, notes = active_constants(), missing_evidence(plan)
    found = trace_schedule(problem, schedule, chip).estimate(chip, l2, constants, timeline=True)
    write_timeline(found, timeline)
    if len(found.timeline) == TIMELINE_LIMIT:
        notes += (f"the timeline stops after {TIMELINE_LIMIT:,} instructions",)
    bound, buffers = find_bound(found, plan, constants), buffer_use(plan, plan.resident)
    return {
        "problem": problem.to_dict(),
        "schedule": schedule.to_dict(),
        "chip": chip.name,
        "l2": l2,
        "origin": "estimated",
        **asdict(replace(found, notes=notes, timeline=())),
        "roofline_us": roofline_us(problem, chip, l2),
        **gain_over_library(found.time_us, problem, chip, l2),
        "buffers": {name: {"used": used, "size": size} for name, (used, size) in buffers.items()},
        "bound": bound.name,
        "reason": bound.reason,
        "cause": bound.cause,
        "advice": bound.advice,
        "timeline": str(timeline),
    }


def trace_schedule(problem: Problem, schedule: Schedule, chip: Chip) -> Trace:
    return trace_source(problem, generate(problem, schedule, chip), chip)


def _workers(settings: Settings) -> Children:
    return _workers_in(settings, *map(os.environ.get, _WORKER_ENVIRONMENT))


@functools.lru_cache(maxsize=4)
def _workers_in(settings: Settings, *_environment: str | None) -> Children:
    return Children(functools.partial(worker.new_worker, settings))
