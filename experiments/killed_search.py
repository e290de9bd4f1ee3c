"""Kills a search with SIGKILL at random moments, and checks that nothing is lost or repeated.

Each round kills the search a few times, then lets it end and compares MLflow with the record.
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

from processes import cpu_s_of, environment_for, processes_of

from autotune.tuning.record import read_record

TRIALS, PROBLEMS, KILLS_PER_ROUND = 8, 4, 10
CONFIG = f"""
name: killed
backend: emulator
problems: [{{m: [16, 40, 64, 100], n: 512, k: 512, dtype: int8}}]
search: {{trials: {TRIALS}}}
"""
COMMAND = [sys.executable, "-m", "autotune", "search"]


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


def faults_at_end(home: Path, seen: list[str]) -> list[str]:
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{home / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("killed").experiment_id])
    checks = {
        "a trial was repeated": len(seen) == len(set(seen)),
        "the record has another number of trials": recorded().total() == TRIALS * PROBLEMS,
        "MLflow has another number of runs": len(runs) == (TRIALS + 1) * PROBLEMS,
        "a run is not FINISHED": all(run.info.status == "FINISHED" for run in runs),
        "a winner is missing": len(list(home.glob("best/*.json"))) == PROBLEMS,
    }
    return [fault for fault, holds in checks.items() if not holds]


def one_round(folder: Path, rng: random.Random, window_s: float) -> tuple[int, list[str]]:
    config, home = folder / "killed.yaml", folder / "home"
    config.write_text(CONFIG)
    os.environ["AUTOTUNE_HOME"] = str(home)
    kills, seen, faults = 0, [], []
    for number in range(KILLS_PER_ROUND):
        before = recorded()
        new, was_running = kill_once(config, home, rng.uniform(0, window_s), number % 2 == 0)
        faults += faults_after_kill(home, before, len(new))
        kills, seen = kills + was_running, seen + new
        print(f"killed: {was_running}, with {recorded().total()} trials recorded", flush=True)
    last = subprocess.run(
        [*COMMAND, config], env=environment_for(home), capture_output=True, text=True, check=True
    )
    faults += [line for line in last.stderr.splitlines() if line.startswith("warning")]
    return kills, faults + faults_at_end(home, seen + announced(last.stderr))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--window", type=float, default=14, help="latest kill, in s of CPU")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    rng, kills, faults = random.Random(options.seed), 0, []
    with tempfile.TemporaryDirectory() as build:
        os.environ.setdefault("AUTOTUNE_BUILD_DIR", build)
        while kills < options.kills:
            with tempfile.TemporaryDirectory() as folder:
                killed, found = one_round(Path(folder), rng, options.window)
            kills, faults = kills + killed, faults + found
            print(f"{kills} kills, {len(faults)} faults", *found, sep="\n  ", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
