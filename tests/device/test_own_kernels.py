import sys
from pathlib import Path

import pytest

from autotune.errors import MachineError
from autotune.runner.device.card import Card
from autotune.runner.device.function import FunctionKernel
from autotune.runner.job import UserKernel
from autotune.runner.pool import Pool
from autotune.space import Problem

KERNELS = Path(__file__).with_name("own_kernels.py")
PROBLEM = Problem(m=9, n=24, k=70, dtype="int8", layout_b="col")


@pytest.fixture(scope="module")
def pool():
    with Pool("torch", chip="910b3", l2="warm", timeout_s=3) as pool:
        yield pool


def trial(pool, function, problem=PROBLEM, file=KERNELS, **config):
    return pool.trial(problem, UserKernel(file, function, config)).result()


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("last row", "wrong", "24 of 216"),
        ("idle", "wrong", "216 of 216"),
        ("returns", "wrong", "has to write into c"),
        ("overruns", "wrong", "outside c"),
        ("spoils", "wrong", "changed its input a"),
        ("raises", "compile_error", "MemoryError: out of shared memory (own_kernels.py:"),
        ("segfault", "crash", "Segmentation fault"),
        ("stuck", "timeout", "timed out"),
    ],
)
def test_a_fault_costs_one_trial(pool, fault, status, reason):
    outcome = trial(pool, "planted", fault=fault)
    assert (outcome.status, outcome.time_us) == (status, None)
    assert reason in outcome.reason
    assert trial(pool, "planted", fault=None).time_us > 0


@pytest.mark.parametrize(
    "features",
    [
        {"dtype": "bf16", "layout_a": "col", "layout_c": "col", "bias": "fp32"},
        {"dtype": "fp16", "batch": 3, "lda": 80, "ldb": 32, "ldc": 40},
        {"dtype": "int8", "layout_b": "nz", "scale": "channel", "token_scale": True},
        {"dtype": "int8", "layout_b": "nz", "groups": 3, "bias": "int32"},
        {"dtype": "fp32", "groups": 1, "bias": "fp32"},
    ],
)
def test_operands_come_in_their_documented_shapes(pool, features):
    outcome = trial(pool, "anything", Problem(m=9, n=24, k=70, **features))
    assert outcome.ok, outcome.reason


def test_times_go_under_the_devices_own_name_whatever_chip_the_config_names(pool):
    assert (pool.target.chip, pool.target.origin) == ("cpu", "measured")


def test_all_of_a_call_is_timed(pool):
    assert trial(pool, "two_steps", pause_s=0.001).time_us > 1000


def test_what_the_function_returns_names_its_binary(pool):
    first, same, other = (
        trial(pool, "blocked", block_k=64, **knobs).binary_hash
        for knobs in ({}, {"ignored_mask": 1}, {"rule_mask": 1})
    )
    assert first == same != other
    assert trial(pool, "planted", fault=None).binary_hash is None


def test_the_library_is_timed_where_it_has_a_call(pool):
    def library_us(**features):
        return pool.compare(Problem(m=32, n=32, k=32, **features), [None]).result()[0].time_us

    assert library_us(dtype="fp32", bias="fp32") > 0
    assert library_us(dtype="int8") > 0
    assert library_us(accumulate="max") is None


def test_a_file_may_import_its_neighbours_and_have_any_name(pool, tmp_path):
    (tmp_path / "neighbour.py").write_text("def product(a, b): return a.int() @ b.int()")
    text = "import neighbour, torch\r\ndef f(a, b, c): c.copy_(neighbour.product(a, b))  # µ\r\n"
    (tmp_path / "torch.py").write_text(text, encoding="utf-8-sig")
    assert trial(pool, "f", file=tmp_path / "torch.py").ok


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def gemn(a, b, c, tile): ...", r"no function 'gemm'.*gemn"),
        ("def gemm(a, b, c, Tile): ...", r"cannot call gemm\(a, b, c, tile=...\)"),
        ("import a_missing_compiler", r"mine\.py cannot be imported.*a_missing_compiler"),
    ],
)
def test_mistakes_in_the_file_or_the_space_are_no_variants_fault(
    tmp_path, monkeypatch, text, message
):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "mine.py").write_text(text)
    with pytest.raises(MachineError, match=message):
        FunctionKernel(
            Card("cpu", 0), PROBLEM, UserKernel(tmp_path / "mine.py", "gemm", {"tile": 1})
        )
