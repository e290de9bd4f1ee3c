"""The search as users run it, read back from its output, MLflow and the cache."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
from filelock import FileLock
from typer.testing import CliRunner

import autotune
from autotune import Problem, Schedule
from autotune.cli import app
from tests.tuning.conftest import PROBLEM, config_of, recorded_trials

TWELVE = {"block_n": [32, 64, 96], "block_m": [16, 32], "l0_stages": [1, 2]}


@pytest.fixture
def home(tmp_path, monkeypatch):
    path = tmp_path / "my hömé 100%41?#"
    monkeypatch.setenv("AUTOTUNE_HOME", str(path))
    return path


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "autotune", "search", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def read_until(search, text):
    assert any(text in line for line in search.stderr), f"the search never said {text!r}"


def mlflow_runs(monkeypatch, store):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{store}")
    runs = client.search_runs([client.get_experiment_by_name("test").experiment_id])
    [parent] = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return client, parent, [run for run in runs if run is not parent]


def test_a_killed_search_goes_on_and_ends_up_in_mlflow_and_the_cache(
    write_config, home, tmp_path, monkeypatch
):
    config = write_config(config_of(**TWELVE))
    with start(config) as killed:
        read_until(killed, "trial 5/50")
        killed.kill()
    survivors = recorded_trials()

    with FileLock(home / "search.lock"):
        resumed = start(config, "--json")
        read_until(resumed, "Another search is using")
    printed, said = resumed.communicate()

    assert resumed.returncode == 0
    assert "Times are estimates" in said
    [result] = json.loads(printed)["results"]
    trials = recorded_trials()
    assert 5 <= len(survivors) == 12 - result["new_trials"]
    assert trials[: len(survivors)] == survivors
    assert result["time_us"] == min(trial.outcome.time_us for trial in trials)
    assert result["roofline_us"] < min(result["time_us"], result["baseline_us"])
    assert (result["origin"], result["library_us"]) == ("estimated", None)

    problem, schedule = Problem(**result["problem"]), Schedule(**result["schedule"])
    best = autotune.best_config(problem)
    assert problem == Problem(**PROBLEM)
    assert (best.schedule, best.time_us, best.origin) == (schedule, result["time_us"], "estimated")

    (tmp_path / "store.db").symlink_to(home / "mlflow.db")
    client, parent, children = mlflow_runs(monkeypatch, tmp_path / "store.db")
    assert {run.info.status for run in [parent, *children]} == {"FINISHED"}
    assert {Schedule(**run.data.params): run.data.metrics["time_us"] for run in children} == {
        Schedule(**trial.config): trial.outcome.time_us for trial in trials
    }
    assert len(children) == 12
    [winner] = [run for run in children if run.info.run_name.startswith("best: ")]
    assert Schedule(**winner.data.params) == schedule
    assert winner.data.metrics["roofline_share"] == result["roofline_us"] / result["time_us"]
    assert winner.info.run_id in parent.data.tags["mlflow.note.content"]
    source = client.download_artifacts(parent.info.run_id, "winner.cpp", str(tmp_path))
    assert Path(source).read_text() == best.winner.source

    started = []
    monkeypatch.setattr(os, "execv", lambda _, command: started.append(" ".join(command)))
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    monkeypatch.chdir(tmp_path)
    with patch.dict(os.environ), socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        free.close()
        shown = CliRunner().invoke(app, ["ui", f"--port={port}"]).output
        assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    assert f"test: http://127.0.0.1:{port}/#/experiments/{parent.info.experiment_id}/runs" in shown
    assert "--host 127.0.0.1" in started[0]


def test_ctrl_c_caches_the_best_so_far_though_mlflow_is_down_and_logs_it_later(
    write_config, tmp_path, monkeypatch
):
    big = config_of({"trials": 500}, cores=list(range(1, 21)), **TWELVE)
    with socket.socket() as dead:  # ours, and not listening
        dead.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{dead.getsockname()[1]}")
        search = start(write_config(big), "--json")
        read_until(search, "trial 3/500")
        os.killpg(search.pid, signal.SIGINT)
        said = search.stderr.read()
        [result] = json.loads(search.communicate()[0])["results"]

    assert search.returncode == 130
    assert said.count("warning: cannot log to MLflow") == 1
    assert "Traceback" not in said
    assert 3 <= result["new_trials"] < 240
    assert autotune.best_config(Problem(**PROBLEM)).schedule == Schedule(**result["schedule"])

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'team.db'}")
    other = config_of(block_n=2048) | {"name": "other", "problems": [PROBLEM | {"m": 8}]}
    nothing_fits = CliRunner().invoke(app, ["search", str(write_config(other))])

    assert nothing_fits.exit_code == 1
    assert "no valid kernel" in nothing_fits.stdout
    _, parent, children = mlflow_runs(monkeypatch, tmp_path / "team.db")
    assert len(children) == result["new_trials"]
    assert parent.data.metrics["time_us"] == result["time_us"]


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
    for expected in ("2 combinations, 50.0% legal", "block_n=2048 never fits", "L0B", "MiB"):
        assert expected in run.output
    assert not home.exists()


@pytest.mark.parametrize("flag", ["--only=nothing", "--devices=a-b"])
def test_a_bad_flag_exits_with_2_before_any_work(write_config, home, flag):
    run = CliRunner().invoke(app, ["search", str(write_config(config_of())), flag])

    assert run.exit_code == 2
    assert flag.partition("=")[2] in run.output
    assert not home.exists()


def test_the_ui_has_nothing_to_show_before_a_search():
    run = CliRunner().invoke(app, ["ui"])

    assert run.exit_code == 2
    assert "holds no runs yet" in run.output
