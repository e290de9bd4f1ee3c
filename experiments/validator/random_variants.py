"""Random legal variants of every kind of problem, which must all pass a winner's checks.

    python -m experiments.validator.random_variants [--count 4000] [--first 0]

Variant i depends on i alone, so a run can be cut into pieces, and a failure repeated.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import autotune
from autotune import Problem, Schedule
from autotune.child import Child
from autotune.errors import Failure
from autotune.runner import worker as jobs
from autotune.runner.job import Settings
from autotune.runner.validation import Check, trial_checks, winner_checks
from autotune.runner.worker import new_worker
from autotune.space import DEFAULT_CHIP, find_chip
from experiments.validator.random_problems import random_problem, random_served_problem

CHIP = find_chip(DEFAULT_CHIP)
_BY_VALUE = ("layout_a", "layout_b", "layout_c", "bias", "scale", "accumulate", "triangle")
_BY_VALUE += ("weight_dtype",)
_BY_NAME = ("token_scale", "relu", "groups", "weight_list", "weight_offset", "scale_k", "swiglu")
_BY_NAME += (
    "swiglu_limit",
    "token_quant",
    "batch_invariant",
    "interleave_a",
    "interleave_c",
    "load",
)


@dataclass(frozen=True)
class Variant:
    problem: Problem
    schedule: Schedule
    source: str

    @staticmethod
    def draw(index: int) -> "Variant":
        problem = (random_served_problem if index % 2 else random_problem)(random.Random(index))
        (schedule,) = autotune.sample_schedules(problem, 1, seed=index)
        return Variant(problem, schedule, autotune.generate(problem, schedule))

    def winner_checks(self) -> list[Check]:
        return winner_checks(self.problem, self.schedule.to_dict(), CHIP.cores)

    def features(self) -> list[str]:
        problem, schedule = self.problem, self.schedule
        present = {
            f"scale_dtype={problem.scale_dtype}": problem.scale,
            **{name: getattr(problem, name) for name in _BY_NAME},
            "leading dimension": problem.lda or problem.ldb or problem.ldc,
            "batch": problem.batch > 1,
            "group counts": problem.group_list == "counts",
            "split_k": schedule.split_k > 1,
            "stream_k": schedule.stream_k,
            "repack": schedule.repack,
            "repack_ring": schedule.repack_ring,
            f"vector_cores={schedule.vector_cores}": schedule.vector_cores != 2,
            "handoff_stages": schedule.handoff_stages > 2,
            "l2_hint": schedule.l2_hint,
            "l1_ka": schedule.l1_ka,
            "step_m or step_n": schedule.step_m * schedule.step_n > 1,
            f"deal={schedule.deal}": schedule.deal,
        }
        present |= {
            f"{name}={getattr(problem, name)}": getattr(problem, name) for name in _BY_VALUE
        }
        types = f"{problem.dtype}->{problem.out_dtype}"
        return [types, *(name for name, value in present.items() if value)]

    def __str__(self) -> str:
        return f"{self.problem} with {self.schedule}"


def emulator_worker() -> Child:
    return new_worker(Settings("emulator", CHIP.name))


def rejection(worker: Child, source: str, checks: Sequence[Check]) -> Failure | None:
    """What the tuner's own validation says against `source`."""
    try:
        worker.call(partial(jobs.validate, checks[0].problem, (source, None), checks))
    except Failure as failure:
        return failure
    return None


def failures(worker: Child, indices: Iterable[int], features: Counter[str]) -> list[str]:
    found = []
    for index in indices:
        variant = Variant.draw(index)
        features.update(variant.features())
        checks = trial_checks(variant.problem) + variant.winner_checks()
        if failure := rejection(worker, variant.source, checks):
            found.append(f"variant {index}, {variant}: {failure}")
    return found


def describe_features(features: Counter[str]) -> str:
    return ", ".join(f"{name}: {count}" for name, count in sorted(features.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=4000)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    features: Counter[str] = Counter()
    with closing(emulator_worker()) as worker:
        found = failures(worker, range(options.first, options.first + options.count), features)
    print(describe_features(features), *found, sep="\n")
    print(f"{options.count - len(found)} of {options.count} variants pass")
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main()
