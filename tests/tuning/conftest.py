import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from autotune.config import load
from autotune.runner.pool import Pool
from autotune.tuning.coordinator import Coordinator
from autotune.tuning.display import Display
from autotune.tuning.record import Record, read_record, record_path

PROBLEM = {"m": 40, "n": 96, "k": 256, "dtype": "int8"}

# One schedule. A test opens up the knobs that it is about.
ONE_SCHEDULE = {
    "block_m": 32,
    "block_n": 32,
    "block_k": 64,
    "l1_k": 128,
    "l1_stages": 2,
    "l0_stages": 2,
    "l0c_stages": 1,
    "swizzle": 0,
    "swizzle_dir": 0,
    "split_k": 1,
    "cores": 4,
    "rule_mask": 511,
}


def config_of(search=None, problems=(PROBLEM,), **space):
    return {
        "name": "test",
        "backend": "emulator",
        "problems": list(problems),
        "space": ONE_SCHEDULE | space,
        "search": search or {"trials": 50},
    }


def recorded_trials(index=0):
    with read_record() as record:
        studies = record.studies()
        trials = record.trials(studies[index]) if studies else []
    return [trial for trial in trials if not trial.is_baseline]


def reproduce(reason):
    """Runs the command at the end of a failure's reason."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return subprocess.run(
        reason.partition("Reproduce with: ")[2],
        shell=True,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture
def write_config(tmp_path):
    def write(config):
        path = tmp_path / "config.yaml"
        path.write_text(yaml.safe_dump(config), encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="module")
def pool():
    with Pool("emulator", workers=2) as pool:
        yield pool


@pytest.fixture
def search(pool, write_config):
    """A search on workers that are already up. MLflow takes seconds to start, so only the tests
    of the command log to it."""

    def run(config, retry_failed=False):
        config = load(write_config(config))
        record_path().parent.mkdir(exist_ok=True)
        tracker = SimpleNamespace(update=lambda *_, **__: None, finish=lambda: False)
        with closing(Record(record_path())) as record:
            display = Display(len(config.problems))
            coordinator = Coordinator(config, pool, record, tracker, display, retry_failed)
            return coordinator.run(config.problems)

    return run
