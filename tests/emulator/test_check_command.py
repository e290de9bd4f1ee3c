import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from autotune.cli import app

SOURCE = Path(__file__).with_name("small_gemm.cpp").read_text()
FLAGS = ["--m", "33", "--n", "40", "--k", "70", "--layout-b", "col", "-DN=40", "-D", "K=70"]


@pytest.fixture
def check(tmp_path):
    def run(source, *flags):
        file = tmp_path / "my kernel.cpp"
        file.write_text(source, encoding="utf-8-sig", newline="\r\n")
        return CliRunner().invoke(app, ["check", str(file), *FLAGS, *map(str, flags)])

    return run


def test_right_kernel_gets_an_estimate(check, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/gemm.h").write_text(SOURCE)  # with its <<<...>>>
    (tmp_path / "beside.h").write_text("#include <gemm.h>")
    result = check('#include "beside.h"', "-I", tmp_path / "lib", "--certify")
    assert result.exit_code == 0, result.output
    assert "Estimated time on Ascend910B3" in result.output


def test_dropped_flag_is_reported_at_its_line(check):
    source = SOURCE.replace("SetFlag<HardEvent::M_FIX>(0);", "")
    result = check(source.replace("WaitFlag<HardEvent::M_FIX>(0);", ""), "--json")
    line = SOURCE[: SOURCE.index("Fixpipe(gm_c")].count("\n") + 1
    found = json.loads(result.stdout)
    assert (result.exit_code, found["status"], found["time_us"]) == (1, "wrong", None)
    assert f"my kernel.cpp:{line}: Fixpipe: reads bytes [0, 3072) of L0C" in found["reason"]


def test_keep_going_lists_each_hazard_and_still_compares_and_estimates(check):
    source = re.sub(r"\w+Flag<HardEvent::(M_FIX|MTE2_MTE1)>\(0\);", "", SOURCE)
    result = check(source, "--keep-going")
    assert result.exit_code == 1
    assert re.findall(r"hazard: .*cpp:\d+: (\w+)", result.output) == ["LoadData"] * 2 + ["Fixpipe"]
    assert "is right" in result.output
    assert "Estimated time" in result.output

    found = json.loads(check(source.replace("k == 0", "true"), "--keep-going", "--json").stdout)
    assert (found["status"], found["values_are_right"], len(found["hazards"])) == (
        "wrong",
        False,
        3,
    )
    assert found["time_us"] > 0


def test_certify_finds_a_kernel_that_falls_into_gemv_at_another_m(check):
    source = SOURCE.replace("{kTile, kPaddedN, depth", "{m == 1 ? 1 : kTile, kPaddedN, depth")
    result = check(source, "--certify")
    assert result.exit_code == 1
    assert "at M = 1" in result.output


def test_crash_is_a_verdict(check):
    result = check(SOURCE.replace("return 0;", "return *(volatile int*)8;"))
    assert result.exit_code == 1
    assert "crash" in result.output


def test_cxx_is_honoured(check, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    result = check(SOURCE)
    assert result.exit_code == 2
    assert "no-such-compiler" in result.output


@pytest.mark.parametrize(
    ("flags", "message"), [(["-I", "absent"], "not a folder"), (["-D", "=3"], "NAME=VALUE")]
)
def test_bad_flags_exit_with_2(check, flags, message):
    result = check(SOURCE, *flags)
    assert result.exit_code == 2
    assert message in result.output
