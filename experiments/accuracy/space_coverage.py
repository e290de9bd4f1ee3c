"""Which published schedules our space can express.

python -m experiments.accuracy.space_coverage [TILINGS.csv]

TILINGS.csv lists entries of the vendor's MatMulV3 tuning database, under its own field names.
"""

import argparse
import csv
from collections import Counter
from dataclasses import replace
from pathlib import Path

from autotune.space import Chip, Problem, Schedule, find_chip
from autotune.space.legality import faults
from autotune.space.plan import Plan
from autotune.space.tensor import round_up
from experiments.accuracy.silicon_rows import PUBLISHED, read_rows


def obstacles(problem: Problem, schedule: Schedule, chip: Chip) -> str:
    return "; ".join(reason for _, reason in faults(Plan(problem, schedule, chip)))


def judge_tiling(cells: dict[str, str]) -> str:
    n = {name: int(value) for name, value in cells.items() if value.isdigit()}
    chip = find_chip(cells["chips"].split()[0])
    problem = Problem(
        **{size: n[size] for size in "mnk"},
        dtype=cells["dtype_in"],
        layout_a="col" if n["trans_a"] else "row",
        layout_b="col" if n["trans_b"] else "row",
    )
    stages = (
        n["depthA1"] // (n["stepKa"] * n["stepM"]),
        n["depthB1"] // (n["stepKb"] * n["stepN"]),
    )
    schedule = Schedule(
        block_m=round_up(n["baseM"], 16),  # as the cube does
        block_n=n["baseN"],
        block_k=n["baseK"],
        l1_k=n["baseK"] * n["stepKb"],
        l1_ka=n["baseK"] * n["stepKa"],
        step_m=n["stepM"],
        step_n=n["stepN"],
        l1_stages=min(stages),
        l0_stages=n["dbL0A"],
        l0c_stages=n["dbL0C"],
    )
    if not obstacles(problem, schedule, chip):
        return "legal" if stages[0] == stages[1] else "legal with equal L1 stages for A and B"
    reasons = obstacles(problem, replace(schedule, l0c_stages=1), chip)
    tile = f"{schedule.block_m * schedule.step_m}x{schedule.block_n * schedule.step_n}"
    return f"illegal, L1 tile {tile}: {reasons}" if reasons else "legal with one L0C stage"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tilings", type=Path, nargs="?")
    tilings = parser.parse_args().tilings
    rows = [row for row in read_rows(PUBLISHED) if row.scored]
    verdicts = [f"scored rows: {obstacles(r.problem, r.schedule, r.chip) or 'legal'}" for r in rows]
    if tilings:
        with tilings.open(encoding="utf-8-sig", newline="") as file:
            verdicts += [f"tilings: {judge_tiling(cells)}" for cells in csv.DictReader(file)]
    for verdict, count in Counter(verdicts).items():
        print(f"{count:4} {verdict}")


if __name__ == "__main__":
    main()
