"""When each pipe of a winner is busy. This is an estimate even where the times are measured."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autotune.model.constants import active_constants
from autotune.model.explanation import Bound, find_bound
from autotune.model.replay import PIPE_JOBS, TIMELINE_LIMIT, Span
from autotune.report.curve import Axis
from autotune.report.tuned import Tuned
from autotune.runtime.emulated import trace_source
from autotune.space import find_chip

LANE_HEIGHT = 16

_LEFT, _RIGHT = 210, 1140


class Lane(NamedTuple):
    pipe: str
    job: str
    busy_share: float  # of the time after the launch
    outline: list[tuple[int, int]]  # from each pixel on, a height that says how much of it is busy


@dataclass(frozen=True)
class Timeline:
    x: Axis
    blocks: int
    time_us: float
    launch_us: float
    is_cut: bool  # a very long kernel has spans only for its start
    bound: Bound
    lanes: list[Lane]


def winners_timeline(tuned: Tuned) -> Timeline:
    """Compiles the winner's recorded text, and follows the block that ends last."""
    study, constants = tuned.study, active_constants()
    chip = find_chip(study.target.chip)
    trace = trace_source(study.problem, tuned.result.source, chip)
    estimate = trace.estimate(chip, study.target.l2, constants, timeline=True)
    last = max(estimate.timeline, key=_end_us)
    is_cut = len(estimate.timeline) == TIMELINE_LIMIT
    x = Axis(0, _end_us(last) if is_cut else estimate.time_us, _LEFT, _RIGHT)
    spans = defaultdict(list)
    for span in estimate.timeline:
        # A block's two vector cores share their work evenly, so one stands for both.
        if span.block == last.block and span.vector_core in (None, last.vector_core or 0):
            is_named_alike = span.vector_core is None or span.pipe == "vector"
            spans[span.pipe if is_named_alike else f"vector_{span.pipe}"].append(span)
    return Timeline(
        x,
        estimate.blocks,
        estimate.time_us,
        estimate.launch_us,
        is_cut,
        find_bound(estimate, chip, constants),
        [_lane(pipe, spans[pipe], x, estimate.launch_us) for pipe in PIPE_JOBS if pipe in spans],
    )


def _lane(pipe: str, spans: list[Span], x: Axis, launch_us: float) -> Lane:
    """Its size is bounded by the pixels, however many instructions there are."""
    spans = sorted(spans, key=lambda span: span.start_us)
    moments = [moment for span in spans for moment in (span.start_us, _end_us(span))]
    busy_until = np.repeat(np.cumsum([0, *(span.duration_us for span in spans)]), 2)[1:-1]
    edges = np.linspace(x.low, x.high, x.end - x.start + 1)
    shares = np.diff(np.interp(edges, np.maximum.accumulate(moments), busy_until)) / edges[1]
    heights = np.ceil(shares * LANE_HEIGHT - 1e-6).clip(0, LANE_HEIGHT).astype(int)
    changes = np.flatnonzero(np.diff(heights, prepend=0))
    outline = [(x.start + int(pixel), int(heights[pixel])) for pixel in changes]
    return Lane(pipe, PIPE_JOBS[pipe], busy_until[-1] / (x.high - launch_us), outline)


def _end_us(span: Span) -> float:
    return span.start_us + span.duration_us
