"""What batch invariance costs, on the float shapes at which the library was timed inside models.

    python -m experiments.kernels.invariance_cost [--trials 0]

All times are estimates with `l2: served`. Integer sums are exact, and cost nothing.
"""

import argparse
from dataclasses import replace
from statistics import geometric_mean

import autotune
from experiments.accuracy.library_rows import scored_rows
from experiments.kernels.expert_kernels import best_us


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=0, help="0 takes the untuned picks")
    trials = parser.parse_args().trials
    shapes = {(row.problem, row.chip.name) for row in scored_rows() if row.problem.dtype != "int8"}
    ratios: dict[str, list[tuple[float, float]]] = {"up to 64": [], "above 64": []}
    for problem, chip in shapes:
        invariant = best_us(replace(problem, batch_invariant=True), chip, trials)
        theirs = autotune.estimate_library(problem, chip, "served").time_us
        pair = invariant / best_us(problem, chip, trials), invariant / theirs
        ratios["up to 64" if problem.m <= 64 else "above 64"].append(pair)
    print("| M | Shapes | Over our other kernel: mean, most | Over the library: mean, most |")
    for sizes, pairs in ratios.items():
        cells = (f"{geometric_mean(x):.2f}x, {max(x):.2f}x" for x in zip(*pairs, strict=True))
        print("|", " | ".join([sizes, str(len(pairs)), *cells]), "|")


if __name__ == "__main__":
    main()
