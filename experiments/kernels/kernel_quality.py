"""How near tuned kernels come to the roofline, and what each graph rule gains them.

The problems are all of the two GEMM configs, and a seeded draw from data/llm_layers.yaml. Each
gets the command's own search on estimates, and its winner is validated.
"""

import argparse
import os
import random
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import geometric_mean

from autotune import Problem, Schedule, estimate, validate
from autotune.config import load
from autotune.home import home_dir
from autotune.model.constants import Constants
from autotune.model.cost import Workload
from autotune.model.explanation import roofline_us
from autotune.space import DEFAULT_CHIP, Rule, find_chip
from autotune.space.legality import check
from experiments import DATA, ROOT
from experiments.kernels.search_estimates import search

CHIP = find_chip(DEFAULT_CHIP)
CONFIGS = ROOT / "configs"


@dataclass(frozen=True)
class Tuned:
    config: str
    problem: Problem
    time_us: float
    speed_up: float
    gains: dict[Rule, float]  # the winner's time without the rule, over its time

    @property
    def share(self) -> float:
        return roofline_us(self.problem, CHIP) / self.time_us

    @property
    def has_idle_cores(self) -> bool:
        baseline = check(self.problem, Schedule.vendor_default(self.problem), CHIP)
        return Workload(baseline, Constants()).cores < CHIP.cores


def draw(count: int, seed: int) -> list[tuple[str, Problem]]:
    def problems(name: str, folder: Path = CONFIGS) -> list[tuple[str, Problem]]:
        return [(name, entry.problem) for entry in load(folder / f"{name}.yaml").problems]

    layers = random.Random(seed).sample(problems("llm_layers", DATA), count)
    return problems("gemm_int8") + problems("gemm_fp16") + layers


def tune(config: str, problem: Problem, trials: int) -> Tuned:
    best = search(problem, CHIP, "cold", trials)
    time_us, winner = best.time_us, Schedule(**best.config)
    if not (outcome := validate(problem, winner)).ok:
        raise SystemExit(f"{problem}: the winner {winner} is wrong: {outcome.reason}")

    def over_winner(schedule: Schedule) -> float:
        return estimate(problem, schedule).time_us / time_us

    gains = {
        rule: over_winner(replace(winner, rule_mask=winner.rule_mask & ~rule)) for rule in Rule
    }
    tuned = Tuned(config, problem, time_us, over_winner(Schedule.vendor_default(problem)), gains)
    figures = f"{time_us:8.1f} us {tuned.share:4.0%} {tuned.speed_up:5.2f}x"
    print(f"{figures}  {problem}: {winner}", flush=True)
    return tuned


def summarise(results: list[Tuned]) -> None:
    groups = {"all": results, "fewer tiles than cores": [r for r in results if r.has_idle_cores]}
    groups |= {
        name: [r for r in results if r.config == name] for name in (r.config for r in results)
    }
    print("\nEstimates, as geometric means:")
    for name, group in groups.items():
        print(
            f"{name:24}{len(group):3} problems: "
            f"{geometric_mean(r.share for r in group):.1%} of the roofline, "
            f"{geometric_mean(r.speed_up for r in group):.3f}x the baseline, "
            f"{min(r.speed_up for r in group):.3f}x at least"
        )
    for rule in Rule:
        gains = [result.gains[rule] - 1 for result in results]
        mean = geometric_mean(result.gains[rule] for result in results) - 1
        print(f"{rule.name:16}gains {mean:.1%} on average, {max(gains):.1%} at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=28, help="problems from data/llm_layers.yaml")
    parser.add_argument("--seed", type=int, default=0, help="of that draw")
    parser.add_argument("--trials", type=int, default=24)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("AUTOTUNE_BUILD_DIR", str(home_dir() / "build"))
        os.environ["AUTOTUNE_HOME"] = folder  # the user's own winners would be tried first
        summarise([tune(*drawn, args.trials) for drawn in draw(args.layers, args.seed)])


if __name__ == "__main__":
    main()
