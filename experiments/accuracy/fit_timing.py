"""Fits the timing model's constants to the published timings, and tests it on rows left out.

python -m experiments.accuracy.fit_timing [--steps N] [--most-gflop N] [--rows]

Each kernel's instructions are recorded once. The fit starts from the shipped constants, and is
drawn only to the figures in PRIOR. Then each (N, K) is left out in turn, with its rows from every
table: the constants are fitted again on the last step's tangent, and those rows replayed with them.
"""

import argparse
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autotune.library import trace_library
from autotune.model.calibration import Errors, Sample, Tangent
from autotune.model.constants import Constants
from experiments.accuracy.library_rows import library_rows
from experiments.accuracy.published_copies import COPIES
from experiments.accuracy.silicon_rows import PUBLISHED, read_rows

LOOSE_WEIGHT = 0.3  # of a row whose kernel or setting ours only resembles
MOST_GFLOP = 160  # larger rows of the benchmarks are slow to replay; they only judge the fit

# Unscored groups that isolate what no scored row does: a short cold kernel, cores at one address,
# and an odd row stride.
SIDE_GROUPS = ("catlass-tuner", "case-kstagger", "case-nd2nz")

# At M = 2 to 4 these take twice as long as the same weights do at M = 8. They are fitted too.
SLOW_HEADS = ("MD0026", "MD0047", "MD0048", "MD0061", "MD0063", "MD0067")

# The constants to fit, and the round figures that they keep unless the rows say otherwise.
PRIOR = {
    "cold_us": 0.5,
    "first_miss_us": 1.5,
    "mixed_us": 7.0,
    "cross_core_us": 0.5,
    "miss_latency_cycles": 200.0,
    "burst_cycles": 2.6,
    "miss_row_cycles": 2.0,
    "miss_line_cycles": 3.0,
    "aliased_row_cycles": 1.0,
    "same_line_cycles": 0.1,
    "l2_bytes_per_cycle": 2700.0,
    "hbm_row_bytes": 16.0,
    "library_start_cycles": 1000.0,
    "library_tile_cycles": 500.0,
    "library_step_cycles": 200.0,
}


class Case(NamedTuple):
    id: str
    table: str  # that it is reported under; empty if it only helps the fit
    group: tuple[int, int] | None
    flops: float
    sample: Sample


def silicon_cases() -> Iterator[Case]:
    for row in read_rows(PUBLISHED):
        if row.scored or row["group"].startswith(SIDE_GROUPS):
            # The same double-buffered schedule is published 17% slower with compiler-placed flags.
            badly_synced = row.says("sync=auto") and row.schedule.l1_stages > 1
            weight = LOOSE_WEIGHT if badly_synced or not row.scored else 1
            problem, sample = row.problem, row.sample(weight * (not row.says("host-bound")))
            table = "known schedules" * row.scored
            yield Case(row["id"], table, (problem.n, problem.k), problem.flops, sample)


def library_cases(most_flops: float) -> Iterator[Case]:
    for row in library_rows():
        problem = row.problem
        # The sizes of groups are in doubt, and the warm rows' graph replay hides part of a launch.
        helps = problem.flops <= most_flops and not problem.groups and row.l2 != "warm"
        if row.is_scored or helps:
            trace = functools.partial(trace_library, problem, row.chip)
            weight = 1 if row.is_scored else LOOSE_WEIGHT
            sample = Sample(trace, row.chip, row.l2, row.time_us, weight=weight, problem=problem)
            table = "library in models" * row.is_scored
            yield Case(row.id, table, row.group, problem.flops, sample)


def all_cases(most_flops: float) -> list[Case]:
    copies = (Case(str(copy), "", None, 0, copy.sample()) for copy in COPIES)
    return [*silicon_cases(), *library_cases(most_flops), *copies]


def print_errors(title: str, cases: Sequence[Case], ratios: dict[str, float]) -> None:
    for table in sorted({case.table for case in cases} - {""}):
        rows = [case for case in cases if case.table == table]
        parts = {table: rows}
        if len(usual := [case for case in rows if case.id not in SLOW_HEADS]) < len(rows):
            parts["  without the slow lm_heads"] = usual
        for name, part in parts.items():
            own = [ratios[case.id] for case in part]
            bias, middle = np.exp(np.log(own).mean()) - 1, np.median(own) - 1
            print(
                f"{title}, {name}, {len(own)} rows: {Errors.of(own)}; "
                f"bias {bias:+.1%} in the geometric mean, {middle:+.1%} in the median"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, choices=range(1, 10), default=1)
    parser.add_argument("--most-gflop", type=float, default=MOST_GFLOP, help="of a fitted row")
    parser.add_argument("--rows", action="store_true", help="also print each row's errors")
    options = parser.parse_args()
    cases = all_cases(most_flops := 1e9 * options.most_gflop)
    fitted = [case for case in cases if case.flops <= most_flops or case.sample.l2 == "served"]
    weights = np.array([case.sample.weight for case in fitted])
    print(f"Fitting {len(PRIOR)} constants to {len(fitted)} rows")
    constants, prior = Constants(), replace(Constants(), **PRIOR)
    for _ in range(options.steps):
        tangent = Tangent.of([case.sample for case in fitted], constants, PRIOR)
        constants = tangent.best(weights, prior)
    for name in PRIOR:
        print(f"{name:24}{getattr(constants, name):8g}   (shipped: {getattr(Constants(), name):g})")

    without = {
        group: tangent.best(weights * [case.group != group for case in fitted], prior)
        for group in {case.group for case in cases}
    }
    shipped, unseen = {}, {}
    for case in cases:
        sample = case.sample
        shipped[case.id] = sample.estimate_us(Constants()) / sample.time_us
        unseen[case.id] = sample.estimate_us(without[case.group]) / sample.time_us
        if options.rows:
            errors = f"{shipped[case.id] - 1:+5.0%}, left out {unseen[case.id] - 1:+5.0%}"
            print(f"{case.id:8}{sample.time_us:9.1f} us {errors}  {sample.problem or ''}")
    print_errors("Shipped", cases, shipped)
    print_errors("Left out", cases, unseen)


if __name__ == "__main__":
    main()
