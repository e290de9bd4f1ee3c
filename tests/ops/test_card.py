"""The op on NPU tensors. torch_npu changes torch for good, so that runs in other processes."""

import subprocess
import sys
from pathlib import Path

import pytest

from autotune import Problem
from tests import standin
from tests.ops.support import CANN, tuned


@pytest.fixture
def cann(tmp_path, monkeypatch):
    standin.activate(monkeypatch, standin.install(tmp_path / "cann", CANN))
    return tmp_path / "cann"


def test_everything_on_the_card(cann, tmp_path):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        Path(__file__).with_name("on_card.py"),
    ]
    done = subprocess.run([*command, "--basetemp", tmp_path / "t"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


RANK = """
import sys
sys.modules.update(dict.fromkeys(["ml_dtypes", "yaml", "tvm", "optuna", "mlflow"]))
import torch, torch_npu, autotune
from autotune.ops import loading

prove = loading.prove
loading.prove = lambda *arguments: (print("proving"), prove(*arguments))
print(len(autotune.prepare()), "ready")
"""


def test_ranks_compile_and_prove_each_kernel_once(cann):
    for n in (24, 48):
        tuned(Problem(m=16, n=n, k=40, layout_b="col"))
    command = [sys.executable, "-c", RANK]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    printed = "".join(rank.communicate()[0] for rank in ranks)
    assert (printed.count("2 ready"), printed.count("proving")) == (2, 2)
    assert len((cann / "compiled.log").read_text().splitlines()) == 2
