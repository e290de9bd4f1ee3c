"""Fits the timing model's constants to the published timings, and tests it on rows left out.

python experiments/fit_timing.py [--leave-out groups|families] [--most-gflop N]
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace

from published_copies import COPIES
from silicon_accuracy import families, print_errors
from silicon_rows import PUBLISHED, Row, read_rows

from autotune.api import trace_schedule
from autotune.model.calibration import Sample, fit
from autotune.model.constants import Constants

FOLDS = 4
STEPS = 4
LOOSE_WEIGHT = 0.3  # of a row whose kernel ours only resembles
MOST_GFLOP = 700  # larger rows cost minutes a fit; they only judge it

# Unscored groups that isolate what no scored row does: a short cold kernel, cores at one address,
# and an odd row stride.
SIDE_GROUPS = ("catlass-tuner", "case-kstagger", "case-nd2nz")

# The constants to fit, and the round figures that they start from.
START = {
    "cold_us": 2.0,
    "mixed_us": 7.0,
    "miss_latency_cycles": 200.0,
    "burst_cycles": 2.6,
    "miss_row_cycles": 2.0,
    "miss_line_cycles": 3.0,
    "aliased_row_cycles": 1.0,
    "same_line_cycles": 0.1,
    "l2_bytes_per_cycle": 2700.0,
    "hbm_row_bytes": 16.0,
}


def teaches(row: Row, most_gflop: float) -> bool:
    usable = row.scored or row["group"].startswith(SIDE_GROUPS)
    return usable and not row.says("host-bound") and row.problem.flops <= 1e9 * most_gflop


def sample_of(row: Row) -> Sample:
    trace = trace_schedule(row.problem, row.schedule, row.chip)
    # The same double-buffered schedule is published 17% slower with compiler-placed flags.
    badly_synced = row.says("sync=auto") and row.schedule.l1_stages > 1
    weight = LOOSE_WEIGHT if badly_synced or not row.scored else 1
    return Sample(trace, row.chip, row.l2, row.time_us, row.has_launch, weight)


def fit_from_start(samples: Sequence[Sample]) -> Constants:
    return fit(samples, replace(Constants(), **START), START, STEPS)


def judge(rows: Sequence[Row], constants: Constants) -> dict[str, float]:
    return {row["id"]: sample_of(row).estimate_us(constants) for row in rows if row.scored}


def folds(rows: Sequence[Row], leave_out: str) -> Iterator[list[Row]]:
    scored = [row for row in rows if row.scored]
    if leave_out == "families":
        for name in families(scored):
            yield [row for row in rows if row.family == name]
    else:
        groups = list(dict.fromkeys(row["group"] for row in scored))
        for fold in range(FOLDS):
            yield [row for row in rows if row["group"] in groups[fold::FOLDS]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--leave-out", choices=("groups", "families"))
    parser.add_argument("--most-gflop", type=float, default=MOST_GFLOP, help="of a fitted row")
    options = parser.parse_args()
    rows = read_rows(PUBLISHED)
    gemms = [(row, sample_of(row)) for row in rows if teaches(row, options.most_gflop)]
    copies = [copy.sample() for copy in COPIES]
    scored = sum(row.scored for row, _ in gemms)
    print(f"Fitting {len(gemms)} GEMMs, {scored} of them scored, and {len(copies)} copies")
    if options.leave_out:
        estimates = {}
        for unseen in folds(rows, options.leave_out):
            seen = [sample for row, sample in gemms if row not in unseen]
            estimates |= judge(unseen, fit_from_start(seen + copies))
    else:
        constants = fit_from_start([sample for _, sample in gemms] + copies)
        for name in START:
            shipped = getattr(Constants(), name)
            print(f"{name:24}{getattr(constants, name):8g}   (shipped: {shipped:g})")
        for copy, sample in zip(COPIES, copies, strict=True):
            print(f"{copy!s:50}{sample.estimate_us(constants) / copy.time_us - 1:+5.0%}")
        estimates = judge(rows, constants)
    print_errors([row for row in rows if row.scored], estimates)


if __name__ == "__main__":
    main()
