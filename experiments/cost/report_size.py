"""How large and how slow the report is for a search of hundreds of problems.

The record holds random schedules with their analytic times, since a real search would take hours.
The winners' texts, and so their timelines, are real. MLflow is left out.
"""

import argparse
import itertools
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import autotune
from autotune.emulator.build import build_library
from autotune.model.constants import Constants
from autotune.model.ranking import analytic_us
from autotune.report.page import render_page
from autotune.report.tuned import read_tuned
from autotune.runner.job import Outcome, Target
from autotune.space import DEFAULT_CHIP, Problem
from autotune.tuning.record import Record, Trial, record_path

TARGET = Target("emulator", DEFAULT_CHIP, "emulator")
WEIGHTS = ((6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336))  # N and K of an 8B model


def add_problem(record: Record, problem: Problem, trials: int) -> None:
    study = record.open_study("many", problem, TARGET, None, "1")
    baseline = autotune.Schedule.vendor_default(problem)
    timed = []
    for index, schedule in enumerate([baseline, *autotune.sample_schedules(problem, trials)]):
        time_us = analytic_us(problem, schedule, DEFAULT_CHIP, Constants())
        outcome = Outcome(time_us=time_us)
        trial = Trial(schedule.to_dict(), str(index), outcome, time.time(), 0, index == 0)
        timed.append((time_us, record.add(study, trial).id, schedule))
    time_us, id, schedule = min(timed)
    source = autotune.generate(problem, schedule)
    result = study.result(winner=id, config=schedule.to_dict(), source=source, time_us=time_us)
    record.set_result(study, result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=300)
    parser.add_argument("--trials", type=int, default=32, help="for each problem")
    parser.add_argument("--page", type=Path, help="keep the page in this file")
    options = parser.parse_args()
    shapes = ((m, n, k) for m in itertools.count(16, 16) for n, k in WEIGHTS)
    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOTUNE_HOME"] = home
        with closing(Record(record_path())) as record:
            for m, n, k in itertools.islice(shapes, options.problems):
                problem = Problem(m=m, n=n, k=k, dtype="int8", layout_b="col")
                add_problem(record, problem, options.trials)
        build_library()
        started, cpu = time.monotonic(), sum(os.times()[:4])
        page = render_page(read_tuned(None, [])).encode()
        took, cpu = time.monotonic() - started, sum(os.times()[:4]) - cpu
    if options.page:
        options.page.write_bytes(page)
    print(
        f"{options.problems} problems: {len(page) / 1e6:.1f} MB in {took:.1f} s ({cpu:.1f} s CPU)"
    )


if __name__ == "__main__":
    main()
