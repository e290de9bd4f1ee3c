"""Lowers the TileLang example with real TileLang-Ascend, and shows the faults that it lets pass.

First the kernel is checked with Python's `and` in place of `T.And`, and as it is. Then its tiles
are searched. Both need no card. The exit status is 1 if a verdict is not the expected one.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import autotune
from autotune.tuning.display import open_console, print_results
from autotune.tuning.record import read_record
from experiments import ROOT

EXAMPLE = ROOT / "examples" / "tilelang_gemm.py"
CHECKED = {"block_M": 16, "block_N": 256, "K_L1": 64, "stages": 2}
INITS = {"with_and": "((k == 0) and (j == 0))", "with_T_And": "T.And(k == 0, j == 0)"}

# Runs in the Python that has TileLang, which needs nothing of ours.
LOWER = """
import importlib, json, pathlib, sys, tilelang
for module, shape, knobs, file in json.load(sys.stdin):
    pathlib.Path(file).write_text(importlib.import_module(module).gemm(*shape, **knobs))
print(pathlib.Path(tilelang.__file__).parent)
"""


def file_of(knobs):
    return "-".join(str(knobs[name]) for name in CHECKED) + ".cpp"


def lowered(m, n, k, **knobs):
    """What the example's function returned for these knobs."""
    return Path(file_of(knobs)).read_text()


def lower_all(python, config):
    """Writes every text into the current folder, and returns TileLang's own folder."""
    shape = [config["problems"][size] for size in "mnk"]
    for name, init in INITS.items():
        Path(f"{name}.py").write_text(EXAMPLE.read_text().replace(INITS["with_T_And"], init))
    jobs = [(name, shape, CHECKED, f"{name}.cpp") for name in INITS]
    space = {name: x if isinstance(x, list) else [x] for name, x in config["space"].items()}
    for values in itertools.product(*space.values()):
        knobs = dict(zip(space, values, strict=True))
        jobs.append(("with_T_And", shape, knobs, file_of(knobs)))
    printed = subprocess.check_output([python, "-c", LOWER], input=json.dumps(jobs), text=True)
    return printed.splitlines()[-1]


def check(name, config):
    """The exit status of `autotune check`, and what it printed."""
    flags = [f"--{key}={value}" for key, value in config["problems"].items()]
    flags += [f"-I{os.path.expandvars(folder)}" for folder in config["include"]]
    command = [sys.executable, "-m", "autotune", "check", f"{name}.cpp", *flags]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(f"init={INITS[name]}\n{done.stdout}", flush=True)
    return done.returncode, done.stdout


def search(config):
    """The winner, and the trials that failed."""
    kernel = f"{Path(__file__).resolve()}:lowered"
    Path("c.yaml").write_text(yaml.safe_dump(config | {"kernel": kernel, "backend": "emulator"}))
    [result] = autotune.tune("c.yaml")
    print_results([result], open_console())
    with read_record() as record:
        trials = record.trials(record.studies()[0])
    return result.schedule, [trial for trial in trials if not trial.outcome.ok]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="one that imports tilelang")
    python = parser.parse_args().python
    python = Path(python).absolute() if os.sep in python else python
    config = yaml.safe_load(EXAMPLE.with_suffix(".yaml").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["AUTOTUNE_HOME"] = f"{scratch}/home"
        os.environ["TL_ROOT"] = lower_all(python, config)
        (_, with_and), (status, _) = (check(name, config) for name in INITS)
        winner, failed = search(config)
    tiles = {(trial.config["block_N"], trial.config["K_L1"]) for trial in failed}
    verdicts = {
        "wrong with `and`": "elements differ" in with_and,
        "right with T.And": status == 0,
        "the search has a winner": winner is not None,
        "only block_N = K_L1 = 256 fails": tiles == {(256, 256)},
        "L0B is named": any("of L0B, out of bounds" in trial.outcome.reason for trial in failed),
    }
    for verdict, holds in verdicts.items():
        print(f"{verdict}: {'yes' if holds else 'NO'}")
    sys.exit(not all(verdicts.values()))


if __name__ == "__main__":
    main()
