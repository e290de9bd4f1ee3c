import json
import subprocess
import sys

import pytest

from autotune import best_config, generate
from autotune.cache import store
from autotune.config import load
from autotune.kernels import PythonFunction
from autotune.runtime.toolchain import user_toolchain
from tests.cache.winners import FLAGS, PROBLEM, schedule, winner
from tests.cli.running import run

TILE = ["--block_M", "0x20", "--block-n", "128", "--block-k", "64", "--l1-k", "256"]


def test_init_writes_a_config_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "autotune search autotune.yaml" in run("init").stdout
    assert load("autotune.yaml").problems
    (tmp_path / "autotune.yaml").write_text("mine")
    assert "exists already" in run("init", tmp_path, status=2).stderr
    assert (tmp_path / "autotune.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["best", "[/gone].yaml"], "error: [/gone].yaml: No such file or directory\n"),
        (["best", *FLAGS, "--chip", "[/b]"], "unknown chip '[/b]'"),
        (["best", "-M", "1"], "a problem also needs --n, --k"),
        (["emit"], "either a config or --m"),
        (["emit", "job.yaml", *FLAGS], "either a config or --m"),
        (["emit", *FLAGS, "--out-dtype", "fp16"], "Supported: "),
        (["emit", *FLAGS, "--block-m", "16"], "a schedule also needs --block-n, --block-k, --l1-k"),
        (["emit", *FLAGS, *TILE, "--l0-stages", "9"], "L0B needs"),
        (["export", "cutlass", *FLAGS], "did you mean 'catlass'"),
    ],
)
def test_bad_input_is_one_message_and_status_2(arguments, message):
    result = run(*arguments, status=2)
    assert message in result.stderr
    assert result.stdout == ""


def test_best(tmp_path):
    store(winner(toolchain="9.1.0", library_us=8.0))
    assert "10.0 us  measured; the library takes 8.0 us" in run("best", *FLAGS).stdout
    assert "48x128x64" in run("best").stdout
    answer = json.loads(run("best", *FLAGS, "--json").stdout)
    assert (answer["schedule"], answer["time_us"]) == (schedule().to_dict(), 10.0)

    missed = run("best", *FLAGS, "--chip", "910b4", "--strict", status=1)
    assert "chip (tuned for Ascend910B3, not Ascend910B4)" in missed.stderr

    (tmp_path / "job.yaml").write_text(json.dumps({"problems": PROBLEM.to_dict() | {"m": [16, 8]}}))
    results = json.loads(run("best", tmp_path / "job.yaml", "--json").stdout)["results"]
    assert [(r["origin"], r["time_us"]) for r in results] == [("measured", 10.0), ("nearest", None)]


def test_emit(home):
    untuned = run("emit", *FLAGS)
    assert untuned.stdout == generate(PROBLEM, best_config(PROBLEM).schedule)
    assert "analytic pick" in untuned.stderr
    assert run("emit", *FLAGS, "--strict", status=1).stdout == ""

    store(winner())
    assert run("emit", *FLAGS).output == "// validated\n"
    assert run("emit", *FLAGS, *TILE).stdout == generate(PROBLEM, schedule(32))

    path = home / "best" / winner().file_name
    path.write_text(path.read_text().replace("// validated", "// edited"))
    store(winner(chip="Ascend910B4"))  # any write makes this process read again
    assert run("emit", *FLAGS).stdout == generate(PROBLEM, schedule())


def test_export():
    store(winner())
    assert "'block_M': 48" in run("export", "TileLang", *FLAGS).stdout
    given = json.loads(run("export", "tcubetiling", *FLAGS, *TILE, "--json").stdout)
    assert given["fields"]["baseM"] == 32


def test_a_config_names_the_problem_and_the_chip(tmp_path):
    store(winner(chip="Ascend910B4"))
    job = tmp_path / "job.yaml"
    job.write_text(json.dumps({"chip": "910b4", "problems": PROBLEM.to_dict() | {"m": [16, 8]}}))
    suggested = run("emit", job, status=2).stderr.split()[-2:]
    assert run("emit", job, *suggested).output == "// validated\n"
    assert "'block_M': 48" in run("export", "tilelang", job, "--only", "m=16", "--strict").stdout
    run("export", "tilelang", job, "--only", "m=16", "--chip", "910b3", "--strict", status=1)


def test_a_users_kernel(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def gemm(a, b, c, **knobs): ...\n")
    asked = [*FLAGS, "--kernel", f"{file}:gemm"]
    assert "not tuned" in run("export", "triton", *asked, status=1).stderr

    own = PythonFunction(file, "gemm")
    kernel, generator = own.name, own.version
    key = {"kernel": kernel, "generator": generator, "toolchain": user_toolchain()}
    store(winner(chip="NVIDIA H100", config={"BM": 64, "num_warps": 8}, **key))
    assert "BM=64 num_warps=8  10.0 us  measured" in run("best", *asked).stdout
    assert run("export", "triton", *asked).output == "triton.Config({'BM': 64}, num_warps=8)\n"
    assert best_config(PROBLEM).origin == "untuned"


def test_a_bug_of_ours_keeps_its_traceback_and_has_an_exit_status_of_its_own():
    code = """
import sys
from autotune import cli
from autotune.model import ranking

ranking.shortlist = lambda *_: int("a bug")
sys.argv[1:] = ["best", "--m=1", "--n=1", "--k=1"]
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 70
    assert "Traceback" in done.stderr and "This is a bug in ascend-autotune" in done.stderr
