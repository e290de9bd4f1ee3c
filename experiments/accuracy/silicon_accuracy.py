"""The timing model against published timings of real cards.

python -m experiments.accuracy.silicon_accuracy [FILE.csv] [--json] [--all] [--plot FILE.png]
"""

import argparse
import itertools
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.model.calibration import Errors
from autotune.model.constants import active_constants
from experiments.accuracy.silicon_rows import PUBLISHED, Row, read_rows

CLEAR_GAP = 1.1  # times closer than this are not ranked


def estimate_row(row: Row) -> float:
    schedule = row.nearest_schedule()
    if schedule != row.schedule:
        print(f"{row['id']}: its schedule is illegal here; using {schedule}", file=sys.stderr)
    return row.sample().estimate_us(active_constants())


def estimate_rows(rows: Sequence[Row]) -> dict[str, float]:
    estimates = {}
    for row in rows:
        try:
            estimates[row["id"]] = estimate_row(row)
        except ValueError as error:
            print(f"{row['id']}: no estimate: {error}", file=sys.stderr)
    return estimates


def count_order(rows: Sequence[Row], estimates: Mapping[str, float]) -> tuple[int, int]:
    """Of the pairs in one group with clearly different times: how many are ranked right, of all."""
    verdicts = [
        estimates[fast["id"]] < estimates[slow["id"]]
        for fast, slow in itertools.permutations(rows, 2)
        if fast["group"] == slow["group"] and slow.time_us > CLEAR_GAP * fast.time_us
    ]
    return sum(verdicts), len(verdicts)


def print_errors(rows: Sequence[Row], estimates: Mapping[str, float]) -> None:
    scored = [row for row in rows if row.scored]
    parts = {name: [row for row in scored if row.family == name] for name in families(scored)}
    parts |= {"all scored": scored, "not scored": [row for row in rows if not row.scored]}
    for name, part in parts.items():
        if part:
            errors = Errors.of([estimates[row["id"]] / row.time_us for row in part])
            right, pairs = count_order(part, estimates)
            print(f"{name:11}{len(part):4} rows: {errors}; {right} of {pairs} pairs in order")


def families(rows: Sequence[Row]) -> list[str]:
    return sorted({row.family for row in rows})


def plot(rows: Sequence[Row], estimates: Mapping[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 5.5), layout="constrained")
    axes = figure.subplots()
    low, high = min(row.time_us for row in rows) / 1.5, max(row.time_us for row in rows) * 1.5
    axes.fill_between(
        [low, high], [0.75 * low, 0.75 * high], [1.25 * low, 1.25 * high], color="0.9", label="±25%"
    )
    axes.plot([low, high], [low, high], color="0.5", linewidth=0.8)
    for name in families(rows):
        points = [(row.time_us, estimates[row["id"]]) for row in rows if row.family == name]
        axes.scatter(*zip(*points, strict=True), s=14, label=name, zorder=3)
    axes.set(xscale="log", yscale="log", xlabel="measured, µs", ylabel="estimated, µs")
    axes.legend()
    figure.savefig(path, dpi=120)


def report(rows: Sequence[Row], estimates: Mapping[str, float], plot_path: Path) -> None:
    for row in rows:
        if (time_us := estimates.get(row["id"])) is not None:
            versus = f"{row.time_us:11.1f} {time_us / row.time_us - 1:+5.0%}" if row.time_us else ""
            print(f"{row['id']:6}{row['group']:46}{row['kernel']:32}{time_us:11.1f}{versus}")
    timed = [row for row in rows if row.time_us and row["id"] in estimates]
    if timed:
        print("(estimated us, measured us, error)\n")
        print_errors(timed, estimates)
        plot(timed, estimates, plot_path)
        print(f"plot: {plot_path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path, nargs="?", default=PUBLISHED)
    parser.add_argument("--json", action="store_true", help="print only the estimates")
    parser.add_argument("--all", action="store_true", help="also rows that are not scored")
    parser.add_argument("--plot", type=Path, default=Path("silicon_accuracy.png"))
    options = parser.parse_args()
    try:
        rows = [row for row in read_rows(options.table) if row.scored or options.all]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    estimates = estimate_rows(rows)
    if options.json:
        print(json.dumps({"estimates": estimates}))
    else:
        report(rows, estimates, options.plot)
    sys.exit(len(estimates) < len(rows))


if __name__ == "__main__":
    main()
