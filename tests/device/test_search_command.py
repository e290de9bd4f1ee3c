"""`autotune search` as a user runs it, where CANN has put its own `tvm` on the Python path."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.tuning.conftest import ONE_SCHEDULE, recorded_trials

PROBLEM = {"m": 20, "n": 48, "k": 200, "dtype": "int8", "layout_b": "col"}
KERNELS = Path(__file__).with_name("own_kernels.py")


@pytest.fixture(autouse=True)
def quick_mlflow(tmp_path, monkeypatch):
    """A folder, since setting up MLflow's database takes seconds."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def search(tmp_path, **config):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"problems": [PROBLEM]} | config))
    return python("-m", "autotune", "search", tmp_path / "config.yaml", "--json", "--workers=1")


def test_a_card_gives_a_measured_winner_that_the_library_may_beat(
    with_card, tmp_path, home, monkeypatch
):
    assert "the tvm that CANN ships" in python("-c", "import tvm").stderr
    monkeypatch.setenv("STANDIN_LIBRARY_US", "0.5")

    done = search(tmp_path, search={"trials": 2})

    assert done.returncode == 0, done.stderr
    [result] = json.loads(done.stdout)["results"]
    assert (result["origin"], result["new_trials"]) == ("measured", 2)
    assert result["library_us"] < min(result["time_us"], result["baseline_us"])
    assert "vs library" in done.stderr
    assert "library is faster" in done.stderr
    [winner] = [json.loads(file.read_text()) for file in (home / "best").glob("*.json")]
    assert (winner["origin"], winner["library_us"]) == ("measured", result["library_us"])
    assert "8.5.0" in json.dumps(winner)


def test_a_variant_whose_estimate_is_hopeless_costs_no_compile(with_card, tmp_path, home):
    problem = {"m": 16, "n": 32, "k": 8192, "dtype": "int8", "layout_b": "col"}
    space = ONE_SCHEDULE | {"block_k": 32, "l1_k": 32, "l1_stages": [1, 4], "cores": 20}
    space |= {"split_k": [1, 20], "l0_stages": [1, 2, 3]}

    done = search(tmp_path, problems=[problem], space=space, search={"trials": 6})

    assert done.returncode == 0, done.stderr
    assert [trial.config["split_k"] for trial in recorded_trials()] == [20] * 6


def test_a_card_without_cann_is_an_error_and_no_reason_to_estimate(
    with_card, tmp_path, home, monkeypatch
):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "removed"))

    done = search(tmp_path)

    assert (done.returncode, done.stdout) == (2, "")
    assert "No CANN toolkit was found" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(home.glob("best/*"))


def test_a_users_kernel_is_tuned_on_the_card_without_tvm(with_card, tmp_path):
    space = {"block_k": [128], "rule_mask": [1, 15], "ignored_mask": [0, 3]}

    done = search(tmp_path, kernel=f"{KERNELS}:blocked", space=space)

    assert done.returncode == 0, done.stderr
    [result] = json.loads(done.stdout)["results"]
    assert (result["chip"], result["origin"]) == ("Ascend910B3", "measured")
    assert result["schedule"]["rule_mask"] == 1
    assert "To blame: bit 2 + bit 8" in done.stderr
    assert "ignored_mask never changed the compiled binary" in done.stderr
