"""Everything that the timing constants feed follows them."""

import json
import random
import time
from dataclasses import replace

import pytest

import autotune
from autotune import Problem, Schedule
from autotune.cache import store
from autotune.cache.files import RECHECK_S
from autotune.cache.sharing import merge
from autotune.model.constants import Constants, store_constants
from autotune.model.explanation import roofline_us
from experiments.validator.random_problems import random_problem
from tests.cache.winners import PROBLEM, winner
from tests.cli.running import run

CHIP = "Ascend910B3"
DECODE = Problem(m=16, n=8192, k=8192, dtype="int8", layout_b="col")
FLAGS = ["--m=16", "--n=8192", "--k=8192", "--dtype=int8", "--layout-b=col"]
SLOW_START = replace(Constants(), block_us=20.0)


@pytest.mark.parametrize("l2", ["cold", "warm", "served"])
def test_no_estimate_beats_the_roofline_of_its_own_l2_state(l2):
    for problem in (DECODE, *(random_problem(random.Random(seed)) for seed in range(8))):
        estimate = autotune.estimate(problem, autotune.best_config(problem).schedule, l2=l2)
        assert roofline_us(problem, CHIP, l2) == estimate.roofline_us < estimate.time_us, problem


def test_a_warm_explanation_shows_the_warm_roofline(tmp_path):
    facts = json.loads(run("explain", *FLAGS, "--l2=warm", "-o", tmp_path / "t", "--json").stdout)
    assert facts["roofline_us"] < facts["time_us"] < roofline_us(DECODE, CHIP, "cold")


def test_a_calibration_moves_the_untuned_pick_and_not_the_roofline():
    def cores_used():
        schedule = autotune.best_config(PROBLEM).schedule
        return autotune.estimate(PROBLEM, schedule).blocks

    shipped, cores = roofline_us(PROBLEM, CHIP), cores_used()
    store_constants(SLOW_START)
    time.sleep(RECHECK_S)
    assert roofline_us(PROBLEM, CHIP) == shipped
    assert cores_used() < cores


@pytest.mark.parametrize("earlier", [Constants().id, None])
def test_an_estimate_from_before_a_calibration_never_beats_a_later_one(earlier):
    stale = store(winner(10.0, constants=earlier))
    store_constants(SLOW_START)
    assert autotune.best_config(PROBLEM).time_us == 10.0  # it still opens

    store(winner(30.0, block_m=32, constants=SLOW_START.id))
    assert merge([stale])["kept"] == 1
    best = autotune.best_config(PROBLEM)
    assert (best.time_us, best.schedule) == (30.0, Schedule(**winner(block_m=32).config))
