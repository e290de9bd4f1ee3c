import random
from dataclasses import replace

import pytest

from autotune import Problem, Schedule, sample_schedules
from autotune.space import CHIPS
from autotune.space.knobs import Space
from autotune.space.legality import buffer_use, check
from experiments.validator.random_problems import random_problem

CHIP = "Ascend910B3"
FP16 = Problem(m=1024, n=1024, k=1024, dtype="fp16")
INT8 = replace(FP16, dtype="int8", out_dtype="int32", layout_b="col")
FULL = Schedule(block_m=128, block_n=256, block_k=64, l1_k=256)


def test_the_largest_tile_fits_exactly():
    check(FP16, FULL, CHIP)
    use = buffer_use(check(FP16, FULL, CHIP))
    assert (use["L0B"], use["L0C"]) == ((65536, 65536), (131072, 131072))


def test_one_more_fractal_is_refused_with_both_buffers_and_their_bytes():
    with pytest.raises(ValueError) as refusal:
        check(FP16, replace(FULL, block_n=272), CHIP)
    assert "L0B needs 69632 bytes and has 65536" in str(refusal.value)
    assert "L0C needs 139264 bytes and has 131072" in str(refusal.value)


@pytest.mark.parametrize(
    ("problem", "change", "reason"),
    [
        (INT8, {"block_k": 48}, "block_k 48 is not a multiple of 32"),
        (FP16, {"block_m": 24}, "block_m 24 is not a multiple of 16"),
        (FP16, {"l1_k": 512}, "L1 needs 786432 bytes"),
        (FP16, {"l1_k": 32}, "below block_k 64"),
        (FP16, {"l1_ka": 192}, "one must divide the other"),
        (FP16, {"l1_k": 64, "l1_ka": 128, "l1_stages": 4}, "needs 8 flag ids of 6"),
        (FP16, {"cores": 21}, "more than Ascend910B3's 20"),
        (FP16, {"split_k": 5}, "4 L1 blocks of 256, too few for 5"),
        (FP16, {"split_k": 2, "stream_k": 1}, "exclude each other"),
        (FP16, {"repack": 1}, "aligned already"),
        (replace(FP16, bias="fp32"), {"block_m": 16, "block_n": 272}, "bias table needs 1088"),
    ],
)
def test_a_refusal_says_why(problem, change, reason):
    with pytest.raises(ValueError, match=reason):
        check(problem, replace(FULL, **change), CHIP)


def test_the_baseline_is_legal_for_every_problem_and_lies_in_its_whole_space():
    rng = random.Random(0)
    for _ in range(300):
        problem, chip = random_problem(rng), rng.choice(list(CHIPS))
        assert Space(problem, chip).contains(Schedule.vendor_default(problem)), problem


def test_samples_are_seeded_distinct_and_reach_every_knob():
    problem = Problem(m=250, n=500, k=3001)
    schedules = sample_schedules(problem, 200, seed=1)
    assert schedules == sample_schedules(problem, 200, seed=1) != sample_schedules(problem, 200)
    assert len(set(schedules)) == 200
    for knob in FULL.to_dict():
        assert len({getattr(schedule, knob) for schedule in schedules}) > 1, knob


def test_listing_a_knob_pins_what_refines_it():
    space = Space(FP16, CHIP, {"l1_k": [256], "step_m": [1, 2]})
    assert (space.knobs["l1_ka"], space.knobs["step_m"]) == ([0], [1, 2])
    assert space.contains(FULL)
    assert not space.contains(replace(FULL, l1_ka=128))


def test_a_value_that_never_fits_is_named():
    dropped = Space(FP16, CHIP, {"block_m": [16, 24, 128, 4096]}).survey().dropped["block_m"]
    assert list(dropped) == [24, 4096]
    assert "L0C needs" in dropped[4096]
