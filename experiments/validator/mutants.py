"""Breaks generated kernels in one place at a time. Each must be caught, or shown harmless.

    python -m experiments.validator.mutants [--count 200] [--first 0]

Each of `count` random variants gets one mutant of each kind that applies to it. Their trials judge
a sample of the output, as those of large problems do, and a winner all of it.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from autotune.child import Child
from autotune.errors import Failure
from autotune.runner.validation import trial_checks
from experiments.validator.edits import EDITS, Edit, difference
from experiments.validator.harmless import compare_with_original
from experiments.validator.random_variants import (
    Variant,
    describe_features,
    emulator_worker,
    rejection,
)

# An edit that changes no instruction, or does not compile, makes no mutant.
FATES = ("caught", "caught as a winner", "harmless", "escaped", "no change", "does not compile")
_COUNTED = FATES[:4]


@dataclass(frozen=True)
class Mutant:
    index: int
    variant: Variant
    kind: str
    source: str

    def __str__(self) -> str:
        change = difference(self.variant.source, self.source)
        return f"{self.kind} of variant {self.index}, {self.variant}\n{change}"


def draw_mutants(indices: Iterable[int], edits: Iterable[Edit] = EDITS) -> Iterator[Mutant]:
    for index in indices:
        variant = Variant.draw(index)
        for edit in edits:
            if sources := list(edit(variant.source)):
                source = random.Random(f"{index} {edit.__name__}").choice(sources)
                yield Mutant(index, variant, edit.__name__, source)


def judge(worker: Child, mutant: Mutant) -> tuple[str, str]:
    """Its fate, and the reason."""
    variant = mutant.variant
    problem, winner_checks = variant.problem, variant.winner_checks()
    if failure := rejection(worker, mutant.source, trial_checks(problem, samples=True)):
        compiles = failure.status != "compile_error"
        return "caught" if compiles else "does not compile", str(failure)
    if failure := rejection(worker, mutant.source, trial_checks(problem) + winner_checks):
        return "caught as a winner", str(failure)
    try:
        differs = worker.call(partial(compare_with_original, variant, mutant.source))
    except Failure as failure:
        return "escaped", str(failure)
    return "harmless" if differs else "no change", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="show each mutant and its fate")
    options = parser.parse_args()
    fates: Counter[tuple[str, str]] = Counter()
    features: Counter[str] = Counter()
    with closing(emulator_worker()) as worker:
        for mutant in draw_mutants(range(options.first, options.first + options.count)):
            fate, reason = judge(worker, mutant)
            fates.update([(mutant.kind, fate), ("all", fate)])
            features.update(mutant.variant.features() if fate in _COUNTED else ())
            if options.verbose or fate == "escaped":
                print(f"[{fate}] {mutant}\n{reason}\n", flush=True)
    print(describe_features(features))
    print("| Edit |", " | ".join(FATES), "|")
    for kind in [*(edit.__name__ for edit in EDITS), "all"]:
        print(f"| {kind} |", " | ".join(str(fates[kind, fate]) for fate in FATES), "|")
    raise SystemExit(bool(fates["all", "escaped"]))


if __name__ == "__main__":
    main()
