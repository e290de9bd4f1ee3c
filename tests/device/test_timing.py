import math
import random

import pytest
import torch
from torch.overrides import TorchFunctionMode

from autotune.errors import Failure
from autotune.runner.device.timing import clock_for, time_call, time_interleaved
from autotune.runner.job import Outcome


class NoisyClock:
    """A call returns its true cost. The first launches are slow, and one sample is far too low."""

    def __init__(self, seed, slow_launches=20, slowdown=1.3, outlier_at=None):
        self.random, self.launches = random.Random(seed), 0
        self.slow_launches, self.slowdown, self.outlier_at = slow_launches, slowdown, outlier_at

    def __call__(self, calls):
        return [self.read(call()) for call in calls]

    def read(self, cost):
        self.launches += 1
        if self.launches == self.outlier_at:
            return 50.0
        slow = self.slowdown if self.launches <= self.slow_launches else 1
        return cost * slow * self.random.gauss(1, 0.02)


def costing(us):
    return lambda: us


@pytest.mark.parametrize("costs", [(100, 105), (105, 100)])
@pytest.mark.parametrize("interleaved", [False, True])
def test_the_cheaper_call_wins_through_a_slow_start_noise_and_an_outlier(costs, interleaved):
    for seed in range(40):
        clock = NoisyClock(seed, outlier_at=1 + 5 * seed)
        calls = [costing(us) for us in costs]
        timings = (
            time_interleaved(clock, calls) if interleaved else [time_call(clock, c) for c in calls]
        )
        for cost, timing in zip(costs, timings, strict=True):
            assert timing.time_us == pytest.approx(cost, rel=0.015)
            assert 0.01 < timing.spread < 0.05


def test_warm_up_lasts_while_the_device_gets_faster():
    launches = iter(range(10**6))
    timing = time_call(lambda calls: [max(200 - next(launches), 100) for _ in calls], costing(0))
    assert timing == Outcome(time_us=100, spread=0)


def test_drift_falls_on_all_finalists_alike():
    launches = iter(range(10**6))

    def heating(calls):
        return [call() * (1 + next(launches) / 1000) for call in calls]

    slower, faster = time_interleaved(heating, [costing(101), costing(100)])
    assert slower.time_us / faster.time_us == pytest.approx(1.01, abs=0.002)


def test_the_clearer_a_loser_the_sooner_it_is_given_up():
    launches = {}
    for cost in (100, 200, 1000):
        clock = NoisyClock(0, slow_launches=0)
        assert time_call(clock, costing(cost), 150).time_us == pytest.approx(cost, rel=0.05)
        launches[cost] = clock.launches
    assert launches[1000] == 2 < launches[200] < launches[100] / 2


def test_a_winner_is_not_given_up_while_the_card_is_at_its_idle_clock():
    clock = NoisyClock(0, slowdown=1800 / 800)
    assert time_call(clock, costing(100), 110).time_us == pytest.approx(100, rel=0.015)


def test_a_slow_call_is_launched_only_a_few_times():
    clock = NoisyClock(0, slow_launches=0)
    assert time_call(clock, costing(1e6)).time_us == pytest.approx(1e6, rel=0.05)
    assert clock.launches <= 8


@pytest.mark.parametrize(
    "spoil",
    [
        lambda times: [],
        lambda times: times[1:],
        lambda times: times * 2,
        *(lambda times, bad=bad: [*times[1:], bad] for bad in (0, -1, math.nan, math.inf)),
    ],
)
@pytest.mark.parametrize("from_launch", [0, 60])
def test_missing_or_impossible_readings_give_no_time(spoil, from_launch):
    def spoilt(calls):
        times = clock(calls)
        return spoil(times) if clock.launches > from_launch else times

    clock = NoisyClock(0)
    with pytest.raises(Failure):
        time_call(spoilt, costing(100))
    clock = NoisyClock(0)
    with pytest.raises(Failure):
        time_interleaved(spoilt, [costing(100), costing(105)])


@pytest.mark.parametrize(
    ("l2", "before"), [("cold", [4096]), ("warm", ["call"]), ("served", [4096, 100, 0])]
)
def test_each_launch_follows_the_reads_that_set_up_its_l2_state(l2, before):
    done = []

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            done.append(args[0].nbytes)
            return function(*args)

    activations = [torch.zeros(size, dtype=torch.uint8) for size in (101, 3)]
    clock = clock_for(torch.ones(1024), l2, activations)
    with Reads():
        clock([lambda: done.append("call")] * 2)
    assert done == [*before, "call"] * 2
