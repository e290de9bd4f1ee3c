"""Each effect that the timing model claims, seen through `autotune.estimate`."""

from dataclasses import replace

import pytest

from autotune import Problem, Schedule, estimate
from autotune.api import trace_schedule
from autotune.model.constants import Constants
from autotune.model.explanation import roofline_us
from autotune.space import CHIPS
from autotune.space.rules import ALL_RULES, Rule

TILING = Schedule(block_m=128, block_n=256, block_k=64, l1_k=256)
INT8_TILING = replace(TILING, block_k=128, l1_k=512)
SQUARE = Problem(m=1280, n=2048, k=2048, dtype="fp16", layout_b="col")


def time(problem=SQUARE, tiling=TILING, chip="910B3", l2="cold", **knobs):
    return estimate(problem, replace(tiling, **knobs), chip, l2).time_us


@pytest.mark.parametrize("knob", ["l1_stages", "l0_stages"])
def test_double_buffering_overlaps_the_pipes(knob):
    assert time(**{knob: 1}) > 1.2 * time()


def test_write_back_overlaps_the_cube_with_a_second_accumulator_or_unit_flags():
    shallow = replace(SQUARE, m=2560, k=256)
    tiling = replace(TILING, block_n=128, rule_mask=ALL_RULES - Rule.unit_flag)
    serial = time(shallow, tiling, l2="warm")
    assert time(shallow, tiling, l2="warm", l0c_stages=2) < 0.9 * serial
    assert time(shallow, tiling, l2="warm", rule_mask=ALL_RULES) < 0.95 * serial


def test_a_swizzle_saves_hbm_traffic_once_b_outgrows_l2():
    problem = replace(SQUARE, m=640, n=15360, k=8192)
    plain = estimate(problem, replace(TILING, swizzle=0))
    swizzled = estimate(problem, replace(TILING, swizzle=5))
    assert plain.hbm_bytes > 4 * swizzled.hbm_bytes
    assert plain.time_us > 1.3 * swizzled.time_us


def test_one_tile_more_than_cores_costs_a_second_wave():
    full, over = (estimate(replace(SQUARE, m=128, n=256 * n), TILING, l2="warm") for n in (20, 21))
    assert over.time_us - over.launch_us > 1.7 * (full.time_us - full.launch_us)
    assert over.busiest_us["cube"] == pytest.approx(2 * full.busiest_us["cube"])
    assert over.busy_us["cube"] == pytest.approx(21 / 20 * full.busy_us["cube"])


def test_the_cube_is_busy_for_its_multiplications():
    found = estimate(SQUARE, TILING)
    at_peak = SQUARE.flops / 2 / (4096 * 1800 * 20)  # per cycle, MHz and cores
    assert at_peak < found.busy_us["cube"] < 1.03 * at_peak


def test_cold_inputs_come_from_hbm_once_and_warm_ones_never():
    cold, warm = (estimate(SQUARE, TILING, l2=l2) for l2 in ("cold", "warm"))
    assert cold.hbm_bytes == 2 * (SQUARE.m + SQUARE.n) * SQUARE.k
    assert warm.hbm_bytes == 0
    assert warm.gm_bytes == cold.gm_bytes
    assert warm.time_us < cold.time_us


def test_served_weights_come_from_hbm_and_activations_from_l2():
    served, cold, warm = (estimate(SQUARE, TILING, l2=l2) for l2 in ("served", "cold", "warm"))
    assert served.hbm_bytes == 2 * SQUARE.n * SQUARE.k
    assert warm.launch_us == served.launch_us < cold.launch_us
    assert warm.time_us < served.time_us < cold.time_us


def test_served_activations_that_outgrow_l2_come_from_hbm():
    problem = replace(SQUARE, m=16384, n=16, k=4096)
    assert estimate(problem, TILING, "910B4", "served").hbm_bytes > (128 - 96) * 2**20


