"""Applies the examples of docs/extending.md to a copy of the package, and uses what they add."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROBLEM = ["--m=70", "--n=48", "--k=600", "--dtype=int8", "--scale=channel", "--relu6"]
TILE = ["--block-m=64", "--block-n=32", "--block-k=64", "--l1-k=128"]


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "autotune", folder / "autotune")
    page = (ROOT / "docs/extending.md").read_text()
    for name, hunk in re.findall(r"^--- (\S+)\n((?:[-+ ](?!--).*\n|\+\n)+)", page, re.M):
        old, new = (
            "\n".join(line[1:] for line in hunk.splitlines() if line[0] != sign) for sign in "+-"
        )
        text = (folder / name).read_text()
        assert text.count(old) == 1, f"{name} has changed; update the example"
        (folder / name).write_text(text.replace(old, new))

    def run(*words, status=0):
        command = [sys.executable, "-m", "autotune", *map(str, words)]
        environment = os.environ | {"PYTHONPATH": str(folder)}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_a_kernel_with_all_three_is_right_and_wrong_without_the_step(extended, tmp_path):
    source = extended("emit", *PROBLEM, *TILE, "--ub-rows=8", "--rule-mask=reverse_k")
    assert "CHUNK_ROWS = 8;" in source and "shaped it: reverse_k." in source
    (kernel := tmp_path / "kernel.cpp").write_text(source)
    extended("check", kernel, *PROBLEM)
    assert "elements differ" in extended("check", kernel, *PROBLEM[:-1], "--relu", status=1)


def test_the_config_the_schema_legality_and_exports_follow(extended, tmp_path):
    (config := tmp_path / "job.yaml").write_text("problems: {m: 64, n: 64, k: 256, relu6: yes}")
    [preview] = json.loads(extended("search", config, "--dry-run", "--json"))["problems"]
    assert preview["space"]["ub_rows"] == [32, 64, 128]
    assert preview["space"]["rule_mask"][-1] == 2047
    assert "Rows finished at once" in extended("schema")
    assert "outside 1..128" in extended("emit", *PROBLEM, *TILE, "--ub-rows=129", status=2)
    assert "ub_rows=8 (becomes 128)" in extended("export", "triton", *PROBLEM, *TILE, "--ub-rows=8")
