"""A short suite for a card: each type, layout, rule and feature once, against the reference."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from joblib import cpu_count

from autotune.codegen import generate
from autotune.doctor.probes import Probe
from autotune.errors import Failure, InternalError, UserError
from autotune.runner.job import Outcome
from autotune.runner.pool import Pool
from autotune.runtime import bisheng
from autotune.runtime.emulated import trace_source
from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule, find_chip
from autotune.space.rules import Rule

Row = dict[str, Any]  # of the report

_MOST_BUILDS = 8
# Ragged in every dimension, with several tiles for each core and several steps at each level.
_PROBLEM = Problem(m=72, n=136, k=424, dtype="int8", layout_b="col")
_SCHEDULE = Schedule(block_m=32, block_n=64, block_k=64, l1_k=128, cores=2)
_FEATURES: dict[str, dict[str, Any]] = {
    "NZ weights": {"layout_b": "nz"},
    "packed scales": {"scale": "channel", "scale_dtype": "uint64", "bias": "int32"},
    "int8 output": {"scale": "tensor", "out_dtype": "int8"},
    "per-token scales": {"scale": "channel", "token_scale": True, "out_dtype": "bf16"},
    "bias and ReLU": {"dtype": "fp16", "bias": "fp16", "relu": True},
    "batch and strides": {"batch": 2, "lda": 448, "ldc": 144},
    "groups": {"groups": 3},
    "group counts and listed weights": {"groups": 3, "group_list": "counts", "weight_list": True},
    "interleaved matrices": {"batch": 2, "interleave_a": 448, "interleave_c": 136},
    "SwiGLU": {"dtype": "bf16", "swiglu": True, "swiglu_limit": 7},
    "quantised SwiGLU": {"scale": "channel", "swiglu": True, "token_quant": True},
    "W4A8": {"weight_dtype": "int4", "layout_b": "nz", "scale_dtype": "uint64", "scale_k": 128},
    "W8A16": {"dtype": "bf16", "weight_dtype": "int8", "layout_b": "nz", "weight_offset": True},
    "batch invariance": {"dtype": "fp16", "batch_invariant": True},
    "HF32": {"dtype": "fp32", "precision": "hf32"},
    "NZ output": {"layout_c": "nz"},
    "column-major output": {"layout_c": "col"},
    "accumulate": {"accumulate": "add"},
    "triangle": {"triangle": "upper"},
}
_DIVISIONS = {"split_k": 2, "stream_k": 1, "repack": 7}
_OPTIONS: dict[str, tuple[dict[str, Any], dict[str, int]]] = {
    "repack ring": ({}, {"repack": 3, "repack_ring": 3}),
    "one vector core": (_FEATURES["per-token scales"], {"vector_cores": 1}),
    "three hand-off slots": (_FEATURES["per-token scales"], {"handoff_stages": 3}),
    "slices of K in turn": ({}, {"split_k": 3, "deal": 2}),
    "a barrier over all cores": ({}, {"repack": 3, "cores": 0}),
    "L2 hint": ({"m": 24}, {"l2_hint": 1}),
    "scales packed by the kernel": ({"scale": "channel"}, {"repack": 8}),
    "split_k summed by the cube": ({"dtype": "fp16"}, {"split_k": 2, "vector_cores": 0}),
}


@dataclass(frozen=True)
class Exercise:
    name: str
    problem: Problem
    schedule: Schedule


def suite() -> Iterator[Exercise]:
    layouts = ("row", "col")
    for dtype, a, b in itertools.product(("int8", "fp16", "bf16", "fp32"), layouts, layouts):
        problem = _problem(dtype=dtype, layout_a=a, layout_b=b)
        yield Exercise(f"{dtype} {a}/{b}", problem, _SCHEDULE)
    yield Exercise("no rule", _PROBLEM, replace(_SCHEDULE, rule_mask=0))
    for name, rule in Rule.__members__.items():
        problem = _problem(k=104) if rule is Rule.reuse_slots else _PROBLEM
        yield Exercise(f"only {name}", problem, replace(_SCHEDULE, rule_mask=int(rule)))
    for name, keywords in _FEATURES.items():
        yield Exercise(name, _problem(**keywords), _SCHEDULE)
    # The cube cores add up int32 partial sums themselves, and the vector cores all others.
    for dtype, (knob, value) in itertools.product(("int8", "fp16"), _DIVISIONS.items()):
        schedule = replace(_SCHEDULE, **{knob: value})
        yield Exercise(f"{dtype} {knob}", _problem(dtype=dtype), schedule)
    for name, (keywords, knobs) in _OPTIONS.items():
        yield Exercise(name, _problem(**keywords), replace(_SCHEDULE, **knobs))

    # The kernels above mostly show the cost of a launch; these show HBM's rate and the cube's.
    for name, m in (("memory-bound", 16), ("cube-bound", 2048)):
        problem = _problem(m=m, n=4096, k=4096)
        yield Exercise(name, problem, Schedule.vendor_default(problem))


def _problem(out_dtype: str = "", **keywords: Any) -> Problem:
    return replace(_PROBLEM, out_dtype=out_dtype, **keywords)


def build(cases: Sequence[Exercise | Probe]) -> Iterator[Row]:
    """Compiles and links each with the vendor's compiler, which needs no card."""

    def compiled(case: Exercise | Probe, source: str) -> Outcome:
        try:
            bisheng.build(source)
        except Failure as failure:
            return Outcome.of(failure)
        return Outcome()

    with ThreadPoolExecutor(min(cpu_count(), _MOST_BUILDS)) as threads:
        yield from threads.map(partial(_row, find_chip(DEFAULT_CHIP), compiled), cases)


def run(pool: Pool, cases: Sequence[Exercise | Probe]) -> Iterator[Row]:
    def timed(case: Exercise | Probe, source: str) -> Outcome:
        return (pool.probe if isinstance(case, Probe) else pool.trial)(
            case.problem, source
        ).result()

    with ThreadPoolExecutor(pool.slots) as threads:
        yield from threads.map(partial(_row, find_chip(pool.target.chip), timed), cases)


def _row(chip: Chip, attempt: Callable[[Any, str], Outcome], case: Exercise | Probe) -> Row:
    row: Row = {"name": case.name}
    source = estimated_us = None
    try:
        if isinstance(case, Probe):
            source = case.source
        else:
            row |= {"problem": case.problem.to_dict(), "schedule": case.schedule.to_dict()}
            source = generate(case.problem, case.schedule, chip)
        if (outcome := attempt(case, source)).time_us:
            estimated_us = trace_source(case.problem, source, chip).estimate(chip).time_us
    except (UserError, OSError, InternalError) as error:  # the report matters most when it fails
        outcome = Outcome("crash", f"not run: {error}")
    return row | {
        "status": outcome.status,
        "reason": outcome.reason,
        "measured_us": outcome.time_us,
        "spread": outcome.spread,
        "estimated_us": estimated_us,
        "source": None if outcome.ok else source,
    }
