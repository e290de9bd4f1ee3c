"""Winners for tests, and a CANN install that only has a version."""

import os
import subprocess
import sys
from pathlib import Path

from autotune import Problem, Schedule
from autotune.cache import Result
from autotune.cache.files import memo

ROOT = Path(__file__).parents[2]
PROBLEM = Problem(m=16, n=512, k=1024, dtype="int8", layout_b="col")
FLAGS = ["--m", "16", "--n", "512", "--k", "1024", "--dtype", "int8", "--layout-b", "col"]


def schedule(block_m=48):
    return Schedule(block_m=block_m, block_n=128, block_k=64, l1_k=256)


def winner(time_us=10.0, block_m=48, problem=PROBLEM, **others):
    measured = others.get("toolchain", "emulator") != "emulator"
    values = {
        "chip": "Ascend910B3",
        "config": schedule(block_m).to_dict(),
        "origin": "measured" if measured else "estimated",
        "source": "// validated\n",
    }
    return Result(problem=problem, time_us=time_us, **values | others)


def install_cann(monkeypatch, folder, version):
    info = folder / f"{os.uname().machine}-linux" / "ascend_toolkit_install.info"
    info.parent.mkdir(parents=True, exist_ok=True)
    info.write_text(f"version={version}\n")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(folder))
    memo.forget()


def bare_python(code, **environment):
    """A process without site-packages, as after `pip install --no-deps`."""
    return subprocess.Popen(
        [sys.executable, "-S", "-c", f"from tests.cache.winners import *\n{code}"],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
    )
