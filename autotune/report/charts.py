"""The geometry of a problem's charts: the best time so far, a heat map, and the pipes' timeline."""

import math
from bisect import bisect
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from autotune.model.bound import find_bound
from autotune.model.constants import active_constants
from autotune.model.replay import PIPE_JOBS, TIMELINE_LIMIT, Span
from autotune.report.tuned import Tuned, spell
from autotune.runtime.emulated import trace_source
from autotune.space import find_chip
from autotune.space.plan import Plan
from autotune.space.schedule import tile_knob
from autotune.tuning.record import Trial

SLOWEST_SHOWN = 3  # times the best; a tiny tile would squash the rest into a line

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 372, 26, 176
_OFF_SCALE = 10  # the row above the chart, for trials that are too slow or have no time

MOST_VALUES = 9  # on one axis
SHADES = (1.02, 1.1, 1.25, 1.5, 2)  # times the fastest; past each, a cell is a shade paler

LANE_HEIGHT = 16

_LANE_ENDS = 0, 1000  # stretched to the page's width, which the lanes' text must not be


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    start: int  # the pixel of `low`
    end: int

    def __call__(self, value: float) -> int:
        """Whole pixels, which keep a page of many charts small."""
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start))

    def ticks(self, most: int, least_step: float = 0) -> list[float]:
        """Round values."""
        rough = max((self.high - self.low) / most, least_step)
        decade = 10.0 ** math.floor(math.log10(rough))
        step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= rough)
        steps = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [step * index for index in steps]


class Curve:
    """The best time so far, for a problem of which some trial has a time."""

    def __init__(self, tuned: Tuned) -> None:
        numbered = dict(enumerate(tuned.trials, 1))
        times = {n: trial.time_us for n, trial in numbered.items() if trial.outcome.time_us}
        best, baselines = min(times.values()), tuned.result.baselines.values()
        low = min([best, *baselines])
        high = max([*baselines, *(us for us in times.values() if us <= SLOWEST_SHOWN * best)])
        margin = max(high - low, 0.1 * high) / 16
        x = self.x = Axis(0, len(tuned.trials) + 0.5, _LEFT, _RIGHT)
        y = self.y = Axis(max(low - margin, 0), high + margin, _BOTTOM, _TOP)
        points = {n: (x(n), y(us) if us <= high else _OFF_SCALE) for n, us in times.items()}

        self.steps, so_far = [], y.high  # a step for each improvement
        for n, us in times.items():
            if us < so_far and us <= high:
                self.steps.append(points[n])
                so_far = us
        # Sets, because thousands of trials fall on far fewer pixels.
        self.passed = sorted({point for point in points.values() if point[1] != _OFF_SCALE})
        self.slower = sorted({point for point in points.values() if point[1] == _OFF_SCALE})
        self.failed = sorted({(x(n), _OFF_SCALE) for n in numbered if n not in times})
        self.winner = points.get(tuned.numbers[tuned.winner.id]) if tuned.winner else None


class Cell(NamedTuple):
    ratio: float | None  # to the fastest variant; None if every variant here failed
    has_winner: bool

    @property
    def shade(self) -> int:
        return bisect(SHADES, self.ratio or 0)


class KnobAxis:
    def __init__(self, knob: str, best_first: list[Trial]) -> None:
        values = {_value(each, knob): each.config.get(knob) for each in best_first}

        def numbers_first(text: str) -> tuple[bool, float, str]:
            value = values[text]
            return (False, value, text) if isinstance(value, int | float) else (True, 0, text)

        self.knob, self.values = knob, sorted(list(values)[:MOST_VALUES], key=numbers_first)
        self.left_out = len(values) - len(self.values)  # those did worse than these


@dataclass(frozen=True)
class HeatMap:
    rows: KnobAxis
    columns: KnobAxis
    cells: dict[tuple[str, str], Cell]


def heat_map(tuned: Tuned, important: list[str]) -> HeatMap | None:
    """Over block_m and block_n. A user's kernel without those gets its most important knobs."""
    varied = [k for k in tuned.knobs if len({_value(each, k) for each in tuned.variants}) > 1]
    blocks = [knob for axis in "mn" if (knob := tile_knob(tuned.knobs, axis))]
    knobs = list(dict.fromkeys(blocks + important + varied))[:2]
    if len(knobs) < 2 or not tuned.passed:
        return None
    best_first, winner = tuned.passed + tuned.failed, tuned.winner
    fastest = best_first[0].time_us
    cells: dict[tuple[str, str], Cell] = {}
    for each in best_first:
        place = (_value(each, knobs[0]), _value(each, knobs[1]))
        ratio = each.time_us / fastest if each.outcome.ok else None
        cell = cells.setdefault(place, Cell(ratio, False))
        if each is winner:
            cells[place] = cell._replace(has_winner=True)
    return HeatMap(KnobAxis(knobs[0], best_first), KnobAxis(knobs[1], best_first), cells)


def _value(trial: Trial, knob: str) -> str:
    return spell(trial.config[knob]) if knob in trial.config else "unset"


class Lane:
    """Its size is bounded by the pixels, however many instructions there are."""

    def __init__(self, pipe: str, spans: list[Span], x: Axis, launch_us: float) -> None:
        self.pipe, self.job = pipe, PIPE_JOBS[pipe]
        spans = sorted(spans, key=lambda span: span.start_us)
        moments = [moment for span in spans for moment in (span.start_us, _end_us(span))]
        busy_until = np.repeat(np.cumsum([0, *(span.duration_us for span in spans)]), 2)[1:-1]
        self.busy_share = busy_until[-1] / (x.high - launch_us)
        edges = np.linspace(x.low, x.high, x.end - x.start + 1)
        shares = np.diff(np.interp(edges, np.maximum.accumulate(moments), busy_until)) / edges[1]
        heights = np.ceil(shares * LANE_HEIGHT - 1e-6).clip(0, LANE_HEIGHT).astype(int)
        changes = np.flatnonzero(np.diff(heights, prepend=0))
        # From each pixel on, a height that says how much of it is busy.
        self.outline = [(x.start + int(pixel), int(heights[pixel])) for pixel in changes]


class Timeline:
    """The winner's, estimated even where times are measured. It follows the last block to end."""

    def __init__(self, tuned: Tuned) -> None:
        study, constants = tuned.study, active_constants()
        chip = find_chip(study.target.chip)
        trace = trace_source(study.problem, tuned.result.source, chip)
        estimate = trace.estimate(chip, study.target.l2, constants, timeline=True)
        self.estimate = replace(estimate, timeline=())  # the spans are too many to keep
        self.bound = find_bound(
            estimate, Plan(study.problem, tuned.result.schedule, chip), constants
        )
        self.is_cut = len(estimate.timeline) == TIMELINE_LIMIT  # then only its start has spans
        last = max(estimate.timeline, key=_end_us)
        self.x = Axis(0, _end_us(last) if self.is_cut else estimate.time_us, *_LANE_ENDS)
        spans = defaultdict(list)
        for span in estimate.timeline:
            # A block's two vector cores share their work evenly, so one stands for both.
            if span.block == last.block and span.vector_core in (None, last.vector_core or 0):
                is_named_alike = span.vector_core is None or span.pipe == "vector"
                spans[span.pipe if is_named_alike else f"vector_{span.pipe}"].append(span)
        pipes = [pipe for pipe in PIPE_JOBS if pipe in spans]
        self.lanes = [Lane(pipe, spans[pipe], self.x, estimate.launch_us) for pipe in pipes]


def _end_us(span: Span) -> float:
    return span.start_us + span.duration_us
