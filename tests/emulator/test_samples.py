"""Trials that compute only a part of the output."""

import random
from dataclasses import replace

import pytest

from autotune import Problem, Schedule, generate, sample_schedules
from autotune.emulator.kernel import EmulatedKernel
from autotune.errors import Failure
from autotune.runner.case import Case
from autotune.runner.inputs import Draw
from autotune.runner.pool import Pool
from autotune.runner.validation import trial_checks
from autotune.space import find_chip
from experiments.validator.random_problems import random_problem, random_served_problem

CHIP = find_chip("910B3")
LARGE = Problem(m=1024, n=2048, k=1024, dtype="int8")
TILES = Schedule(block_m=128, block_n=128, block_k=128, l1_k=256)


@pytest.mark.parametrize("seed", range(10))
def test_a_right_kernel_passes_its_sample(seed):
    problem = (random_problem, random_served_problem)[seed % 2](random.Random(seed))
    with EmulatedKernel(generate(problem, sample_schedules(problem, 1, seed)[0]), CHIP) as kernel:
        assert all(check.passes_sample(kernel, check.draw, 60) for check in trial_checks(problem))


def test_most_of_the_output_is_not_computed():
    sample = Case(LARGE, Draw(), is_sample=True)
    with EmulatedKernel(generate(LARGE, TILES), CHIP) as kernel:
        (c := sample.operands["c"]).data[:] = 7
        sample.judge(kernel, 60)
    assert 0.9 < (c.data == 7).mean() < 1


@pytest.mark.parametrize(("triangle", "other"), [("upper", "lower"), ("lower", "upper")])
def test_a_sample_tells_one_triangle_from_the_other(triangle, other):
    (check,) = trial_checks(replace(LARGE, triangle=triangle))
    for side in (triangle, other):
        with EmulatedKernel(generate(replace(LARGE, triangle=side), TILES), CHIP) as kernel:
            assert check.passes_sample(kernel, check.draw, 60) == (side == triangle)


def test_a_hazard_anywhere_fails_the_trial():
    source = generate(LARGE, TILES)
    wait = next(line for line in source.splitlines() if "WaitFlag<HardEvent::MTE2_MTE1>" in line)
    broken = source.replace(wait, f"if (GetBlockIdx() != 7) {{ {wait} }}")
    with EmulatedKernel(broken, CHIP) as kernel, pytest.raises(Failure, match="block 7"):
        trial_checks(LARGE, samples=True)[0].run(kernel, 60)


def test_a_fault_outside_the_sample_is_caught_before_it_wins():
    broken = generate(LARGE, TILES).replace("gmA[", "gmA[(m0 == 512) * 32 + ")
    with Pool("emulator", workers=1) as pool:
        assert pool.trial(LARGE, broken).result().ok
        outcome = pool.certify(LARGE, broken, TILES.to_dict()).result()
    assert "in rows 512..639" in outcome.reason
