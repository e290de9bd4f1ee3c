"""Generated kernels on the emulator, at the shapes where GEMM generators go wrong."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import autotune
from autotune import Problem, Schedule
from autotune.emulator.kernel import EmulatedKernel
from autotune.errors import Failure
from autotune.runner.inputs import Draw
from autotune.runner.validation import Check, trial_checks, winner_checks
from autotune.space import Rule, find_chip
from tests.codegen.checks import TYPES, assert_matches_numpy, assert_valid

LAYOUTS = [(a, b) for a in ("row", "col") for b in ("row", "col")]


def tiles(m, n, k, l1_k=None, **knobs):
    return Schedule(block_m=m, block_n=n, block_k=k, l1_k=l1_k or k, **knobs)


@settings(max_examples=25)
@given(
    problem=st.builds(
        Problem,
        m=st.integers(1, 200),
        n=st.integers(1, 200),
        k=st.integers(1, 600),
        dtype=st.sampled_from(list(TYPES)),
        layout_a=st.sampled_from(["row", "col"]),
        layout_b=st.sampled_from(["row", "col", "nz", "nz_col"]),
    ),
    seed=st.integers(0, 10**6),
    other_m=st.integers(1, 300),
)
def test_any_schedule_and_mask_is_right_at_any_m(problem, seed, other_m):
    (schedule,) = autotune.sample_schedules(problem, 1, seed)
    assert_matches_numpy(problem, schedule)
    assert_matches_numpy(problem, schedule, other_m)


def test_nested_k_loops_clear_the_accumulator_once_with_each_rule_alone_and_left_out():
    problem = Problem(m=16, n=512, k=8191, dtype="fp16")
    for mask in (0, 511, *Rule, *(511 & ~rule for rule in Rule)):
        assert_valid(problem, tiles(16, 256, 64, 256, cores=1, rule_mask=mask))


@pytest.mark.parametrize("mask", [0, 255, 256, 511])
def test_offsets_and_row_stride_survive_both_k_loops(mask):
    problem = Problem(m=2, n=1024, k=4096, dtype="int8")
    assert_matches_numpy(problem, tiles(64, 128, 64, 1024, rule_mask=mask))


def test_stale_padding_is_never_multiplied_in():
    assert_valid(Problem(m=64, n=128, k=200, dtype="fp16"), tiles(64, 128, 128))


@pytest.mark.parametrize("k", [80, 129, 144, 145])
def test_int8_tails_are_exact(k):
    assert_matches_numpy(Problem(m=32, n=32, k=k, dtype="int8"), tiles(32, 32, 128))


@pytest.mark.parametrize(("layout_a", "layout_b"), LAYOUTS)
@pytest.mark.parametrize(("dtype", "m", "n", "k"), [("fp32", 16, 16, 16), ("int8", 48, 80, 96)])
def test_every_layout(dtype, m, n, k, layout_a, layout_b):
    problem = Problem(m=m, n=n, k=k, dtype=dtype, layout_a=layout_a, layout_b=layout_b)
    assert_matches_numpy(problem, Schedule.vendor_default(problem))


@pytest.mark.parametrize(("m", "n", "k"), [(4, 1, 2048), (4, 64, 1), (1, 1, 1), (129, 32, 64)])
def test_single_rows_and_columns(m, n, k):
    problem = Problem(m=m, n=n, k=k, dtype="bf16")
    assert_valid(problem, Schedule.vendor_default(problem))


@pytest.mark.parametrize("layout_b", ["col", "nz"])
@pytest.mark.parametrize("k", [65535, 65536, 65537])
def test_no_16_bit_stride_wraps(k, layout_b):
    problem = Problem(m=2, n=32, k=k, dtype="int8", layout_b=layout_b)
    assert_matches_numpy(problem, Schedule.vendor_default(problem))


def test_a_run_time_m_past_a_16_bit_stride_is_handled():
    problem = Problem(m=16, n=16, k=16, layout_a="col", layout_c="col")
    assert_matches_numpy(problem, tiles(1024, 16, 16), m=65537)


def test_int32_sums_wrap():
    problem = Problem(m=1, n=1, k=131072, dtype="int8")
    a = np.full((1, problem.k), -128, np.int8)
    assert autotune.emulate(problem, Schedule.vendor_default(problem), a, a.T) == -(2**31)


def test_offsets_are_64_bit():
    problem = Problem(m=175000, n=16, k=12288, dtype="bf16")
    source = autotune.generate(problem, Schedule.vendor_default(problem))
    assert "constexpr int64_t LDA = 12288" in source and "gmA[m0 * LDA" in source
    assert "int64_t m0" in source
    assert not re.search(
        r"\bu?int(32_t)? ", source[source.index("struct Tile") : source.index("extern")]
    )


@pytest.mark.parametrize("stages", [1, 2, 3, 4])
@pytest.mark.parametrize("steps", [1, 2, 3, 16])
def test_flags_balance_at_each_depth(steps, stages):
    depths = {"l1_stages": stages, "l0_stages": stages, "l0c_stages": min(stages, 2)}
    assert_valid(Problem(m=48, n=32, k=16 * steps), tiles(16, 16, 16, cores=2, **depths))


W8A8 = Problem(
    m=70, n=200, k=700, dtype="int8", out_dtype="bf16", layout_b="nz", scale="channel", bias="fp32"
)


@pytest.mark.parametrize(
    "knobs",
    [
        {},
        {"split_k": 3},
        {"stream_k": 1, "cores": 3},
        {"repack": 1},
        {"repack": 1, "repack_ring": 1, "cores": 3},
        {"repack": 1, "repack_ring": 1, "stream_k": 1, "cores": 3, "vector_cores": 1},
        {"vector_cores": 1},
        {"split_k": 3, "vector_cores": 1},
        {"handoff_stages": 4, "cores": 2},
        {"l2_hint": 1},
        {"l1_ka": 256},
        {"step_m": 2, "step_n": 2, "step_order": 1},
        {"deal": 1, "cores": 3, "swizzle_dir": 1},
    ],
    ids=str,
)
def test_each_way_to_divide_the_work_carries_a_grouped_epilogue(knobs):
    assert_valid(replace(W8A8, token_scale=True, groups=3), tiles(32, 64, 64, 128, **knobs))


@pytest.mark.parametrize("repack", [3, 4, 7])
def test_unaligned_operands_go_through_the_vector_cores(repack):
    problem = Problem(m=150, n=201, k=333, bias="fp32", relu=True)
    assert_valid(problem, tiles(32, 64, 64, 128, cores=3, repack=repack))


@pytest.mark.parametrize("accumulate", [None, "add"])
@pytest.mark.parametrize(
    "knobs",
    [{"split_k": 3}, {"stream_k": 1, "cores": 5}, {"split_k": 3, "deal": 2, "cores": 5}],
    ids=str,
)
def test_int32_slices_add_into_c_without_the_vector_cores(knobs, accumulate):
    problem = Problem(m=70, n=200, k=700, dtype="int8", accumulate=accumulate)
    schedule = tiles(32, 64, 64, 128, **knobs)
    assert "VectorCore" not in autotune.generate(problem, schedule)
    assert_valid(problem, schedule)


@pytest.mark.parametrize(
    "knobs",
    [
        {"repack_ring": 3},
        {"repack_ring": 1, "l1_ka": 64, "vector_cores": 1},
        {"repack_ring": 2, "l1_ka": 256, "l1_stages": 1},
    ],
    ids=str,
)
def test_the_vector_cores_feed_unaligned_operands_through_a_ring(knobs):
    problem = Problem(m=150, n=201, k=333, batch=2)
    assert_valid(problem, tiles(32, 64, 64, 128, cores=3, repack=3, **knobs))


@pytest.mark.parametrize("knobs", [{"split_k": 3}, {"stream_k": 1, "cores": 5}], ids=str)
@pytest.mark.parametrize(
    "fused", [{"bias": "fp32", "relu": True}, {"layout_c": "col", "accumulate": "add"}], ids=str
)
def test_float_slices_are_added_up_without_the_vector_cores(knobs, fused):
    problem = Problem(m=70, n=200, k=700, **fused)
    schedule = tiles(32, 64, 64, 128, vector_cores=0, **knobs)
    assert "VectorCore" not in autotune.generate(problem, schedule)
    assert_valid(problem, schedule)


def test_packed_by_the_kernel_fp32_scales_give_what_packed_ones_do():
    problem = Problem(m=40, n=700, k=96, dtype="int8", scale="channel")
    rng, schedule = np.random.default_rng(0), tiles(32, 64, 96, cores=1, vector_cores=1)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in ((40, 96), (96, 700)))
    scale = rng.normal(0, 0.01, 700).astype(np.float32)
    ours = autotune.emulate(problem, replace(schedule, repack=8), a, b, scale=scale)
    packed = replace(problem, scale_dtype="uint64")
    expected = autotune.emulate(packed, schedule, a, b, scale=autotune.pack_scale(scale))
    assert np.array_equal(ours, expected) and ours.any()


@pytest.mark.parametrize(("k", "stages"), [(100, 3), (256, 4)])
def test_a_short_k_is_fetched_only_until_the_ring_is_full_of_it(k, stages):
    problem = Problem(m=200, n=300, k=k, batch=2)
    schedule = tiles(32, 64, 64, 128, l1_stages=stages, cores=2, deal=1, swizzle=1, swizzle_dir=1)
    reusing = replace(schedule, rule_mask="all")
    assert_valid(problem, reusing)
    before, after = (autotune.estimate(problem, each).gm_bytes for each in (schedule, reusing))
    assert after < 0.9 * before


@pytest.mark.parametrize("knobs", [{}, {"split_k": 2, "vector_cores": 0}])
def test_hf32_runs_where_the_problem_accepts_it(knobs):
    problem = Problem(m=128, n=64, k=512, dtype="fp32", precision="hf32")
    schedule = Schedule(block_m=128, block_n=64, block_k=32, l1_k=64, **knobs)
    with EmulatedKernel(autotune.generate(problem, schedule), find_chip("910B3")) as kernel:
        for check in trial_checks(problem) + winner_checks(problem, schedule.to_dict(), 2):
            check.run(kernel, 60)
        with pytest.raises(Failure, match="TF32 or HF32"):
            Check(replace(problem, precision=None), Draw("reals")).run(kernel, 60)
