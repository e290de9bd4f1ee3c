"""What stands beside an estimate: the roofline, the gaps in evidence and the timeline."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune.model.constants import SHORTEST_LAUNCH_US
from autotune.model.replay import Estimate, Span
from autotune.space import Chip, Problem, find_chip
from autotune.space.plan import Plan, Store

_TRACKS = ("mte2", "mte1", "cube", "fixpipe", "vector", "mte3")  # in the order that data flows


def roofline_us(problem: Problem, chip: Chip | str, l2: str = "cold") -> float:
    """What no kernel can beat: the shortest launch, and then the longer of the cube at its peak
    and the bytes that must come from HBM. Nothing in it is fitted.

    The output is not counted: it may stay in L2 until after the kernel ends.
    """
    chip, (a, b) = find_chip(chip), _input_bytes(problem)
    in_l2 = min({"cold": 0, "served": a, "warm": a + b}[l2], chip.l2_mib * 2**20)
    # The library may multiply fp32 as HF32, at twice the rate.
    macs = problem.a_dtype.macs_per_cycle * (2 if problem.dtype == "fp32" else 1)
    cube_us = problem.flops / 2 / (macs * chip.cores * chip.mhz)
    hbm_us = (a + b - in_l2) / (chip.best_bytes_per_us or chip.hbm_bytes_per_us)
    return SHORTEST_LAUNCH_US + max(cube_us, hbm_us)


def _input_bytes(problem: Problem) -> tuple[float, float]:
    """The rows of A and the columns of B that the result depends on."""
    short = min(problem.m, problem.n)
    rows = problem.batch * (short if problem.triangle == "upper" else sum(problem.group_rows()))
    cols = short if problem.triangle == "lower" else problem.n
    cols *= problem.batch * sum(map(bool, problem.group_rows()))
    return problem.k * rows * problem.a_dtype.bytes, problem.k * cols * problem.b_dtype.bytes


def missing_evidence(plan: Plan) -> tuple[str, ...]:
    """Where no published measurement backs an estimate of this kernel."""
    gaps = {
        "atomic writes": Store.ATOMIC in plan.stores and not plan.problem.accumulate,
        "stream-K": plan.schedule.stream_k > 0,
    }
    return missing_evidence_for(plan.problem, plan.chip) + _notes(gaps)


def missing_evidence_for(problem: Problem, chip: Chip) -> tuple[str, ...]:
    """The same for any kernel of this problem."""
    int8, is_decode = problem.dtype == "int8", (problem.live_rows or problem.m) < 128
    gaps = {
        "a 910B4 below M = 128": chip.name == "Ascend910B4" and is_decode,
        "a chip of 1500 MHz": chip.mhz == 1500,
        "int8 -> int32": problem.out_dtype == "int32",
        "an int8 output": problem.out_dtype == "int8",
        "int8 below M = 128 without NZ weights": int8 and is_decode and problem.layout_b != "nz",
        "fp32": problem.dtype == "fp32",
        "a column-major A": problem.layout_a == "col",
        "atomic writes": problem.accumulate is not None,
        "int4 on the cube": problem.is_w4a8,
        "weights that the vector cores widen": problem.is_weight_only,
        "SwiGLU": problem.swiglu,
        "groups of known sizes": problem.groups > 0,
    }
    return _notes(gaps)


def _notes(gaps: dict[str, bool]) -> tuple[str, ...]:
    return tuple(f"no published timing covers {gap}" for gap, applies in gaps.items() if applies)


def write_timeline(estimate: Estimate, path: Path) -> None:
    """In the Trace Event Format: a process for each core, a thread for each of its pipes, and a
    slice for each instruction."""
    events = [*_launch(estimate), *_names(estimate), *map(_slice, estimate.timeline)]
    trace = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"origin": "estimated"}}
    path.write_text(json.dumps(trace, separators=(",", ":")), encoding="utf-8")


def _place(span: Span) -> dict[str, int]:
    """Ids are unique across processes, as a viewer expects of threads."""
    core = 2 + 3 * span.block + (0 if span.vector_core is None else 1 + span.vector_core)
    return {"pid": 10 * core, "tid": 10 * core + 1 + _TRACKS.index(span.pipe)}


def _label(kind: str, name: str, place: dict[str, int]) -> dict[str, Any]:
    return {"ph": "M", "name": f"{kind}_name", "args": {"name": name}, **place}


def _launch(estimate: Estimate) -> Iterator[dict[str, Any]]:
    place = {"pid": 1, "tid": 1}
    yield _label("process", "estimated, not measured", place)
    yield {"ph": "X", "name": "kernel", "ts": 0, "dur": estimate.time_us, **place}
    yield {"ph": "X", "name": "launch", "ts": 0, "dur": estimate.launch_us, **place}


def _names(estimate: Estimate) -> Iterator[dict[str, Any]]:
    for span in {_place(span)["tid"]: span for span in estimate.timeline}.values():
        core = "cube" if span.vector_core is None else f"vector {span.vector_core}"
        yield _label("process", f"block {span.block} {core}", _place(span))
        yield _label("thread", span.pipe, _place(span))


def _slice(span: Span) -> dict[str, Any]:
    # Whole nanoseconds, or the viewer's own rounding would make neighbours overlap.
    start, end = round(1000 * span.start_us), round(1000 * (span.start_us + span.duration_us))
    times = {"ts": start / 1000, "dur": (end - start) / 1000}
    return {"ph": "X", "name": span.op, **times, **_place(span), "args": {"line": span.line}}
