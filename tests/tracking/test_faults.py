"""MLflow's process, when things go wrong around it."""

import socket
import time

import pytest

import autotune
from autotune.config import load
from autotune.runner.pool import Pool
from autotune.tuning.coordinator import Coordinator
from autotune.tuning.display import Display
from autotune.tuning.tracker import STORE, Tracker
from tests.cli.running import run
from tests.report.studies import OWN, add_study, open_record, schedule
from tests.tracking.conftest import runs_of


def wait_for_runs(client):
    deadline = time.monotonic() + 240
    while not runs_of(client):
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_a_store_made_unwritable_mid_search_costs_one_warning(client, home, tmp_path):
    class Breaking(Tracker):
        updates = 0

        def update(self, study, running=False):
            self.updates += 1
            if self.updates == 3:  # permissions would not stop root
                wait_for_runs(client)
                (home / STORE).rename(home / "moved.db")
                (home / STORE).mkdir()
            super().update(study, running)

    file = tmp_path / "test.yaml"
    file.write_text("problems: [{m: 16, n: 64, k: 64, dtype: int8}]\nsearch: {trials: 4}")
    config = load(file)
    with (
        pytest.warns(UserWarning, match="cannot log to MLflow .* No result is lost") as warnings,
        open_record() as record,
        Breaking() as tracker,
        Pool("emulator", workers=1) as pool,
    ):
        [result] = Coordinator(config, pool, record, tracker, Display(1)).run(config.problems)
        unlogged = record.studies(unlogged=True)

    assert len([each for each in warnings if "MLflow" in str(each.message)]) == 1
    assert result.new_trials == 4
    assert autotune.best_config(result.problem).schedule == result.schedule
    assert [study.problem for study in unlogged] == [result.problem]


def test_a_killed_run_is_ended_though_the_config_has_a_new_name(client, home):
    from autotune.tuning.runs import Runs

    killed = add_study([(schedule(), 9.0)], ended=False)
    Runs(client, home.as_uri()).copy(killed, running=True)
    renamed = add_study([(schedule(64), 8.0)], name="renamed")
    with Tracker() as tracker:
        tracker.update(killed)
        tracker.update(renamed)
        assert tracker.finish()

    for name in ("test", "renamed"):
        assert [run.info.status for run in runs_of(client, name=name)] == ["FINISHED"] * 3


def test_a_server_that_never_answers_costs_one_warning_and_not_the_page(tmp_path, monkeypatch):
    add_study([({}, 1.0)], **OWN)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.warns(UserWarning) as warnings:
        port = silent.getsockname()[1]
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{port}")
        said = run("report", "-o", tmp_path / "page.html").output

    [warning] = [str(each.message) for each in warnings if "MLflow" in str(each.message)]
    assert f"http://127.0.0.1:{port}" in warning
    assert "timed out" in warning
    assert "secret" not in warning
    assert "Logged" not in said
    assert (tmp_path / "page.html").read_text(encoding="utf-8").endswith("</html>")
