import random

import pytest

import autotune
from autotune import Problem, Schedule
from autotune.model.constants import Constants
from autotune.model.explanation import roofline_us
from autotune.model.ranking import analytic_pick, analytic_us, shortlist
from autotune.space import CHIPS
from autotune.space.knobs import Space
from autotune.space.legality import check
from experiments.validator.random_problems import random_problem

CHIP = "Ascend910B3"


def test_every_problem_has_a_legal_pick_and_no_schedule_ranks_above_the_roofline():
    rng = random.Random(0)
    for _ in range(40):
        problem, chip = random_problem(rng), rng.choice(list(CHIPS))
        pick = analytic_pick(problem, chip, Constants())
        check(problem, pick, chip)
        for schedule in (pick, *autotune.sample_schedules(problem, 5, chip=chip)):
            assert analytic_us(problem, schedule, chip, Constants()) > roofline_us(problem, chip)


def test_a_shortlist_stays_inside_a_narrow_space():
    listed = {"block_m": [48, 4096], "block_k": [48], "l1_k": [96, 144], "l0c_stages": [2]}
    space = Space(Problem(m=512, n=512, k=512), CHIP, listed)
    found = shortlist(space, 8, Constants())
    assert 1 < len(found) <= 8
    assert all(map(space.contains, found))
    assert shortlist(Space(space.problem, CHIP, {"block_m": [4096]}), 8, Constants()) == []


@pytest.mark.parametrize(
    "problem",
    [
        Problem(m=2, n=1024, k=4096, dtype="int8", layout_b="col"),
        Problem(m=1000, n=1000, k=1000),
        Problem(m=64, n=512, k=7168, dtype="int8", layout_b="nz", scale="channel"),
    ],
    ids=str,
)
def test_the_pick_beats_the_baseline_by_about_what_the_ranking_expects(problem):
    schedules = (analytic_pick(problem, CHIP, Constants()), Schedule.vendor_default(problem))
    pick, baseline = (autotune.estimate(problem, schedule).time_us for schedule in schedules)
    assert roofline_us(problem, CHIP) < pick < baseline / 1.3
    expected = [analytic_us(problem, schedule, CHIP, Constants()) for schedule in schedules]
    assert expected == pytest.approx([pick, baseline], rel=0.2)


def test_one_tile_with_a_deep_k_is_split():
    assert analytic_pick(Problem(m=128, n=256, k=8192, dtype="int8"), CHIP, Constants()).split_k > 1


@pytest.mark.parametrize("l2", ["cold", "warm", "served"])
@pytest.mark.parametrize("scale", [None, "channel"])
def test_the_closed_form_charges_the_launch_that_the_replay_does(l2, scale):
    problem = Problem(m=16, n=256 * 7, k=64, dtype="int8", scale=scale)
    found = autotune.estimate(problem, Schedule.vendor_default(problem), l2=l2)
    assert found.launch_us == pytest.approx(Constants().start_us(7, 2 * bool(scale), l2))
