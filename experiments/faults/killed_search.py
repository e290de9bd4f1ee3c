"""Kills a search with SIGKILL at random moments, and checks that nothing is lost or repeated.

Each round kills a search of new problems a few times, then lets it end and compares MLflow with
the record. All rounds share one home, which is empty at first.
Every other kill takes all of the search's processes; the rest take only the coordinator. Moments
are drawn in the search's CPU time, so that they reach as far into it on a busy machine.
"""

import argparse
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from autotune.emulator.build import build_library
from autotune.tuning.record import read_record
from experiments.cost.processes import cpu_s_of, environment_for, processes_of

TRIALS, PROBLEMS, KILLS_PER_ROUND = 8, 4, 5
CONFIG = """
name: killed
backend: emulator
problems: [{{m: [16, 40, 64, 100], n: {n}, k: 512, dtype: int8}}]
search: {{trials: {trials}}}
"""
COMMAND = [sys.executable, "-m", "autotune", "search", "--workers=1"]


def recorded() -> Counter[tuple[str, int, str]]:
    with read_record() as record:
        return Counter(
            (study.id, trial.id, trial.digest)
            for study in record.studies()
            for trial in record.trials(study)
            if not trial.is_baseline
        )


def kill_once(config: Path, home: Path, after_s: float, everything: bool) -> tuple[list[str], bool]:
    """Returns the trials that the search announced, and whether the kill found it running."""
    log = config.with_suffix(".log")
    with log.open("w") as output:
        search = subprocess.Popen(
            [*COMMAND, config], env=environment_for(home), stdout=output, stderr=output
        )
    while search.poll() is None and cpu_s_of(home) < after_s:
        time.sleep(0.1)
    others = processes_of(home) if everything else []
    search.kill()
    for process in others:
        with suppress(ProcessLookupError):
            os.kill(int(process.name), signal.SIGKILL)
    return announced(log.read_text()), search.wait() == -signal.SIGKILL


def announced(log: str) -> list[str]:
    return ["".join(match) for match in re.findall(r"(.*), trial \S+(: .*): .*\n", log)]


def faults_after_kill(home: Path, before: Counter[tuple[str, int, str]], new: int) -> list[str]:
    until = time.monotonic() + 30
    while (left := processes_of(home)) and time.monotonic() < until:
        time.sleep(0.05)
    faults = ["a process outlived the search"] * len(left)
    now = recorded()
    if before - now or (now - before).total() < new:
        faults.append("a finished trial was lost")
    for file in home.glob("*.db"):
        with closing(sqlite3.connect(file)) as db:
            if db.execute("PRAGMA integrity_check").fetchall() != [("ok",)]:
                faults.append(f"{file.name} is damaged")
    for file in home.glob("best/*.json"):
        json.loads(file.read_text())
    return faults


def faults_at_end(home: Path, problems: int, seen: list[str]) -> list[str]:
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{home / 'mlflow.db'}")
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(experiments, max_results=50_000)
    checks = {
        "a trial was repeated": len(seen) == len(set(seen)),
        "the record has another number of trials": recorded().total() == TRIALS * problems,
        "MLflow has another number of runs": len(runs) == (TRIALS + 1) * problems,
        "a run is not FINISHED": all(run.info.status == "FINISHED" for run in runs),
        "a winner is missing": len(list(home.glob("best/*.json"))) == problems,
    }
    return [fault for fault, holds in checks.items() if not holds]


def one_round(home: Path, number: int, moments: list[float]) -> tuple[int, list[str]]:
    """Returns how many kills found the search running, and the faults."""
    config = home.with_name("killed.yaml")
    config.write_text(CONFIG.format(n=256 + 32 * number, trials=TRIALS))
    kills, faults = 0, []
    seen: list[str] = []
    for index, moment in enumerate(moments):
        before = recorded()
        new, was_running = kill_once(config, home, moment, everything=index % 2 == 0)
        faults += faults_after_kill(home, before, len(new))
        kills, seen = kills + was_running, seen + new
        print(f"  {'killed' if was_running else 'ended'} after {len(new)} trials", flush=True)
    last = subprocess.run(
        [*COMMAND, config], env=environment_for(home), capture_output=True, text=True, check=True
    )
    faults += [line for line in last.stderr.splitlines() if line.startswith("warning")]
    return kills, faults + faults_at_end(home, PROBLEMS * number, seen + announced(last.stderr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--window", type=float, default=20, help="latest kill, in s of CPU")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ["AUTOTUNE_BUILD_DIR"] = str(build_library().parent)
    rng, rounds, kills = random.Random(options.seed), 0, 0
    faults: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder, "home")
        os.environ["AUTOTUNE_HOME"] = str(home)
        while kills < options.kills:
            rounds += 1
            moments = [rng.uniform(0, options.window) for _ in range(KILLS_PER_ROUND)]
            killed, found = one_round(home, rounds, moments)
            kills, faults = kills + killed, faults + found
            print(f"{kills} kills, {len(faults)} faults", *found, sep="\n  ", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
