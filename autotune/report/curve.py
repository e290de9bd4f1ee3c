"""The best time so far, trial by trial, in pixels."""

import math
from dataclasses import dataclass

from autotune.report.tuned import Tuned

SLOWEST_SHOWN = 3  # times the best; a tiny tile would squash the rest into a line

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 372, 26, 176
_OFF_SCALE = 10  # the row above the chart, for trials that are too slow or have no time

Point = tuple[int, int]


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


@dataclass(frozen=True)
class Curve:
    x: Axis
    y: Axis
    steps: list[Point]  # each improvement
    passed: list[Point]
    slower: list[Point]
    failed: list[Point]
    winner: Point | None


def best_so_far(tuned: Tuned) -> Curve | None:
    times = {n: trial.time_us for n, trial in enumerate(tuned.trials, 1) if trial.outcome.time_us}
    if not times:
        return None
    best, baselines = min(times.values()), tuned.result.baselines.values()
    low = min([best, *baselines])
    high = max([*baselines, *(us for us in times.values() if us <= SLOWEST_SHOWN * best)])
    margin = max(high - low, 0.1 * high) / 16
    x = Axis(0, len(tuned.trials) + 0.5, _LEFT, _RIGHT)
    y = Axis(max(low - margin, 0), high + margin, _BOTTOM, _TOP)
    points = {n: (x(n), y(us) if us <= high else _OFF_SCALE) for n, us in times.items()}
    steps, so_far = [], y.high
    for n, us in times.items():
        if us < so_far and us <= high:
            steps.append(points[n])
            so_far = us
    # Sets, because thousands of trials fall on far fewer pixels.
    return Curve(
        x,
        y,
        steps,
        passed=sorted({point for point in points.values() if point[1] != _OFF_SCALE}),
        slower=sorted({point for point in points.values() if point[1] == _OFF_SCALE}),
        failed=sorted(
            {(x(n + 1), _OFF_SCALE) for n in range(len(tuned.trials)) if n + 1 not in times}
        ),
        winner=points.get(tuned.numbers[tuned.winner.id]) if tuned.winner else None,
    )
