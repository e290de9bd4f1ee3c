import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune import Problem, Schedule
from tests.runner.sources import PROBLEM, SCHEDULE, launching

rng = np.random.default_rng(0)


def int8(*shape):
    return rng.integers(-128, 128, shape, dtype=np.int8)


@pytest.mark.parametrize(
    "layouts",
    [
        {"layout_a": "col", "layout_b": "nz", "layout_c": "nz"},
        {"layout_b": "nz_col", "layout_c": "col", "lda": 100, "ldc": 77},
    ],
)
def test_emulate_takes_logical_arrays_of_any_m_and_stride(layouts):
    a, b = int8(7, 200)[:, 3:195:2], int8(48, 96).T
    c = autotune.emulate(replace(PROBLEM, **layouts), SCHEDULE, a, b)
    assert c.dtype == np.int32 and c.flags.c_contiguous
    assert np.array_equal(c, a.astype(np.int32) @ b)


def test_emulate_adds_to_a_batch_of_c_without_changing_it():
    a, b, c = int8(2, 40, 96), int8(2, 96, 48), np.full((2, 40, 48), 5)
    problem = replace(PROBLEM, batch=2, accumulate="add")
    assert np.array_equal(autotune.emulate(problem, SCHEDULE, a, b, c=c), a.astype(int) @ b + 5)
    assert (c == 5).all()


def test_emulate_applies_each_groups_bias_and_scales():
    fused = {"bias": "int32", "scale": "channel", "token_scale": True}
    problem = replace(PROBLEM, out_dtype="fp16", groups=3, **fused)
    a, b, bias = int8(40, 96), int8(3, 96, 48), rng.integers(-9999, 9999, (3, 48))
    scale, tokens = 2.0 ** rng.integers(-9, -5, (3, 48)), 2.0 ** rng.integers(-2, 2, 40)
    c = autotune.emulate(
        problem, SCHEDULE, a, b, bias=bias, scale=scale, token_scale=tokens, group_ends=[9, 9, 35]
    )
    expected = np.zeros((40, 48), np.float16)
    for group, rows in ((0, slice(0, 9)), (2, slice(9, 35))):
        sums = a[rows].astype(int) @ b[group] + bias[group]
        expected[rows] = sums * scale[group] * tokens[rows, None]
    assert np.array_equal(c, expected)


@pytest.mark.parametrize("scale", [2.0**-8, autotune.pack_scale(2.0**-8, "int8").view(np.int64)])
def test_emulate_takes_plain_or_packed_scales(scale):
    problem = replace(PROBLEM, out_dtype="int8", scale="tensor", scale_dtype="uint64")
    a, b = int8(40, 96), int8(96, 48)
    expected = np.rint((a.astype(int) @ b) / 256).clip(-128, 127)
    assert np.array_equal(autotune.emulate(problem, SCHEDULE, a, b, scale=scale), expected)


def test_a_sum_of_2_to_the_31_wraps():
    problem = Problem(m=2, n=32, k=131072, dtype="int8")
    a, b = np.full((2, problem.k), -128, np.int8), np.full((problem.k, 32), -128, np.int8)
    schedule = Schedule(block_m=16, block_n=32, block_k=256, l1_k=1024)
    assert (autotune.emulate(problem, schedule, a, b) == -(2**31)).all()


@pytest.mark.parametrize(
    ("features", "arrays", "message"),
    [
        ({}, {"b": int8(48, 96)}, r"b: expected the shape \(96, 48\), got \(48, 96\)"),
        ({}, {"a": int8(96)}, "a: expected the shape"),
        ({}, {"a": np.full((40, 96), 128)}, "do not fit in int8"),
        ({}, {"a": np.full((40, 96), 0.5)}, "do not fit in int8"),
        ({}, {"bias": np.zeros(48)}, "bias: it was given, but the problem has none"),
        ({"bias": "int32"}, {}, "bias: the problem needs it"),
        ({"groups": 2}, {"b": int8(2, 96, 48), "group_ends": [30, 10]}, "cumulative"),
        ({"groups": 2}, {"b": int8(2, 96, 48), "group_ends": [30, 41]}, "at most 40"),
    ],
)
def test_emulate_refuses_arrays_that_are_not_the_problems(features, arrays, message):
    arrays = {"a": int8(40, 96), "b": int8(96, 48)} | arrays
    with pytest.raises(ValueError, match=message):
        autotune.emulate(replace(PROBLEM, **features), SCHEDULE, **arrays)


@pytest.mark.parametrize("call", [autotune.validate, autotune.estimate])
def test_an_illegal_schedule_raises(call):
    with pytest.raises(ValueError, match="L0C"):
        call(PROBLEM, replace(SCHEDULE, block_m=256, block_n=256))


def test_validate_answers_for_any_source_from_any_thread():
    sources = [None, "", "\ud800", launching("*(volatile int*)0 = 1;"), launching(m="m - 1"), None]
    with ThreadPoolExecutor(2) as threads:
        results = list(
            threads.map(lambda text: autotune.validate(PROBLEM, SCHEDULE, text), sources)
        )
    assert [result.ok for result in results] == [True, False, False, False, False, True]
    assert [bool(result.reason) for result in results] == [False, True, True, True, True, False]


def test_validate_works_from_an_unguarded_script_and_keeps_tvm_out(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, autotune\n"
        "p = autotune.Problem(m=3, n=5, k=7)\n"
        "print(autotune.validate(p, autotune.Schedule.vendor_default(p)).ok, 'tvm' in sys.modules)"
    )
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("True False\n", "")


def test_estimate_allocates_no_operands():
    problem = Problem(m=128, n=8192, k=8192)
    schedule = Schedule.vendor_default(problem)
    tracemalloc.start()
    cold = autotune.estimate(problem, schedule)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < problem.tensor("b").nbytes / 10
    assert autotune.estimate(problem, schedule, l2="warm").time_us < cold.time_us
