"""What a winner of one M does to the look-up of the others, by estimates.

    python -m experiments.kernels.nearest_m [--seed 0] [--shapes 8]

Each weight is tuned at one M alone. Then `best_config` is asked for others, and its schedule's time
is set over that of the untuned pick.
"""

import argparse
import os
import random
import statistics
import tempfile
from dataclasses import replace

import autotune
from autotune import Problem
from autotune.config import Config, Entry, SearchOptions

KINDS = [
    {"dtype": "bf16", "layout_b": "col"},
    {"dtype": "int8", "out_dtype": "bf16", "layout_b": "nz", "scale": "channel"},
    {"dtype": "int8", "layout_b": "col"},
]
FACTORS = (1 / 64, 1 / 8, 0.3, 0.55, 0.8, 0.95, 1.1, 1.5, 1.9, 4, 16, 128)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--shapes", type=int, default=8)
    options = parser.parse_args()
    rng, ratios, asked = random.Random(options.seed), [], 0
    for _ in range(options.shapes):
        n, k = (256 * rng.randint(2, 28) for _ in "nk")
        tuned = Problem(m=rng.choice([16, 32, 64, 128, 256, 1024]), n=n, k=k, **rng.choice(KINDS))
        sizes = {round(tuned.m * factor) for factor in FACTORS} - {0, tuned.m}
        others = [replace(tuned, m=m) for m in sorted(sizes) if m <= 4096]
        with tempfile.TemporaryDirectory() as home:
            os.environ["AUTOTUNE_HOME"] = home
            untuned = [autotune.best_config(each).schedule for each in others]
            search = SearchOptions(trials=16)
            autotune.tune(Config(name="one", problems=(Entry(tuned),), l2="served", search=search))
            for problem, pick in zip(others, untuned, strict=True):
                asked += 1
                if (best := autotune.best_config(problem)).origin == "nearest":
                    both = (
                        autotune.estimate(problem, x, l2="served") for x in (best.schedule, pick)
                    )
                    ratios.append(next(both).time_us / next(both).time_us)
                    print(f"{tuned} at M = {problem.m}: {ratios[-1]:.3f}", flush=True)
    print(
        f"{len(ratios)} of {asked} look-ups take the winner: geometric mean "
        f"{statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}"
    )


if __name__ == "__main__":
    main()
