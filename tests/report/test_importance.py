import random

import pytest

from autotune.report.importance import FEWEST_TRIALS, rank_knobs


def rank(time_of, count=48, seed=0, noise=0.02, bits=None, **knobs):
    rng = random.Random(seed)
    knobs |= {f"idle{index}": [1, 2, 4] for index in range(15)}
    configs = [{knob: rng.choice(values) for knob, values in knobs.items()} for _ in range(count)]
    times = [time_of(config) * rng.lognormvariate(0, noise) for config in configs]
    return rank_knobs(configs, times, bits or {})


def clear(ranked):
    return {
        knob.knob: [
            (effect.condition, pytest.approx(effect.saving, abs=0.02)) for effect in knob.effects
        ]
        for knob in ranked
        if knob.is_clear
    }


def test_planted_effects_are_found_with_their_direction_and_size():
    ranked = rank(
        lambda c: (
            (1 if c["tile"] >= 64 else 2)
            * (0.7 if c["mode"] == "fast" else 1)
            * (1.25 if c["mask"] & 4 else 1)
        ),
        bits={"mask": {1: "one", 2: "two", 4: "four"}},
        tile=[16, 32, 64, 128],
        mode=["fast", "plain", None],
        mask=range(8),
    )

    assert list(clear(ranked).items()) == [
        ("tile", [("≥ 64", 0.5)]),
        ("mode", [("= fast", 0.3)]),
        ("mask", [("without four", 0.2)]),
    ]
    assert 0.98 < sum(knob.share for knob in ranked) <= 1


def test_a_best_value_in_the_middle_takes_two_conditions():
    ranked = rank(lambda c: 1 if c["tile"] == 64 else 2, tile=[16, 32, 64, 128, 256])

    assert sorted(clear(ranked)["tile"]) == [("≤ 64", 0.5), ("≥ 64", 0.5)]


def test_noise_is_seldom_called_clear():
    alarms = [bool(clear(rank(lambda _: 1, count=24, seed=seed, noise=0.1))) for seed in range(100)]

    assert sum(alarms) <= 10


def test_of_knobs_that_moved_together_the_simplest_gets_the_credit():
    configs = [{"tile": 16 * n, "repack": n > 3, "idle": n % 2} for n in range(10)]
    [found] = rank_knobs(configs, [2 - c["repack"] for c in configs], {})

    assert (found.knob, found.twins, found.share) == ("repack", ["tile"], pytest.approx(1))


def test_one_hopeless_trial_does_not_hide_the_rest():
    configs = [{"cores": 1 if n == 0 else 20, "deal": n % 2} for n in range(24)]
    times = [(1000 if c["cores"] == 1 else 1) * (1 + 0.2 * c["deal"]) for c in configs]

    assert clear(rank_knobs(configs, times, {})).keys() == {"deal"}


@pytest.mark.parametrize("others", [0, 1, 2])
def test_one_slow_trial_makes_no_result(others):
    configs = [{"l1_k": 32 if n <= others else 512, "idle": n % 2} for n in range(24)]
    times = [(1.9 if n == 0 else 1) * (1 + n % 5 / 100) for n in range(24)]

    assert clear(rank_knobs(configs, times, {})) == {}


def test_too_few_trials_or_equal_times_say_nothing():
    assert rank(lambda c: c["tile"], count=FEWEST_TRIALS - 1, tile=[1, 9]) == []
    assert rank(lambda _: 5, noise=0) == []
