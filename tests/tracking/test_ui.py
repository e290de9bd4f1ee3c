import json
import shutil
import socket
import subprocess
import sys
from urllib.request import ProxyHandler, Request, build_opener

from autotune.tuning.tracker import STORE, mlflow_environment
from tests.cli.running import run
from tests.report.studies import OWN, add_study
from tests.tracking.conftest import runs_of


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def start_ui(port):
    return subprocess.Popen(
        [sys.executable, "-m", "autotune", "ui", f"--port={port}"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def test_the_ui_serves_once_its_link_is_printed_and_takes_runs_over_http(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_HOME", str(tmp_path / "my hömé 100%?"))
    monkeypatch.chdir(tmp_path)
    add_study([({"tile": 1}, 9.0), ({"tile": 2}, 8.0)], **OWN)
    assert "Logged it to MLflow" in run("report").output
    port, said = free_port(), ""

    def ask(path, **body):
        data = json.dumps(body).encode() if body else None
        url, headers = f"http://127.0.0.1:{port}/{path}", {"Content-Type": "application/json"}
        with build_opener(ProxyHandler({})).open(Request(url, data, headers)) as answer:
            return answer.read()

    with start_ui(port) as ui:
        try:
            while "viewStateShareKey" not in said:
                said += next(ui.stdout)
            api = "ajax-api/2.0/mlflow"
            tags = json.loads(ask(f"{api}/experiments/get?experiment_id=1"))["experiment"]["tags"]
            [view] = [json.loads(t["value"]) for t in tags if t["key"].endswith("State.problems")]
            found = ask(f"{api}/runs/search", experiment_ids=["1"], filter=view["searchFilter"])
            ids = {
                run["info"]["run_name"]: run["info"]["run_id"] for run in json.loads(found)["runs"]
            }
            page = ask(f"get-artifact?path=report.html&run_uuid={ids['report']}")
            first_page = (tmp_path / "report.html").read_bytes()

            monkeypatch.setenv("AUTOTUNE_HOME", str(tmp_path / "another home"))
            monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
            monkeypatch.setenv("NO_PROXY", "127.0.0.1")
            add_study([({"tile": 3}, 7.0)], name="remote", source="its source", **OWN)
            assert "Logged it to MLflow" in run("report").output
            found = ask(f"{api}/runs/search", experiment_ids=["2"], filter="tags.kind = 'problem'")
            [remote] = json.loads(found)["runs"]
            source = ask(f"get-artifact?path=winner.py&run_uuid={remote['info']['run_id']}")
        finally:
            ui.terminate()
            ui.communicate()

    assert f"Uvicorn running on http://127.0.0.1:{port}" in said
    assert f"test: http://127.0.0.1:{port}/#/experiments/1/runs?" in said
    assert "viewStateShareKey=problems" in said
    assert "application startup" not in said.lower()
    assert ids.keys() == {
        "report",
        "64x256x512 int8->int32 row/row (measured)",
        "best: trial 2: tile=2",
    }
    assert (page, source) == (first_page, b"its source")
    assert not (tmp_path / "another home" / STORE).exists()
    socket.create_server(("127.0.0.1", port)).close()  # the server has ended too


def test_telemetry_is_off_unless_the_user_turns_it_on(monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    assert mlflow_environment()["MLFLOW_DISABLE_TELEMETRY"] == "true"
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    assert mlflow_environment()["MLFLOW_DISABLE_TELEMETRY"] == "false"


def test_a_damaged_store_is_one_line(home):
    home.mkdir()
    (home / STORE).write_text("not a database " * 100)
    with start_ui(free_port()) as ui:
        said = ui.communicate()[0]

    assert ui.returncode == 2
    assert "error: cannot open MLflow's store" in said
    assert "Traceback" not in said


def test_a_port_in_use_is_one_line(client):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = run("ui", f"--port={taken.getsockname()[1]}", status=2).output

    assert "choose another with --port" in said


def test_runs_on_a_server_need_no_ui(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")

    assert "open that address" in run("ui").output


def test_a_home_that_was_copied_keeps_its_artifacts_to_itself(client, home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add_study([({"tile": 1}, 9.0)], **OWN)
    run("report")
    before = {file: file.stat().st_mtime_ns for file in home.rglob("*") if file.is_file()}
    monkeypatch.setenv("AUTOTUNE_HOME", str(copy := shutil.copytree(home, tmp_path / "copy")))
    run("report")
    runs = runs_of(type(client)(f"sqlite:///{copy / STORE}"))
    assert runs and all(each.info.artifact_uri.startswith(copy.as_uri()) for each in runs)
    assert before == {file: file.stat().st_mtime_ns for file in home.rglob("*") if file.is_file()}
