"""Kernels with SwiGLU, quantised weights, a load or batch invariance, and their validation."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest

import autotune
from autotune import Problem, Schedule
from autotune.emulator.kernel import EmulatedKernel, Source
from autotune.runtime.emulated import outlines
from autotune.space import find_chip
from autotune.space.knobs import Space
from experiments.validator.random_problems import random_served_problem
from tests.codegen.checks import TYPES

SCHEDULE = Schedule(block_m=16, block_n=64, block_k=64, l1_k=64, cores=3)
EXPERTS = Problem(m=40, n=256, k=448, dtype="int8", layout_b="nz", groups=3, scale="channel")
EXPERTS = replace(EXPERTS, token_scale=True, out_dtype="bf16")
FUSED = replace(EXPERTS, swiglu=True, token_quant=True, out_dtype="int8")
W4A8 = replace(EXPERTS, weight_dtype="int4", scale_dtype="uint64")
W8A16 = Problem(m=40, n=256, k=448, dtype="bf16", weight_dtype="int8", weight_offset=True)
KINDS = {
    "fused": FUSED,
    "fused with a limit": replace(FUSED, swiglu_limit=7),
    "float SwiGLU": Problem(m=40, n=256, k=448, dtype="bf16", swiglu=True),
    "W4A8": W4A8,
    "W4A8 by groups, fused": replace(FUSED, weight_dtype="int4", scale_k=128),
    "W8A16": W8A16,
}


def edited(problem, old, new, schedule=SCHEDULE):
    text, count = re.subn(old, new, autotune.generate(problem, schedule), count=1)
    assert count
    return autotune.validate(problem, schedule, text)


@pytest.mark.parametrize("problem", KINDS.values(), ids=KINDS)
def test_the_bound_passes_the_kernel_and_catches_one_missing_term(problem):
    assert autotune.validate(problem, SCHEDULE).ok
    # A single Mmad loses its last k. The cube takes int4 in pairs.
    lost = f"k - (++calls == 3) * {1 + problem.is_w4a8}"
    outcome = edited(problem, r"params\.k = k;", f"static int calls; params.k = {lost};")
    assert outcome.status == "wrong" and "elements differ" in outcome.reason


@pytest.mark.parametrize(
    ("problem", "old", "new", "reason"),
    [
        (FUSED, r"0\.00787\d*f", "0.0078125f", "elements differ"),  # over 128, and not 127
        (FUSED, r"DataCopyPad\(gmOutScale[^;]*;", "", "out_scale.*never written"),
        (FUSED, "CAST_RINT, count", "CAST_TRUNC, count", "elements differ"),
        (KINDS["fused with a limit"], r"-7\.0f", "-70.0f", "elements differ"),
        (W4A8, r"half\(-8\.0f\)", "half(-7.0f)", "elements differ"),
        (replace(W4A8, weight_list=True), r"GetValue\(matrix\)", "GetValue(0)", "elements differ"),
    ],
)
def test_a_wrong_constant_or_a_missing_store_is_caught(problem, old, new, reason):
    assert re.search(reason, edited(problem, old, new).reason)


def test_a_row_of_zeros_is_quantised_to_zeros():
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 9, (40, 448)), rng.integers(-9, 9, (3, 448, 256))
    a[5] = 0
    given = {"scale": np.full((3, 256), 0.01), "token_scale": np.ones(40), "group_ends": [9, 9, 30]}
    c, scales = autotune.emulate(FUSED, SCHEDULE, a, b, **given)
    assert not c[5].any() and scales[5] == 0
    assert (np.delete(np.abs(c[:30]).max(1), 5) == 127).all()


def test_int4_weights_outside_their_range_are_refused():
    given = {"scale": np.ones((3, 256)), "assist": np.ones((3, 256)), "token_scale": np.ones(40)}
    with pytest.raises(ValueError, match=r"b: .* do not fit in int4"):
        autotune.emulate(
            W4A8,
            SCHEDULE,
            np.ones((40, 448)),
            np.full((3, 448, 256), 8),
            **given,
            group_ends=[1, 2, 3],
        )


@pytest.mark.parametrize(
    ("problem", "knobs"),
    [
        (EXPERTS, {}),
        (W4A8, {}),
        (replace(W8A16, groups=3, layout_b="nz"), {}),
        (replace(EXPERTS, n=250, layout_b="row"), {"repack": 2}),
    ],
    ids=str,
)
def test_only_the_weights_of_active_experts_are_read_once_at_their_width(problem, knobs):
    problem = replace(problem, m=4096, k=4096, groups=16, live_rows=50, active_groups=2)
    found = autotune.estimate(problem, replace(SCHEDULE, **knobs), l2="served")
    weights = problem.tensor("b").nbytes * 2 / 16
    assert weights <= found.hbm_bytes < 1.05 * weights
    assert found.roofline_us == pytest.approx(1.9 + weights / 1.49e6)
    library = autotune.estimate_library(problem, l2="served")
    assert library.roofline_us == found.roofline_us and library.hbm_bytes < 1.3 * weights


def test_the_text_does_not_depend_on_the_load():
    loaded = replace(FUSED, live_rows=9, active_groups=2, imbalance=1.5)
    assert autotune.generate(loaded, SCHEDULE) == autotune.generate(FUSED, SCHEDULE)


@pytest.mark.parametrize("seed", range(40))
def test_the_untuned_pick_is_legal(seed):
    problem = random_served_problem(random.Random(seed))
    assert Space(problem, "910B3").legal(autotune.best_config(problem).schedule.to_dict())


INVARIANT = Problem(m=40, n=72, k=1000, dtype="fp16", bias="fp16", batch_invariant=True)


@pytest.mark.parametrize(
    ("knobs", "reason"),
    [
        ({}, "elements change when the rows are reversed"),
        ({"split_k": 2, "rule_mask": 0}, "not added in the order of K"),
    ],
)
def test_validation_refuses_a_kernel_whose_bits_depend_on_a_rows_place_or_on_its_schedule(
    knobs, reason
):
    loose = autotune.generate(replace(INVARIANT, batch_invariant=False), replace(SCHEDULE, **knobs))
    assert reason in autotune.validate(INVARIANT, SCHEDULE, loose).reason
    assert autotune.validate(INVARIANT, SCHEDULE).ok


@pytest.mark.parametrize(
    "fields",
    [{}, {"dtype": "fp32", "bias": "fp32"}, {"dtype": "int8", "bias": None, "scale": "tensor"}],
    ids=str,
)
def test_all_schedules_of_an_invariant_problem_give_the_same_bits(fields):
    problem, rng = replace(INVARIANT, out_dtype="", **fields), np.random.default_rng(0)
    a, b = (
        rng.normal(0, 20, shape).astype(TYPES[problem.dtype]) for shape in ((40, 1000), (1000, 72))
    )
    given = {"scale": [0.0012345]} if problem.scale else {"bias": rng.normal(0, 99, 72)}
    schedules = autotune.sample_schedules(problem, 6)
    assert (
        len({autotune.emulate(problem, each, a, b, **given).tobytes() for each in schedules}) == 1
    )


@pytest.mark.parametrize("group_list", ["ends", "counts"])
@pytest.mark.parametrize("knobs", [{}, {"split_k": 2}, {"stream_k": 1}])
def test_no_group_list_makes_a_kernel_hang_or_leave_its_operands(group_list, knobs):
    """A card cannot check the list. Groups that overlap then only race for their rows."""
    problem = replace(EXPERTS, group_list=group_list)
    text = autotune.generate(problem, replace(SCHEDULE, **knobs))
    with EmulatedKernel(Source(text, keeps_going=True), find_chip("910B3")) as kernel:
        for ends in ([9, 2, 70], [-5, 40, 3], [40, 0, 40], [2**40, 1, -(2**40)], [2**62] * 3):
            kernel.check(problem.m, outlines(kernel, problem, ends))
        assert [x for x in kernel.hazards.values() if not re.search(r" of c\b", x)] == []
