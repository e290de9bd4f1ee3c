import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from autotune.errors import Failure
from autotune.runner import case, spread
from autotune.runner.inputs import Draw, draw_operands, group_ends
from autotune.runner.job import case_bytes
from autotune.runner.operand import GUARD_BYTES
from autotune.runner.reference import answers
from autotune.runner.validation import trial_checks, winner_checks
from autotune.space import Problem
from tests.runner.numpy_kernel import NumpyKernel, through_bf16

W8A8 = {"dtype": "int8", "scale": "channel", "token_scale": True}


@st.composite
def problems(draw):
    def pick(*choices):
        return draw(st.sampled_from(choices))

    keys = {name: draw(st.integers(1, 70)) for name in "mn"} | {"k": pick(1, 7, 33, 200, 1100)}
    keys["dtype"] = pick("int8", "int8", "fp16", "bf16", "fp32")
    if keys["dtype"] != "int8":
        keys |= {
            "out_dtype": pick(keys["dtype"], "fp32"),
            "bias": pick(None, keys["dtype"], "fp32"),
        }
    elif pick(True, True, False):
        keys |= {"scale": pick("tensor", "channel"), "scale_dtype": pick("fp32", "bf16", "uint64")}
        keys |= {"out_dtype": pick("fp16", "bf16", "int8"), "token_scale": pick(False, True)}
        keys["bias"] = pick(None, "int32", "fp32", "bf16")
    else:
        keys["bias"] = pick(None, "int32")
    keys["layout_a"] = pick("row", "col")
    keys["layout_b"] = pick("row", "col", "nz", "nz_col")
    keys["layout_c"] = pick("row", "col", "nz")
    keys |= {f"ld{x}": pick(None, 1111) for x in "abc" if "nz" not in keys[f"layout_{x}"]}
    keys |= pick({}, {"batch": 3}, {"groups": 5}, {"triangle": "upper"}, {"triangle": "lower"})
    keys |= {"relu": pick(False, True), "accumulate": pick(None, None, "add", "max", "min")}
    try:
        return Problem(**keys)
    except ValueError:
        assume(False)


def validate_kernel(problem, kernel):
    for check in trial_checks(problem):
        check.run(kernel, 60)


def reason(problem, checks=None, **fault):
    with pytest.raises(Failure) as caught:
        for check in checks or trial_checks(problem):
            check.run(NumpyKernel(problem, **fault), 60)
    assert caught.value.status == "wrong"
    return str(caught.value)


def wrong_cells(text):
    return int(re.match(r"\d+", text)[0])


@given(problems())
@settings(max_examples=100)
def test_a_right_kernel_passes_every_check(problem):
    knobs = {"block_m": 16, "block_n": 16}
    for check in trial_checks(problem) + winner_checks(problem, knobs, cores=2):
        check.run(NumpyKernel(problem), 60)


@given(problems())
@settings(max_examples=50)
def test_a_kernel_that_misses_the_last_k_step_fails(problem):
    assume(problem.m * problem.n > 8)

    def spoil(values):
        values["a"][:, :, -32:] = 0

    assert "elements differ" in reason(problem, spoil=spoil)


