"""Against a real cluster of two nodes, each with a home and a stand-in card of its own."""

import io
import json
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from autotune.runner.job import UserKernel, WorkerError
from autotune.runner.pool import Pool
from autotune.tuning.record import read_record
from tests import standin
from tests.runner.ray_node import LOOPBACK_ENV, ray_node
from tests.runner.sources import PROBLEM, launching

pytest.importorskip("ray")

CONFIG = """
backend: emulator
problems: [{m: 256, n: 512, k: 512, dtype: int8}]
search: {trials: 14}
"""


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    for name, value in LOOPBACK_ENV.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def nodes():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cann, nodes = standin.install(folder / "cann"), []
        for chip in ("Ascend910B3", "Ascend910B4"):
            env = cann | {"STANDIN_CHIP": chip, "AUTOTUNE_HOME": str(folder / chip)}
            node = ray_node(folder, *nodes, resources={"NPU": 1}, env=env)
            nodes.append(stack.enter_context(node))
        yield nodes


def recorded_trials():
    with read_record() as record:
        return [trial for study in record.studies() for trial in record.trials(study)]


def test_cards_are_found_by_their_resource_and_chips_never_mix(nodes):
    with pytest.warns(UserWarning, match="Going on without device 1: it is Ascend910B"):
        pool = Pool.open(ray=nodes[0].address, l2="warm")
    with pool:
        assert (pool.target.backend, pool.target.toolchain, pool.slots) == ("npu", "8.5.0", 2)
        assert pool.trial(PROBLEM, launching()).result().time_us > 0
        assert pool.trial(PROBLEM, launching(m="m - 1")).result().status == "wrong"


def test_a_node_killed_in_mid_search_costs_no_trial(nodes, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(CONFIG)
    command = [sys.executable, "-m", "autotune", "search", config, "--json"]
    with subprocess.Popen(
        [*command, "--ray", nodes[0].address],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as search:
        while search.poll() is None and len(recorded_trials()) < 3:
            time.sleep(0.05)
        nodes[1].kill_all()
        out, err = search.communicate()
    assert search.returncode == 0, err
    assert "Going on without worker" in err
    assert json.loads(out)["results"][0]["new_trials"] == 14
    trials = recorded_trials()
    assert all(trial.outcome.ok for trial in trials)
    assert len({trial.digest for trial in trials}) == len(trials)


def test_a_users_kernel_travels_with_its_text(tmp_path, home):
    from autotune.runner.cluster import _Packer

    file, parcel = tmp_path / "mine.py", io.BytesIO()
    file.write_text("def gemm(a, b, c): ...")
    _Packer(parcel).dump([UserKernel(file, "gemm", {"BLOCK_M": 16})])
    file.unlink()
    [arrived] = pickle.loads(parcel.getvalue())
    assert arrived.file.is_relative_to(home) and arrived.file.name == "mine.py"
    assert (arrived.file.read_text(), arrived.config) == ("def gemm(a, b, c): ...", {"BLOCK_M": 16})


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(WorkerError, match="No Ray cluster answers"):
            Pool.open(ray=f"127.0.0.1:{reserved.getsockname()[1]}")
