"""`@autotune.operand`, and Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import autotune
from autotune.cache import winners_for
from autotune.errors import MachineError, UserError
from autotune.runner.job import UserKernel
from autotune.runner.pool import Pool
from autotune.space import Problem
from tests.wheels import triton_ascend_folder

EXAMPLE = Path(__file__).parents[2] / "examples" / "triton_packed.py"
PROBLEM = Problem(m=9, n=24, k=70, dtype="int8")
NIBBLES = """
import time, torch, autotune

def pack(b, *, shift):
    time.sleep(0.05)
    b &= 15
    return b[::2] << shift | b[1::2] << 4 - shift, torch.full((1,), torch.nan)

@autotune.operand("b", prepare=pack, bounds=BOUNDS)
@autotune.operand("bias", prepare=torch.neg)
def gemm(a, b, c, *, shift, spoil=False, bias=0):
    packed, _ = b
    even, odd = packed << 4 - shift >> 4, packed << shift >> 4
    c[:] = a[:, ::2].int() @ even.int() + a[:, 1::2].int() @ odd.int() - bias
    if spoil:
        packed[-1, -1] += 1
"""


@pytest.fixture(scope="module")
def pool():
    with Pool("torch", l2="warm") as pool:
        yield pool


@pytest.fixture
def nibbles(tmp_path):
    def kernel(bounds=(-8, 7), more="", shift=0, **config):
        (tmp_path / "mine.py").write_text(NIBBLES.replace("BOUNDS", repr(bounds)) + more)
        return UserKernel(tmp_path / "mine.py", "gemm", config | {"shift": shift})

    return kernel


def test_packing_follows_the_knobs_and_is_not_timed(pool, nibbles):
    problem = Problem(m=32, n=32, k=64, dtype="int8")  # which the library takes too
    *ours, library = pool.compare(problem, [nibbles(shift=0), nibbles(shift=4), None]).result()
    assert [outcome.reason for outcome in (*ours, library)] == [""] * 3
    assert all(outcome.time_us < 50_000 for outcome in ours)


def test_the_bounds_hold_in_a_winners_checks_and_any_input_may_be_prepared(pool, nibbles):
    problem = Problem(m=9, n=24, k=70, dtype="int8", bias="int32")
    outcome = pool.certify(problem, nibbles(), {"block_m": 1, "block_n": 1}).result()
    assert outcome.ok, outcome.reason


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"bounds": None}, "216 of 216 elements differ"),
        ({"bounds": (-8, 8)}, "elements differ"),
        ({"spoil": True}, "changed its prepared input b"),
    ],
)
def test_a_wrong_kernel_is_still_caught(pool, nibbles, changes, reason):
    outcome = pool.trial(PROBLEM, nibbles(**changes)).result()
    assert outcome.status == "wrong"
    assert reason in outcome.reason


def test_floats_take_bounds_on_one_side_only(pool, nibbles):
    kernel = nibbles(more="autotune.operand('a', bounds=(0, 3))(gemm)")
    assert pool.trial(PROBLEM, kernel).result().ok
    with pytest.raises(MachineError, match="with fp16, only one of a and b"):
        pool.trial(Problem(m=9, n=24, k=70, dtype="fp16"), kernel).result()


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("B", {}, "did you mean 'b'"),
        ("c", {"prepare": abs}, "no input"),
        ("b", {"prepare": "pack"}, "must be a function"),
        ("bias", {"bounds": (0, 1)}, "only a and b"),
        *(
            ("b", {"bounds": bounds}, "two whole numbers")
            for bounds in (range(2), (1, -2), (0, 0), (0, 255), (0, 0.5), 3, ("0", "1"))
        ),
    ],
)
def test_a_bad_declaration_is_explained(name, keywords, message):
    with pytest.raises(UserError, match=message):
        autotune.operand(name, **keywords)


def test_a_file_that_turns_the_interpreter_on_is_never_timed(nibbles):
    kernel = nibbles(more="import os; os.environ['TRITON_INTERPRET'] = '1'")
    with Pool("torch") as pool, pytest.raises(MachineError, match="Set it in the shell"):
        pool.trial(PROBLEM, kernel).result()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="triton-ascend 3.2.0 has no wheel for it")
def test_the_example_is_checked_but_not_timed_in_the_interpreter(tmp_path):
    # Bit 2 of the mask plays a rule that loses a pointer's offset in the outer loop.
    (tmp_path / "mine.py").write_text(
        EXAMPLE.read_text()
        .replace("block_k: tl.constexpr,", "block_k: tl.constexpr, rule_mask: tl.constexpr,")
        .replace("a += quarter * a_col", "a += quarter * a_col * (rule_mask & 2 == 0)")
    )
    space = {"block_m": 16, "block_n": 32, "block_k": 32, "rule_mask": [1, 3]}
    problem = {"m": 2, "n": 40, "k": 203, "dtype": "int8", "layout_b": "col"}
    config = {"kernel": "mine.py:gemm", "problems": problem, "space": space}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    path = os.pathsep.join([str(triton_ascend_folder()), *sys.path])
    env = os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": path}

    def command(*words):
        line = [sys.executable, "-m", "autotune", *words]
        done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    done = command("search", "c.yaml", "--json")
    [result] = json.loads(done.stdout)["results"]
    assert result["schedule"]["rule_mask"] == 1
    assert (result["origin"], result["time_us"], result["library_us"]) == ("untimed", None, None)
    assert "rule_mask=1: right" in done.stderr
    assert "wrong. To blame: bit 2 (rule_mask=2). 80 of 80 elements differ" in done.stderr
    assert " us" not in done.stderr
    assert not winners_for(Problem(**problem), "cpu", "mine.py:gemm")
    command("report", "-o", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Nothing was timed" in page
    assert "were measured" not in page
