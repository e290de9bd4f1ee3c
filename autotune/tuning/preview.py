"""What `search --dry-run` says: each problem's space, budget and memory, and the time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from autotune.config import Config, SearchOptions, select
from autotune.runner.job import worker_bytes
from autotune.space import DEFAULT_CHIP, Problem
from autotune.space.knobs import Survey
from autotune.tuning.budget import budgets

_START_S = 20  # building the emulator
_TRIAL_S = 0.7  # proposing, generating, compiling and logging

MAX_LISTED_VALUES = 8


def preview(config: Config, only: Sequence[str]) -> Iterator[dict[str, Any]]:
    """What a search would face. Nothing is compiled or written."""
    options, chip = budgets(config), config.chip or DEFAULT_CHIP
    is_emulated = config.kernel.backend(config.backend) != "torch"
    for entry in select(config, list(only)).problems:
        problem = entry.problem
        yield {
            "problem": problem.to_dict(),
            "label": " ".join([*entry.names, str(problem)]),
            "trials": options[problem].trials,
            "seconds": options[problem].seconds,
            "device_bytes": problem.operand_bytes,
            "worker_bytes": worker_bytes(problem),
            "cpu_seconds": _cpu_seconds(problem, options[problem]) if is_emulated else None,
            **config.variants(problem, chip).survey(),
        }


def _cpu_seconds(problem: Problem, options: SearchOptions) -> float:
    """Of its search on the emulator, by the rates of experiments/cost/validation_cost.py."""
    cells = problem.batch * (problem.live_rows or problem.m) * problem.columns
    work = problem.flops * problem.a_dtype.bytes / 2  # as of 16-bit types
    trial = _TRIAL_S + work / 1.3e12 + (cells / 1e8 if problem.fixpipe_limit else 0)
    trials = min((options.trials or math.inf) * trial, options.seconds or math.inf)
    runs = (
        1 + bool(problem.relu or problem.swiglu) + problem.a_dtype.is_float + bool(problem.groups)
    )
    return 1 + trials + runs * work / 7e10 + problem.operand_bytes / 8e7


def duration(problems: Sequence[dict[str, Any]], workers: int | None) -> tuple[float, int] | None:
    """The seconds that the previewed problems take from an empty home, and on how many workers."""
    from joblib import cpu_count

    if not all(seconds := [found["cpu_seconds"] for found in problems]):
        return None
    workers = min(workers or cpu_count(), cpu_count())
    return _START_S + max(sum(seconds) / workers, max(seconds) / 2), workers


def lines_of(found: dict[str, Any]) -> Iterator[str]:
    yield found["label"] + (f" on {found['chip']}" if "chip" in found else "")
    budget = [f"{found[unit]:g} {unit}" for unit in ("trials", "seconds") if found[unit]]
    yield f"  budget: {' or '.join(budget)}"
    yield (
        f"  memory: {found['device_bytes'] / 2**20:,.1f} MiB of operands; "
        f"{found['worker_bytes'] / 2**20:,.1f} MiB on the host for each worker"
    )
    yield f"  space: {found['combinations']:,} combinations"
    for knob, values in found["space"].items():
        yield f"    {knob}: {_listed(values)}"
    if "examined" in found:
        survey = Survey(*(found[name] for name in Survey._fields))
        is_sample = survey.examined < found["combinations"]
        among = f"of {survey.examined:,} drawn at random" if is_sample else "of them"
        yield f"  legal: {survey.legal_share:.1%} {among}"
        yield from (f"    {line}" for line in survey.rejected() + survey.never_fitting())


def _listed(values: Sequence[object]) -> str:
    if len(values) <= MAX_LISTED_VALUES:
        return ", ".join(map(str, values))
    return f"{values[0]}, {values[1]}, ... {values[-1]} ({len(values)} values)"
