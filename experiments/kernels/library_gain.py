"""Our kernels against the vendor's library, on the shapes that it was timed at inside models.

Both sides are estimates with `l2: served`, on each row's chip. A gain is the library's time over
ours. Winners come from the command's own search, with estimates in place of trials.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from statistics import geometric_mean, median

from autotune import Schedule, best_config, estimate, estimate_library, validate
from autotune.home import build_dir
from experiments.accuracy.library_rows import LibraryRow, library_rows
from experiments.kernels.search_estimates import search

L2 = "served"
MOST_DECODE_M = 64


@dataclass(frozen=True)
class Shape:
    kinds: tuple[str, ...]
    roofline_us: float
    times: dict[str, float]  # the library's, as measured and as estimated, and ours


def compare(rows: list[LibraryRow], args: argparse.Namespace) -> Shape:
    problem, chip = rows[0].problem, rows[0].chip
    library = estimate_library(problem, chip, L2)
    schedules = {"untuned": best_config(problem, chip).schedule}
    if args.trials:
        schedules["winner"] = Schedule(**search(problem, chip, L2, args.trials).config)
    times = {"measured": median(row.time_us for row in rows), "library": library.time_us}
    print(f"{rows[0].id} {problem} on {chip.name}")
    print(
        f"  library {library.time_us:8.1f} us, measured {times['measured']:.1f}: {library.notes[0]}"
    )
    for name, schedule in schedules.items():
        if args.validate and not (outcome := validate(problem, schedule, chip=chip)).ok:
            raise SystemExit(f"{schedule} is wrong: {outcome.reason}")
        times[name] = us = estimate(problem, schedule, chip, L2).time_us
        print(f"  {name:7} {us:8.1f} us, {library.time_us / us:.2f}x: {schedule}", flush=True)
    phase = "decode" if problem.m <= MOST_DECODE_M else "prefill"
    return Shape(("all", f"{problem.dtype} {phase}"), library.roofline_us, times)


def summarise(shapes: list[Shape]) -> None:
    print("\nGeometric means. All but `measured`, the library's published time, are estimates.")
    for kind in sorted({kind for shape in shapes for kind in shape.kinds}):
        some = [shape for shape in shapes if kind in shape.kinds]
        print(f"{kind}, {len(some)} shapes")
        for name in some[0].times:
            share = geometric_mean(shape.roofline_us / shape.times[name] for shape in some)
            gains = [shape.times["library"] / shape.times[name] for shape in some]
            gain = f"; {geometric_mean(gains):.3f}x the library, {min(gains):.3f}x at least"
            print(f"  {name:9}{share:6.1%} of the roofline{gain * (name in ('untuned', 'winner'))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of ids or problems: MD0160, int8, x7168x")
    parser.add_argument("--unscored", action="store_true", help="the shapes of the other rows")
    parser.add_argument("--every", type=int, default=1, help="take each Nth of those shapes")
    parser.add_argument("--trials", type=int, default=0, help="of a search; 0 for untuned alone")
    parser.add_argument("--validate", action="store_true", help="also check each kernel's values")
    args = parser.parse_args()
    by_shape = defaultdict(list)
    for row in library_rows():
        if row.is_scored != args.unscored and not row.problem.groups:
            by_shape[row.problem, row.chip].append(row)
    chosen = [
        rows
        for rows in by_shape.values()
        if any(part in f"{row.id} {row.problem}" for row in rows for part in args.only or [""])
    ]
    if not chosen:
        parser.error("no scored row matches")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("AUTOTUNE_BUILD_DIR", str(build_dir()))
        os.environ["AUTOTUNE_HOME"] = folder  # no winner or calibration of the user's
        summarise([compare(rows, args) for rows in chosen[:: args.every]])


if __name__ == "__main__":
    main()
