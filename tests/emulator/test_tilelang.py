"""TileLang-Ascend's templates, from its wheel. An experiment runs its compiler."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.cli.running import run
from tests.wheels import tilelang_folder

pytestmark = pytest.mark.skipif(not shutil.which("clang++"), reason="its templates need clang++")

KERNEL = Path(__file__).with_name("tilelang_gemm.cpp")
EXAMPLE = Path(__file__).parents[2] / "examples" / "tilelang_gemm.yaml"


@pytest.mark.parametrize(
    ("depth", "init", "verdict", "reason"),
    [
        (128, "k == 0 && j == 0", "ok", "every element of 16x512x1024"),
        (128, "k == 0", "wrong", "of 8192 elements differ"),
        (256, "k == 0 && j == 0", "wrong", "of L0B, out of bounds"),
    ],
)
def test_its_faults_are_found(depth, init, verdict, reason):
    folders = yaml.safe_load(EXAMPLE.read_text())["include"]
    flags = [f"-I{folder.replace('$TL_ROOT', str(tilelang_folder()))}" for folder in folders[:2]]
    flags += ["--m=16", "--n=512", "--k=1024", f"-DK_L1={depth}", f"-DINIT={init}"]
    printed = run("check", KERNEL, *flags, status=int(verdict != "ok")).stdout
    assert f"tilelang_gemm.cpp: {verdict}" in printed
    assert reason in printed
