"""The search as users run it, read back from its output, MLflow and the cache."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from typer.testing import CliRunner

import autotune
from autotune import Problem, Schedule
from autotune.cli import app
from tests.tuning.conftest import PROBLEM, config_of, recorded_trials

OTHER = PROBLEM | {"m": 24}
TWELVE = {"block_n": [32, 64, 96], "block_m": [16, 32], "l0_stages": [1, 2]}


@pytest.fixture
def home(tmp_path, monkeypatch):
    path = tmp_path / "my hömé 100%41?#"
    monkeypatch.setenv("AUTOTUNE_HOME", str(path))
    return path


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "autotune", "search", "--workers=1", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A shell's background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def read_until(search, text):
    said = ""
    while text not in said:
        line = search.stderr.readline()
        assert line, f"the search never said {text!r}:\n{said}"
        said += line
    return said


def mlflow_runs(client, name):
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return parent, [run for run in runs if run is not parent]


@pytest.fixture
def interrupted(write_config, monkeypatch):
    """The result of a search that met a dead MLflow server, and then Ctrl-C."""
    config = config_of({"trials": 500}, [OTHER], cores=list(range(1, 21)), **TWELVE)
    with socket.socket() as dead, monkeypatch.context() as patch:
        dead.bind(("127.0.0.1", 0))  # ours, and not listening
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{dead.getsockname()[1]}")
        with start(write_config(config | {"name": "interrupted"}), "--json") as search:
            said = read_until(search, "trial 3/500")
            os.killpg(search.pid, signal.SIGINT)
            said += search.stderr.read()
            [result] = json.load(search.stdout)["results"]

    assert search.returncode == 130
    assert said.count("warning: cannot log to MLflow") == 1
    assert "Traceback" not in said
    assert result["new_trials"] >= 3 and "The search was stopped" in result["notes"][0]
    assert autotune.best_config(Problem(**OTHER)).schedule == Schedule(**result["schedule"])
    return result


def test_killed_and_interrupted_searches_end_up_in_mlflow_and_the_cache(
    interrupted, write_config, home, tmp_path, monkeypatch
):
    config = write_config(config_of(**TWELVE))
    with start(config) as killed:
        read_until(killed, "trial 5/50")
        killed.kill()
    survivors = recorded_trials(1)

    with FileLock(home / "search.lock"):
        resumed = start(config, "--json")
        read_until(resumed, "Another search is using")
    printed, said = resumed.communicate()

    assert resumed.returncode == 0
    assert "Times are estimates" in said
    [result] = json.loads(printed)["results"]
    trials = recorded_trials(1)
    assert 5 <= len(survivors) == 12 - result["new_trials"]
    assert trials[: len(survivors)] == survivors
    assert result["time_us"] == min(trial.outcome.time_us for trial in trials)
    assert result["roofline_us"] < min(result["time_us"], result["baseline_us"])
    assert (result["origin"], result["library_us"]) == ("estimated", None)

    problem, schedule = Problem(**result["problem"]), Schedule(**result["schedule"])
    best = autotune.best_config(problem)
    assert problem == Problem(**PROBLEM)
    assert (best.schedule, best.time_us, best.origin) == (schedule, result["time_us"], "estimated")

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    (tmp_path / "store.db").symlink_to(home / "mlflow.db")
    client = MlflowClient(f"sqlite:///{tmp_path / 'store.db'}")
    parent, children = mlflow_runs(client, "test")
    assert {run.info.status for run in [parent, *children]} == {"FINISHED"}
    assert {Schedule(**run.data.params): run.data.metrics["time_us"] for run in children} == {
        Schedule(**trial.config): trial.outcome.time_us for trial in trials
    }
    assert len(children) == 12
    [winner] = [run for run in children if Schedule(**run.data.params) == schedule]
    assert winner.data.metrics["roofline_share"] == result["roofline_us"] / result["time_us"]
    source = client.download_artifacts(parent.info.run_id, "winner.cpp", str(tmp_path))
    assert Path(source).read_text() == best.winner.source

    parent, children = mlflow_runs(client, "interrupted")
    assert len(children) == interrupted["new_trials"]
    assert parent.data.metrics["time_us"] == interrupted["time_us"]


def test_no_valid_kernel_exits_with_1(write_config, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))  # quick to set up
    config = write_config(config_of(block_n=2048))
    run = CliRunner().invoke(app, ["search", str(config), "--workers=1"])

    assert run.exit_code == 1
    assert "no valid kernel" in run.stdout and "1 ruled out by L0B" in run.stdout


def test_a_missing_compiler_is_one_line_and_costs_no_trial(write_config, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("AUTOTUNE_BUILD_DIR", str(tmp_path / "build"))
    run = CliRunner().invoke(app, ["search", str(write_config(config_of())), "--workers=1"])

    assert run.exit_code == 2
    assert "no-such-compiler" in run.output
    assert recorded_trials() == []


def test_a_dry_run_explains_the_chosen_problems_and_writes_nothing(write_config, home):
    problems = [PROBLEM, PROBLEM | {"m": 8}]
    config = write_config(config_of(problems=problems, block_n=[32, 2048]))
    run = CliRunner().invoke(app, ["search", str(config), "--dry-run", "--only", "m=8"])

    assert run.exit_code == 0
    assert "8x96x256" in run.output
    assert "40x96x256" not in run.output
    for expected in ("legal: 50.0% of them", "block_n=2048 never fits", "L0B", "MiB", "about"):
        assert expected in run.output
    assert not home.exists()


@pytest.mark.parametrize("flag", ["--only=nothing", "--devices=a-b"])
def test_a_bad_flag_exits_with_2_before_any_work(write_config, home, flag):
    run = CliRunner().invoke(app, ["search", str(write_config(config_of())), flag])

    assert run.exit_code == 2
    assert flag.partition("=")[2] in run.output
    assert not home.exists()


def test_too_little_memory_names_the_problem(write_config):
    config = write_config({"problems": {"m": 16, "n": 2**18, "k": 2**14, "dtype": "int8"}})
    few = "export OPENBLAS_NUM_THREADS=1 MALLOC_ARENA_MAX=2"  # threads take address space too
    limited = few + '; ulimit -v 3000000; exec "$0" -m autotune search "$1" --workers=1 --trials=1'
    done = subprocess.run(["sh", "-c", limited, sys.executable, config], capture_output=True)
    assert done.returncode == 2 and b"memory" in done.stderr and b"16x262144x16384" in done.stderr
