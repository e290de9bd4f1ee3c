"""Judges the analytic first pick and the samplers on the emulator's estimates, for ten shapes.

The judged searches are the command's own loop, with as many trials under way as on two cores.
"""

import argparse
import json
import os
import tempfile
from collections import defaultdict
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from search_estimates import CARD, CHIP, LAPTOP, Estimates, EstimatingPool

from autotune import generate, validate
from autotune.config import SearchOptions
from autotune.home import digest, home_dir
from autotune.kernels.variants import GeneratedVariants
from autotune.model.constants import Constants
from autotune.model.ranking import analytic_pick
from autotune.runner.job import Target
from autotune.runner.pool import Pool
from autotune.search import Search
from autotune.search.lattice import Lattice
from autotune.space import Problem, Schedule
from autotune.space.schedule import Knobs
from autotune.tuning.coordinator import SPARE_TRIALS
from autotune.tuning.explore import Exploration, context_of
from autotune.tuning.record import Record, Trial
from autotune.tuning.task import Task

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
WIDTH = 2 + SPARE_TRIALS
REFERENCE_SEED = 1000
Curves = dict[str, list[list[float]]]  # by sampler: for each run, a value after each trial


def print_table(curves: Curves, counts: list[int]) -> None:
    width = max(map(len, curves))
    print(f"{'trials':{width}}", *(f"{count:>15}" for count in counts))
    for name, runs in curves.items():
        values = np.array(runs)[:, np.array(counts) - 1]
        cells = zip(values.mean(0), values.std(0) / np.sqrt(len(runs)), strict=True)
        print(f"{name:{width}}", *(f"{mean:7.3f} ± {error:.3f}" for mean, error in cells))


