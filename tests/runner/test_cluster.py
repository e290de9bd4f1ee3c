"""Against a real cluster of two nodes, each with a home and a stand-in card of its own."""

import io
import json
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from autotune.errors import MachineError
from autotune.runner.job import UserKernel
from autotune.runner.pool import Pool
from autotune.tuning.record import read_record
from tests import standin
from tests.runner.ray_node import LOOPBACK_ENV, ray_node

pytest.importorskip("ray")

CONFIG = """
backend: {backend}
l2: warm
problems: [{{m: {size}, n: {size}, k: {size}, dtype: int8}}]
search: {{trials: {trials}}}
"""


@pytest.fixture(scope="module")
def nodes():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cann, nodes = standin.install(folder / "cann"), []
        for chip in ("Ascend910B3", "Ascend910B4"):
            env = cann | {"STANDIN_CHIP": chip, "AUTOTUNE_HOME": str(folder / chip)}
            env["RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES"] = "1"  # as for vllm-ascend
            node = ray_node(folder, *nodes, resources={"NPU": 1}, env=env)
            nodes.append(stack.enter_context(node))
        nodes[0].cann = folder / "cann"
        yield nodes


def recorded_trials():
    with read_record() as record:
        return [trial for study in record.studies() for trial in record.trials(study)]


def start_search(folder, head, backend, trials, size=96):
    config = folder / "config.yaml"
    config.write_text(CONFIG.format(backend=backend, trials=trials, size=size))
    return subprocess.Popen(
        [sys.executable, "-m", "autotune", "search", config, "--json", "--ray", head.address],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | LOOPBACK_ENV | {"MLFLOW_TRACKING_URI": str(folder / "mlruns")},
        text=True,
    )


def test_cards_are_found_by_their_resource_and_chips_never_mix(nodes, tmp_path):
    with start_search(tmp_path, nodes[0], "auto", trials=1) as search:
        out, err = search.communicate()
    assert search.returncode == 0, err
    [result] = json.loads(out)["results"]
    [other] = {"Ascend910B3", "Ascend910B4"} - {result["chip"]}
    assert f"Going on without device 1: it is {other}" in err
    assert result["origin"] == "measured" and result["library_us"] > 0
    assert set((nodes[0].cann / "visible.log").read_text().split()) == {"0"}


def test_a_node_killed_in_mid_search_costs_no_trial(nodes, tmp_path):
    # Trials must be slower than their proposal, or one worker could do them all.
    with start_search(tmp_path, nodes[0], "emulator", trials=16, size=2560) as search:
        while search.poll() is None and len(recorded_trials()) < 3:
            time.sleep(0.05)
        nodes[1].kill_all()
        out, err = search.communicate()
    assert search.returncode == 0, err
    assert "Going on without worker" in err
    assert json.loads(out)["results"][0]["new_trials"] == 16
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
        with pytest.raises(MachineError, match="No Ray cluster answers"):
            Pool(ray=f"127.0.0.1:{reserved.getsockname()[1]}")
