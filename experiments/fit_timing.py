"""Fits the timing model's constants to the published timings, and tests it on rows left out.

python experiments/fit_timing.py [--leave-out groups|families]
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from silicon_accuracy import families, print_errors
from silicon_rows import PUBLISHED, Row, read_rows

from autotune.emulator.constants import Constants
from autotune.estimates.fitting import Sample, fit
from autotune.estimates.tracing import trace_schedule

FOLDS = 4
UNSCORED_WEIGHT = 0.5  # their schedules are partly guessed
MOST_FLOPS = 7e11  # larger rows cost minutes a fit and repeat the smaller ones; they only judge it

# The constants to fit, and where they start: as read from the vendor's microbenchmarks and
# documents (docs/estimates.md), never from an earlier fit.
START = {
    "launch_us": 2.0,
    "block_us": 0.1,
    "mixed_us": 7.0,
    "pipe_latency_cycles": 21.0,
    "miss_latency_cycles": 300.0,
    "read_bytes_per_cycle": 150.0,
    "write_bytes_per_cycle": 118.0,
    "burst_cycles": 2.6,
    "miss_burst_cycles": 1.0,
    "miss_line_cycles": 2.5,
    "same_line_cycles": 0.1,
    "l2_bytes_per_cycle": 113.0,
    "hbm_row_bytes": 32.0,
}


def is_faithful(row: Row) -> bool:
    """Whether our kernel for this row is near enough to the one that ran to learn from it."""
    if row.says("host-bound") or row["kernel"].startswith("matmul_api"):
        # The vendor's high-level API adds scalar work that we lack, unless the loads hide it.
        return any(name in row["group"] for name in ("kstagger", "nd2nz"))
    uneven = row.core_tile and any(
        row.number(size) % side for size, side in zip("mn", row.core_tile, strict=True)
    )
    return not (uneven or row.says("sums K in GM") or row.says("noisy") and row.number("k") > 4096)


def sample_of(row: Row) -> Sample:
    trace = trace_schedule(row.problem, row.schedule, row.chip)
    weight = 1 if row.scored else UNSCORED_WEIGHT
    return Sample(trace, row.chip, row.l2 == "cold", row.time_us, row.has_launch, weight)


def fit_rows(rows: Sequence[Row], samples: Mapping[str, Sample]) -> Constants:
    taught = [samples[row["id"]] for row in rows if row["id"] in samples]
    return fit(taught, replace(Constants(), **START), START)


def judge(rows: Sequence[Row], constants: Constants) -> dict[str, float]:
    return {row["id"]: sample_of(row).estimate_us(constants) for row in rows if row.scored}


def folds(rows: Sequence[Row], leave_out: str) -> Iterator[list[Row]]:
    if leave_out == "families":
        for name in families([row for row in rows if row.scored]):
            yield [row for row in rows if row.family == name]
    else:
        groups = list(dict.fromkeys(row["group"] for row in rows))
        for fold in range(FOLDS):
            yield [row for row in rows if row["group"] in groups[fold::FOLDS]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--leave-out", choices=("groups", "families"))
    leave_out = parser.parse_args().leave_out
    rows = read_rows(PUBLISHED)
    taught = [row for row in rows if is_faithful(row) and row.problem.flops <= MOST_FLOPS]
    samples = {row["id"]: sample_of(row) for row in taught}
    print(f"{len(taught)} rows are fitted, {sum(row.scored for row in taught)} of them scored")
    if leave_out:
        estimates = {}
        for unseen in folds(rows, leave_out):
            constants = fit_rows([row for row in rows if row not in unseen], samples)
            estimates |= judge(unseen, constants)
    else:
        constants = fit_rows(rows, samples)
        for name in START:
            shipped = getattr(Constants(), name)
            print(f"{name:24}{getattr(constants, name):8g}   (shipped: {shipped:g})")
        estimates = judge(rows, constants)
    print_errors([row for row in rows if row.scored], estimates)


if __name__ == "__main__":
    main()
