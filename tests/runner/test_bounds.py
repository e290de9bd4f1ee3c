"""Validation of a kernel that bounds its inputs' values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.errors import Failure
from autotune.runner.inputs import Draw, draw_operands
from autotune.runner.validation import trial_checks, winner_checks
from autotune.space import Problem
from tests.runner.numpy_kernel import NumpyKernel, through_bf16
from tests.runner.test_validation import problems, wrong_cells

BOUNDS = [(-2, 1), (-1, 1), (0, 1), (0, 15), (-8, 7), (-128, 127), (100, 127), (-3, 0)]


def run(problem, bounds, checks=None, **fault):
    kernel = NumpyKernel(problem, **fault)
    kernel.bounds = bounds
    for check in checks or trial_checks(problem):
        check.run(kernel, 60)


def reason(*arguments, **fault):
    with pytest.raises(Failure) as caught:
        run(*arguments, **fault)
    return str(caught.value)


@given(problems(), st.dictionaries(st.sampled_from("ab"), st.sampled_from(BOUNDS), min_size=1))
@settings(max_examples=25)
def test_no_check_leaves_the_bounds_and_a_right_kernel_passes(problem, bounds):
    if problem.dtype != "int8":
        bounds = dict([bounds.popitem()])

    def inspect(values):
        for name, (low, high) in bounds.items():
            assert np.isin(values[name].astype(float), range(low, high + 1)).all()

    winner = winner_checks(problem, {"block_m": 16, "block_n": 16}, cores=1)
    run(problem, bounds, trial_checks(problem) + winner, spoil=inspect)


@pytest.mark.parametrize("dtype", ["int8", "fp16", "bf16"])
@pytest.mark.parametrize("name", "ab")
@pytest.mark.parametrize("bounds", [(-2, 1), (0, 1), (-128, 127)])
def test_one_missing_term_shows_in_any_cell_although_zero_is_allowed(dtype, name, bounds):
    problem = Problem(m=4, n=4, k=4097, dtype=dtype)
    for row, col in np.ndindex(4, 4):

        def product(a, b, row=row, col=col):
            result = a @ b
            result[row, col] -= a[row, 2000] * b[2000, col]
            return result

        assert f"C[{row}, {col}]" in reason(problem, {name: bounds}, product=product)


@pytest.mark.parametrize("dtype", ["int8", "bf16"])
@pytest.mark.parametrize("value", range(-8, 8))
def test_each_allowed_value_is_tried(dtype, value):
    def spoil(values):
        values["b"][values["b"] == value] += 1

    problem = Problem(m=4, n=64, k=512, dtype=dtype)
    assert "elements differ" in reason(problem, {"b": (-8, 7)}, spoil=spoil)


@pytest.mark.parametrize("dtype", ["int8", "fp16"])
def test_misplaced_bits_show(dtype):
    def spoil(values):
        values["b"] = np.roll(values["b"], 1, 1)

    problem = Problem(m=8, n=8, k=4096, dtype=dtype)
    assert wrong_cells(reason(problem, {"b": (0, 1)}, spoil=spoil)) > 55


@pytest.mark.parametrize("bounds", [{"a": (0, 15)}, {"b": (0, 15)}, {"a": (0, 15), "b": (-2, 1)}])
def test_relu_hides_no_cell(bounds):
    problem = Problem(m=4, n=4, k=256, dtype="int8", relu=True)
    for cell in range(4):

        def product(a, b, cell=cell):
            return a @ b + (np.arange(16).reshape(4, 4) == 5 * cell)

        assert f"C[{cell}, {cell}]" in reason(problem, bounds, product=product)


def test_scales_still_fill_an_int8_output():
    problem = Problem(m=16, n=64, k=512, dtype="int8", scale="channel", out_dtype="int8")
    operands, _ = draw_operands(problem, Draw().within({"b": (-2, 1)})[0])
    a, b, scale = (operands[name].read().astype(float) for name in ("a", "b", "scale"))
    assert 20 < (a @ b * scale).std() < 50


def test_a_winners_checks_still_find_lost_precision():
    def last_check(problem, product):
        checks = winner_checks(problem, {}, cores=1)[-1:]
        return reason(problem, {"b": (-8, 7)}, checks, product=product)

    def in_floats(a, b):
        return np.cumsum(a[:, :, None] * b, axis=1, dtype=np.float32)[:, -1].astype(np.int32)

    narrow = last_check(Problem(m=8, n=8, k=64, dtype="fp16"), lambda a, b: through_bf16(a) @ b)
    assert narrow.startswith("on random real inputs")
    long = last_check(Problem(m=4, n=4, k=32768, dtype="int8"), in_floats)
    assert long.startswith("on the largest inputs")
