"""How long `best_config` takes in a new process, with many winners stored."""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import autotune
from autotune import Problem, Schedule
from autotune.cache import Result

PROBLEM = Problem(m=16, n=4096, k=4096, dtype="int8", layout_b="col")

# The copy of the package has bytecode, as an installed one does. -S leaves out site-packages.
PROBE = """
import os, sys, time  # loaded by any Python that starts without -S
clock = getattr(time, sys.argv[1])
start = clock()
from autotune import Problem, best_config
def shape(m=16, n=4096):
    return Problem(m=m, n=n, k=4096, dtype="int8", layout_b="col")
problem = shape()
origin = best_config(problem).origin
first = clock() - start
assert origin == "estimated", origin

def timed(problem, origin, calls=1):
    start = clock()
    for _ in range(calls):
        best = best_config(problem)
    assert best.origin in origin, best
    return (clock() - start) / calls

import json
print(json.dumps({
    "import and first hit (ms)": first * 1e3,
    "repeated hit (us)": timed(shape(), "estimated", 100_000) * 1e6,
    "another M (ms)": timed(shape(m=15), "nearest untuned") * 1e3,
    "first untuned shape (ms)": timed(shape(m=512, n=7001), "untuned") * 1e3,
    "next untuned shape (ms)": timed(shape(m=3, n=1001), "untuned") * 1e3,
}))
"""


def fill(best: Path, problems: list[Problem]) -> None:
    """All hold the same source, so that each file is as large as a real one."""
    schedule = Schedule.vendor_default(PROBLEM)
    source = autotune.generate(PROBLEM, schedule)
    best.mkdir(parents=True)
    for problem in problems:
        winner = Result(
            problem=problem,
            chip="Ascend910B3",
            config=schedule.to_dict(),
            origin="estimated",
            time_us=20.0,
            source=source,
        )
        (best / winner.file_name).write_text(json.dumps(winner.to_dict(), indent=1))


def measure(folder: Path, problems: list[Problem], runs: int, clock: str) -> dict[str, list[float]]:
    home = folder / "home"
    shutil.rmtree(home, ignore_errors=True)
    fill(home / "best", problems)
    command = [sys.executable, "-S", "-c", PROBE, clock]
    environment = os.environ | {"AUTOTUNE_HOME": str(home)}
    samples = [
        json.loads(subprocess.check_output(command, cwd=folder, env=environment))
        for _ in range(runs)
    ]
    return {name: [sample[name] for sample in samples] for name in samples[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    args = parser.parse_args()
    clock = "process_time" if args.cpu_time else "perf_counter"
    caches = {
        "1 winner": [PROBLEM],
        f"{args.entries} shapes": [replace(PROBLEM, n=4096 + 16 * i) for i in range(args.entries)],
        f"{args.entries} M of one shape": [replace(PROBLEM, m=16 + i) for i in range(args.entries)],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copytree(Path(autotune.__file__).parent, folder / "autotune")
        compileall.compile_dir(folder / "autotune", quiet=1)
        for label, problems in caches.items():
            print(f"{label}, median and best of {args.runs} processes:")
            for figure, values in measure(folder, problems, args.runs, clock).items():
                print(f"  {figure:28}{statistics.median(values):8.2f}{min(values):8.2f}")


if __name__ == "__main__":
    main()
