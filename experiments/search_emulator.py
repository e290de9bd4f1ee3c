"""Judges the analytic first pick and the samplers on the emulator's estimates, for ten shapes.

The reference for a shape is a search of 500 variants with seeds of its own: 300 guided by the
analytic time, and 200 without it, so that it does not share that model's blind spots.
"""

import argparse
import shelve
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from search_curves import Curves, plot, print_table

from autotune.api import estimate, validate
from autotune.emulator.constants import active_constants
from autotune.search import Search
from autotune.space import DEFAULT_CHIP, Problem, Schedule
from autotune.tuning.variants import GeneratedVariants
from autotune.version import GENERATOR

PROBLEMS = [
    Problem(m=2, n=1024, k=4096, dtype="int8", layout_b="col"),
    Problem(m=16, n=8192, k=8191, dtype="int8", layout_b="col"),
    Problem(m=128, n=4096, k=4096, dtype="int8", layout_b="col"),
    Problem(m=1024, n=4096, k=4096, dtype="int8", layout_b="col"),
    Problem(m=128, n=256, k=8192, dtype="int8"),
    Problem(m=64, n=7168, k=2048, dtype="int8", layout_b="nz"),
    Problem(m=1, n=4096, k=4096, dtype="fp16", layout_b="col"),
    Problem(m=512, n=1536, k=7168, dtype="bf16", layout_b="col"),
    Problem(m=1000, n=1000, k=1000, dtype="fp16"),
    Problem(m=384, n=768, k=3072, dtype="fp32"),
]
REFERENCE_SEED = 1000

Trials = list[tuple[float, Schedule]]


class Shape:
    def __init__(self, problem: Problem, cache: shelve.Shelf[float]) -> None:
        self._problem, self._cache = problem, cache
        self._variants = GeneratedVariants(problem, DEFAULT_CHIP, {})
        self._guidance = self._variants.guidance()
        self._version = f"{problem} {GENERATOR} {active_constants().id}"

    def search(self, trials: int, **options: Any) -> Trials:
        search = Search(self._variants.knobs, **self._guidance | options)
        done: Trials = []
        while len(done) < trials and (config := search.ask()):
            schedule = Schedule(**config)
            key = f"{self._version} {self._variants.space.key(config)}"
            if key not in self._cache:
                self._cache[key] = estimate(self._problem, schedule).time_us
            done.append((self._cache[key], schedule))
            search.tell(config, done[-1][0])
        return done

    def reference(self, variants: int) -> Trials:
        blind = variants * 2 // 5
        return self.search(variants - blind, seed=REFERENCE_SEED) + self.search(
            blind, seed=REFERENCE_SEED + 1, prior=None
        )


def judge(problem: Problem, cache: shelve.Shelf[float], args: argparse.Namespace) -> Curves:
    """A judged search that beats the reference replaces it, so no figure exceeds 1."""
    shape = Shape(problem, cache)
    runs = {
        sampler: [shape.search(args.trials, sampler=sampler, seed=s) for s in range(args.seeds)]
        for sampler in args.samplers
    }
    judged = [trial for each in runs.values() for run in each for trial in run]
    best_us, best = min(shape.reference(args.reference) + judged, key=lambda trial: trial[0])
    if not (outcome := validate(problem, best)).ok:
        raise SystemExit(f"{problem}: the winner {best} is wrong: {outcome.reason}")
    curves = {
        sampler: [list(best_us / np.minimum.accumulate([t for t, _ in run])) for run in each]
        for sampler, each in runs.items()
    }
    first_us, first = judged[0]
    found = ", ".join(f"{name} {np.mean(each, axis=0)[-1]:.3f}" for name, each in curves.items())
    print(f"{problem}: first pick {best_us / first_us:.3f}, {found}")
    print(f"  first {first_us:8.2f} us  {first}\n  best  {best_us:8.2f} us  {best}", flush=True)
    return curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samplers", nargs="+", default=["guided", "tpe", "random"])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--reference", type=int, default=500, help="variants")
    parser.add_argument("--cache", help="a file that keeps estimates while the code is unchanged")
    parser.add_argument("--plot", type=Path, help="write the curves to this image")
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        shelve.open(args.cache or f"{folder}/estimates") as cache,
    ):
        shapes = [judge(problem, cache, args) for problem in PROBLEMS]
    curves = {name: [run for each in shapes for run in each[name]] for name in args.samplers}
    print_table(curves, [1, args.trials // 2, args.trials])
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()