class Shape:
    """Searches of one problem, and every variant that any of them came across."""

    def __init__(self, problem: Problem, estimates: Estimates) -> None:
        self.problem, self._estimates = problem, estimates
        self._variants = GeneratedVariants(problem, CHIP.name, {})
        self._seen: dict[str, Knobs] = {}

    def time_us(self, config: Knobs, target: Target = LAPTOP) -> float:
        text = generate(self.problem, Schedule(**config))
        self._seen.setdefault(text, self._variants.for_sampler(config))
        return self._estimates(self.problem, text, target)

    def ranked(self, target: Target = LAPTOP) -> list[tuple[float, Knobs]]:
        seen = self._seen.items()
        timed = [(self._estimates(self.problem, text, target), config) for text, config in seen]
        return sorted(timed, key=lambda pair: pair[0])

    def search(self, record: Record, target: Target, options: SearchOptions) -> list[float]:
        """The best time after each trial. The baseline, which costs none, counts from the start."""
        pool = cast(Pool, EstimatingPool(self._estimates, target))
        study = record.open_study("", self.problem, target, None, "")
        task = Task(study, self._variants, pool, record, Future())
        trials: list[Trial] = []
        Exploration(task, options, trials.append).run(WIDTH)
        trials.sort(key=lambda trial: (not trial.is_baseline, trial.started))
        return list(np.minimum.accumulate([self.time_us(t.config, target) for t in trials]))[1:]

    def reference_us(self, variants: int, kept: Path) -> float:
        """Its leaders are kept, so that a changed sampler is judged against the same reference."""
        if not kept.exists():
            self._search_widely(variants)
            leaders = [config for each in (LAPTOP, CARD) for _, config in self.ranked(each)[:5]]
            kept.write_text(json.dumps(leaders))
        return min(map(self.time_us, json.loads(kept.read_text())))

    def _search_widely(self, variants: int) -> None:
        """That many distinct texts, found in four ways that err differently."""
        guidance = self._variants.guidance()
        for config in guidance["starts"][: variants // 10]:
            self.time_us(config)
        self._search_until(variants * 4 // 10, guidance)
        self._search_until(variants * 6 // 10, guidance | {"prior": None, "starts": ()})
        self._climb_until(variants, guidance)

    def _search_until(self, variants: int, guidance: dict[str, Any]) -> None:
        search = Search(
            self._variants.knobs, seed=REFERENCE_SEED, context=self._context(), **guidance
        )
        for time_us, config in self.ranked():
            search.tell(config, time_us)
        while len(self._seen) < variants and (asked := search.ask()):
            search.tell(asked, self.time_us(asked))

    def _climb_until(self, variants: int, guidance: dict[str, Any]) -> None:
        """Changes one knob of the best so far; with none left, of the next best."""
        lattice, space, context = (
            Lattice(self._variants.knobs),
            self._variants.space,
            self._context(),
        )
        tried = {space.key(config) for config in self._seen.values()}
        while len(self._seen) < variants:
            for _, leader in self.ranked():
                near = map(lattice.config, lattice.neighbours(lattice.nearest(leader) or ()))
                if untried := [c for c in near if space.legal(c) and space.key(c) not in tried]:
                    break
            config = min(untried, key=lambda config: guidance["prior"](context, config))
            tried.add(space.key(config))
            self.time_us(config)

    def _context(self) -> Any:
        return context_of(Record(":memory:").open_study("", self.problem, LAPTOP, None, ""))


def searches(shape: Shape, twin: Shape, options: SearchOptions) -> dict[str, list[float]]:
    own, twins = Record(":memory:"), Record(":memory:")
    twin.search(twins, LAPTOP, options)
    return {
        "guided": shape.search(own, LAPTOP, options),
        "guided, after twice the M": shape.search(twins, LAPTOP, options),
        "tpe": shape.search(Record(":memory:"), LAPTOP, replace(options, sampler="tpe")),
        "random": shape.search(Record(":memory:"), LAPTOP, replace(options, sampler="random")),
        "simulated card": shape.search(Record(":memory:"), CARD, options),
        "simulated card, after estimates": shape.search(own, CARD, options),
    }


def judge(problem: Problem, estimates: Estimates, args: argparse.Namespace) -> Curves:
    """A judged search that beats the reference replaces it, so no figure exceeds 1."""
    shape, twin = Shape(problem, estimates), Shape(replace(problem, m=2 * problem.m), estimates)
    kept = args.cache / f"reference-{digest(problem.to_dict())}-{args.reference}.json"
    reference_us = shape.reference_us(args.reference, kept)
    runs = [searches(shape, twin, SearchOptions(args.trials, seed=seed)) for seed in args.seeds]
    first = analytic_pick(problem, CHIP, Constants())
    first_us = shape.time_us(first.to_dict())
    (best_us, best), (card_us, _) = shape.ranked()[0], shape.ranked(CARD)[0]
    if not (outcome := validate(problem, Schedule(**best))).ok:
        raise SystemExit(f"{problem}: the winner {best} is wrong: {outcome.reason}")
    curves = {"analytic first pick": [[best_us / first_us] * args.trials]}
    for name, times in (each for run in runs for each in run.items()):
        least_us = card_us if "card" in name else best_us
        curves.setdefault(name, []).append([least_us / time_us for time_us in times])
    print(f"{problem}: reference {best_us / reference_us:.3f}")
    print(f"  first {first_us:8.2f} us  {first}\n  best  {best_us:8.2f} us  {Schedule(**best)}")
    print(
        " ", "; ".join(f"{n} {np.mean(c, axis=0)[-1]:.3f}" for n, c in curves.items()), flush=True
    )
    return curves


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0])
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--reference", type=int, default=500, help="variants")
    parser.add_argument("--shapes", type=int, nargs="+", default=range(len(PROBLEMS)))
    parser.add_argument("--cache", type=Path, help="a folder that keeps estimates and references")
    args = parser.parse_args()
    curves: Curves = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("AUTOTUNE_BUILD_DIR", str(home_dir() / "build"))
        os.environ["AUTOTUNE_HOME"] = folder  # the user's own winners would be tried first
        args.cache = args.cache or Path(folder)
        args.cache.mkdir(exist_ok=True)
        estimates = Estimates(args.cache / "estimates.jsonl")
        for index in args.shapes:
            for name, runs in judge(PROBLEMS[index], estimates, args).items():
                curves[name] += runs
    print_table(curves, [1, args.trials // 6, args.trials // 2, args.trials])


if __name__ == "__main__":
    main()
