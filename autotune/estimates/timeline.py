"""An estimate's timeline in the Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune.emulator.timing import Estimate, Span

_TRACKS = ("mte2", "mte1", "cube", "fixpipe", "vector", "mte3")  # in the order that data flows


def write_timeline(estimate: Estimate, path: Path) -> None:
    """A process for each core, a thread for each of its pipes, a slice for each instruction."""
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