def test_output_reaches_hbm_only_when_it_outgrows_l2():
    problem = Problem(m=8192, n=16384, k=64, dtype="fp16")
    found = estimate(problem, replace(TILING, l1_k=64))
    l2_bytes = CHIPS["Ascend910B3"].l2_mib * 2**20
    assert 2 * problem.m * problem.n - l2_bytes < found.hbm_bytes < 2 * problem.m * problem.n


def test_a_skinny_gemm_runs_at_the_rate_of_hbm():
    problem = Problem(m=16, n=5120, k=16384, dtype="int8", layout_b="nz")
    tiling = replace(INT8_TILING, block_m=16)
    for chip in ("910B3", "910B4"):
        assert 1 < time(problem, tiling, chip) / roofline_us(problem, chip) < 1.25
    assert time(replace(problem, layout_b="row"), tiling) > 1.1 * time(problem, tiling)


def test_awkward_row_strides_are_slow():
    def with_stride(elements):
        return time(replace(SQUARE, lda=elements, ldb=elements))

    aligned = with_stride(2048)
    assert with_stride(2049) > 1.3 * with_stride(2048 + 64) > 1.3 * 1.5 * aligned
    assert with_stride(16384) > 1.05 * with_stride(16384 + 256)


def test_short_rows_are_slow():
    assert time(l1_k=64) > 1.5 * time()


def test_staggering_keeps_cores_off_one_address():
    problem = replace(SQUARE, m=256, n=128 * 20)
    tiling = replace(TILING, block_m=256, block_n=128)
    together = time(problem, tiling, l2="warm", rule_mask=ALL_RULES - Rule.stagger_k)
    assert together > 1.03 * time(problem, tiling, l2="warm")


def test_tiny_tiles_are_bound_by_the_scalar_unit():
    tiling = Schedule(block_m=16, block_n=16, block_k=16, l1_k=1024)
    found = estimate(replace(SQUARE, m=64, n=80), tiling)
    assert found.busy_us["scalar"] > 5 * found.busy_us["cube"]


def test_split_k_wins_where_tiles_are_few():
    problem = Problem(m=128, n=256, k=8192, dtype="int8", out_dtype="fp16", scale="channel")
    assert time(problem, INT8_TILING) > 1.5 * time(problem, INT8_TILING, split_k=16)


def test_vector_work_and_its_launch_count():
    on_cube = Problem(m=1280, n=512, k=512, dtype="int8", out_dtype="fp16", scale="tensor")
    plain = estimate(on_cube, INT8_TILING)
    mixed = estimate(replace(on_cube, token_scale=True), INT8_TILING)
    assert "vector" not in plain.busy_us
    assert mixed.launch_us == pytest.approx(plain.launch_us + Constants().mixed_us * 40 / 48)
    assert mixed.time_us - mixed.launch_us > mixed.busy_us["vector"] + plain.busy_us["cube"]


def test_a_trace_gives_the_same_estimate_every_time():
    chip = CHIPS["Ascend910B3"]
    first, second = (trace_schedule(SQUARE, TILING, chip) for _ in range(2))
    assert first.estimate(chip) == first.estimate(chip) == second.estimate(chip)


def test_a_kernel_too_long_to_estimate_is_refused():
    tiling = Schedule(block_m=16, block_n=16, block_k=16, l1_k=1024)
    with pytest.raises(ValueError, match="too long to estimate"):
        estimate(Problem(m=8192, n=8192, k=8192, dtype="fp16"), tiling)


@pytest.mark.parametrize(
    ("changes", "chip", "gap"),
    [
        ({"m": 127}, "910B4", "910B4 below M = 128"),
        ({"m": 127, "layout_b": "col"}, "910B3", "int8 below M = 128"),
        ({"scale": None, "out_dtype": "int32"}, "910B3", "int8 -> int32"),
    ],
)
def test_an_estimate_says_where_no_measurement_backs_it(changes, chip, gap):
    fields = {"m": 128, "n": 256, "k": 512, "dtype": "int8", "layout_b": "nz", "scale": "channel"}
    assert estimate(Problem(**fields), INT8_TILING, chip).notes == ()
    [note] = estimate(Problem(**fields | changes), INT8_TILING, chip).notes
    assert gap in note
