"""What a model gains: the times of each step's GEMMs, weighted by their counts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.cache import Result
from autotune.space.listing import Entry, Use

TIMES = ("time_us", "library_us", "library_estimate_us", "profiled_us", "roofline_us")
MOST_NAMED = 3


@dataclass(frozen=True)
class Step:
    tokens: int
    problems: int
    tuned: int  # the times are of these alone
    times: dict[str, float | None]  # None unless each of them has that time
    most_to_gain: list[tuple[str, float]]  # layers, with their time above the roofline

    def over(self, key: str) -> float | None:
        """That time over ours."""
        theirs, ours = self.times[key], self.times["time_us"]
        return theirs / ours if theirs and ours else None

    def to_dict(self) -> dict[str, Any]:
        layers = [{"name": name, "above_roofline_us": us} for name, us in self.most_to_gain]
        counts = {"step": self.tokens, "problems": self.problems, "tuned": self.tuned}
        return counts | self.times | {"most_to_gain": layers}


def step_totals(entries: Sequence[Entry], results: Iterable[Result]) -> list[Step]:
    """A mere list of shapes, with no count and no step, has none."""
    if all(use.count == 1 and not use.step for entry in entries for use in entry.uses):
        return []
    found = {result.problem: result for result in results if result.time_us}
    listed: dict[int, list[tuple[Entry, Use]]] = defaultdict(list)
    for entry in entries:
        for use in (use for use in entry.uses if not use.other_ranks):
            listed[use.step or entry.problem.m].append((entry, use))
    steps = []
    for tokens, lines in sorted(listed.items()):
        if tuned := [(found[e.problem], use) for e, use in lines if e.problem in found]:
            counts = len({e.problem for e, _ in lines}), len({r.problem for r, _ in tuned})
            times = {key: _total(tuned, key) for key in TIMES}
            steps.append(Step(tokens, *counts, times, _most_to_gain(tuned)))
    return steps


def _total(tuned: list[tuple[Result, Use]], key: str) -> float | None:
    times = [(use.count, getattr(use if key in Use._fields else x, key)) for x, use in tuned]
    return sum(count * us for count, us in times) if all(us for _, us in times) else None


def _most_to_gain(tuned: list[tuple[Result, Use]]) -> list[tuple[str, float]]:
    above: dict[str, float] = defaultdict(float)
    for result, use in tuned:
        if result.time_us and result.roofline_us:
            name = result.problem.shape if use.profiled_us else use.name or result.problem.shape
            above[name] += use.count * (result.time_us - result.roofline_us)
    return sorted(above.items(), key=lambda pair: -pair[1])[:MOST_NAMED]