@pytest.mark.parametrize("dtype", ["int8", "fp16", "bf16", "fp32"])
@pytest.mark.parametrize("k", [3, 4097, 131072])
@pytest.mark.parametrize("factor", [0, 2])
def test_one_missing_or_doubled_term_shows_in_every_cell(dtype, k, factor):
    def product(a, b):
        return a @ b + (factor - 1) * np.outer(a[:, k // 2], b[k // 2])

    assert wrong_cells(reason(Problem(m=4, n=8, k=k, dtype=dtype), product=product)) == 32


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
def test_no_order_of_summation_rounds(dtype):
    problem = Problem(m=4, n=4, k=70_000, dtype=dtype)
    order = np.random.default_rng(0).permutation(problem.k)

    def one_by_one(a, b):
        terms = a[:, order, None] * b[order]
        return np.cumsum(np.sort(terms, axis=1), axis=1, dtype=np.float32)[:, -1]

    validate_kernel(problem, NumpyKernel(problem, product=one_by_one))


@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize("axis", [1, 2])
def test_misplaced_terms_show_in_bf16_at_large_k(name, axis):
    def spoil(values):
        values[name] = np.roll(values[name], 1, axis)

    assert wrong_cells(reason(Problem(m=8, n=8, k=32768, dtype="bf16"), spoil=spoil)) > 55


@pytest.mark.parametrize("hiding", [{"relu": True}, {"accumulate": "max"}, {"accumulate": "min"}])
@pytest.mark.parametrize("cell", range(8))
def test_clamping_hides_no_cell(hiding, cell):
    def product(a, b):
        result = a @ b
        result[cell, cell] -= a[cell, 0] * b[0, cell]
        return result

    problem = Problem(m=8, n=8, k=64, dtype="int8", **hiding)
    assert f"C[{cell}, {cell}]" in reason(problem, product=product)


@pytest.mark.parametrize("out_dtype", ["fp16", "bf16", "int8"])
def test_the_bound_for_scales_is_tight(out_dtype):
    problem = Problem(m=32, n=32, k=18432, out_dtype=out_dtype, bias="fp32", **W8A8)

    def skip_a_step(values):
        values["a"][:, :, 64:96] = 0

    assert wrong_cells(reason(problem, spoil=skip_a_step)) > 600
    for name in ("scale", "token_scale", "bias"):
        shift = lambda values, name=name: values.update({name: np.roll(values[name], 1)})  # noqa: E731
        assert wrong_cells(reason(problem, spoil=shift)) > 800
    coarse = lambda values: values.update(scale=through_bf16(values["scale"]))  # noqa: E731
    assert "elements differ" in reason(problem, spoil=coarse)


def test_a_reason_says_how_many_where_and_by_how_much():
    def product(a, b):
        result = a @ b
        result[3:5, 10:13] += 7
        return result

    text = reason(Problem(m=9, n=20, k=5, dtype="int8"), product=product)
    assert text.startswith("6 of 180 elements differ, in rows 3..4 and columns 10..12; C[3, 10] is")
    assert text.endswith("the largest difference is 7")


@pytest.mark.parametrize("dtype", ["int8", "bf16"])
def test_the_output_of_an_earlier_kernel_does_not_pass_for_the_next(dtype):
    problem = Problem(m=9, n=20, k=5, dtype=dtype)
    validate_kernel(problem, NumpyKernel(problem))
    idle = NumpyKernel(problem)
    idle.run = lambda m, operands: None
    with pytest.raises(Failure, match="180 of them were never written"):
        validate_kernel(problem, idle)


@pytest.mark.parametrize(
    ("name", "byte", "expected"),
    [
        ("c", -1, "outside c, which has 104 bytes: bytes -1..-1"),
        ("c", 104, "outside c, which has 104 bytes: bytes 104..104"),
        ("c", 45, "gap that ldc leaves after row 1"),
        ("a", 3, "changed its input a"),
        ("b", -9, "outside b"),
        ("workspace", 64, "outside workspace"),
    ],
)
def test_a_stray_write_fails_and_does_not_spoil_the_next_trial(name, byte, expected):
    problem = Problem(m=5, n=4, k=8, dtype="fp16", ldc=12)

    def after(operands, _):
        operands[name].memory[GUARD_BYTES + byte] ^= 1

    assert expected in reason(problem, after=after, workspace=64)
    validate_kernel(problem, NumpyKernel(problem))


def test_the_far_side_of_a_triangle_is_right_or_untouched():
    problem = Problem(m=9, n=9, k=9, dtype="fp32", triangle="upper")
    validate_kernel(problem, NumpyKernel(replace(problem, triangle=None)))

    def after(operands, at):
        operands["c"].data.view(np.float32)[at[0, 5, 2]] = 0.5

    assert "C[5, 2] is 0.5" in reason(problem, after=after)
    with pytest.raises(Failure, match="36 of them were never written"):
        validate_kernel(problem, NumpyKernel(replace(problem, triangle="lower")))


def test_the_sum_of_131072_minimal_products_wraps():
    problem = Problem(m=1, n=1, k=131072, dtype="int8")
    operands, _ = draw_operands(problem, Draw())
    operands["a"].data[:] = operands["b"].data[:] = 0x80
    assert answers(problem, operands, {"c": np.zeros((1, 1, 1), np.int32)})["c"].low.item() == -(
        2**31
    )


def test_int8_inputs_span_their_range():
    operands, _ = draw_operands(Problem(m=64, n=64, k=64, dtype="int8"), Draw())
    assert set(operands["a"].read().ravel()) == set(range(-128, 128)) - {0}


@pytest.mark.parametrize(
    ("dtype", "product", "label"),
    [
        ("fp32", lambda a, b: a.astype(np.float16).astype(np.float32) @ b, "sparse real"),
        ("fp16", lambda a, b: through_bf16(a) @ b, "random real"),
        ("fp16", lambda a, b: np.cumsum(a[..., None] * b, 1, np.float16)[:, -1], "random real"),
        ("int8", lambda a, b: (a.astype(np.float32) @ b.astype(np.float32)).astype(int), "large"),
    ],
)
def test_a_winner_that_loses_precision_fails(dtype, product, label):
    problem = Problem(m=16, n=16, k=2048, dtype=dtype)
    validate_kernel(problem, NumpyKernel(problem, product=product))
    assert label in reason(problem, winner_checks(problem, {}, 1)[-1:], product=product)


def test_reduced_precision_is_named_and_may_be_accepted():
    def cut(bits):
        short = lambda x: (x.view(np.uint32) >> 23 - bits << 23 - bits).view(np.float32)  # noqa: E731
        return lambda a, b: short(a) @ short(b)

    problem = Problem(m=24, n=40, k=700, dtype="fp32")
    assert "precision: tf32" in reason(problem, winner_checks(problem, {}, 1), product=cut(10))
    assert "tf32" not in reason(problem, winner_checks(problem, {}, 1), product=cut(7))
    accepting = replace(problem, precision="TF32")
    for check in trial_checks(accepting) + (checks := winner_checks(accepting, {}, 1)):
        check.run(NumpyKernel(accepting, product=cut(10)), 60)
    assert "real inputs" in reason(accepting, checks, product=cut(7))


@pytest.fixture
def spreading(monkeypatch):
    """Small problems get their inputs as large ones do."""
    monkeypatch.setattr(case, "is_spread", lambda problem: True)
    monkeypatch.setattr(case, "_cache", {})
    for name in ("DISTINCT_ROWS", "DISTINCT_COLUMNS", "_ROWS_OF_A_GROUP"):
        monkeypatch.setattr(spread, name, 8)


@given(problems())
@settings(max_examples=50)
def test_repeated_rows_and_columns_have_the_right_answer(spreading, problem):
    for check in trial_checks(problem) + winner_checks(problem, {"block_m": 16}, cores=1):
        check.run(NumpyKernel(problem), 60)


def test_they_still_tell_one_column_from_the_next(spreading):
    def spoil(values):
        values["b"] = np.roll(values["b"], 16, -1)

    problem = Problem(m=40, n=96, k=64, dtype="int8")
    assert wrong_cells(reason(problem, spoil=spoil)) > 0.7 * 40 * 96


def test_the_two_draws_of_a_large_relu_problem_are_kept(monkeypatch):
    monkeypatch.setattr(case, "CACHED_BYTES", 1000)
    problem = Problem(m=9, n=40, k=64, relu=True)
    validate_kernel(problem, NumpyKernel(problem))
    monkeypatch.setattr(case, "answers", None)
    validate_kernel(problem, NumpyKernel(problem))
    assert [key[0] for key in case._cache] == [problem] * 2


def test_a_winner_is_checked_at_other_m():
    problem = Problem(m=64, n=512, k=64, dtype="int8")
    checks = winner_checks(problem, {"BLOCK_SIZE_M": 32, "block_N": 128, "step_n": 2}, cores=20)
    assert [check.problem.m for check in checks] == [1, 31, 33, 30 * 32 + 7, 64]
    bounded = replace(problem, layout_a="col", lda=80)
    assert max(check.problem.m for check in winner_checks(bounded, {}, cores=20)) == 80
    deep = Problem(m=16, n=16, k=2**20, dtype="fp16")
    assert all(case_bytes(check.problem) <= 2**30 for check in winner_checks(deep, {}, cores=20))


def test_a_winner_that_assumes_even_groups_fails():
    problem = Problem(m=48, n=16, k=16, dtype="int8", groups=6)
    sizes = np.diff(group_ends(problem, uneven=True), prepend=0)
    assert sizes.min() == 0 and sizes.sum() < problem.m

    def spoil(values):
        values["group_ends"] = np.array(group_ends(problem))

    validate_kernel(problem, NumpyKernel(problem, spoil))
    assert "uneven groups" in reason(problem, winner_checks(problem, {}, 1)[-1:], spoil=spoil)


def test_cases_are_reused_and_their_cache_is_bounded(monkeypatch):
    def borrow(m):
        with case.borrowed_case(Problem(m=m, n=64, k=64), Draw()) as borrowed:
            return borrowed

    first = borrow(1)
    assert borrow(2) is not first and borrow(1) is first
    for n in (16, 32):
        problem = Problem(m=4, n=n, k=8, dtype="fp32")
        for check in winner_checks(problem, {"block_m": 16}, cores=1):
            check.run(NumpyKernel(problem), 60)
    assert borrow(1) is first
    for m in range(2, 30):
        borrow(m)
    assert borrow(1) is not first
    monkeypatch.setattr(case, "CACHED_BYTES", 100_000)
    large = borrow(200)
    assert borrow(200) is large and len(case._cache) == 1
