import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.search import SAMPLERS, Search, minimize

SPACE = {"a": [1, 2, 4, 8], "b": [0, 1, 2]}
every_sampler = pytest.mark.parametrize("sampler", SAMPLERS)


def cost(config):
    return 1 + abs(config["a"] - 4) + config["b"]


def drain(search, measure=lambda _: 1.0, most=10_000):
    asked = []
    while len(asked) < most and (config := search.ask()) is not None:
        asked.append(config)
        search.tell(config, measure(config))
    return asked


@every_sampler
@settings(max_examples=15)
@given(shape=st.lists(st.integers(1, 3), max_size=3), seed=st.integers(), data=st.data())
def test_each_legal_config_is_proposed_exactly_once(sampler, shape, seed, data):
    space = {f"k{axis}": range(count) for axis, count in enumerate(shape)}
    legal = {point for point in itertools.product(*space.values()) if data.draw(st.booleans())}
    search = Search(space, lambda c: tuple(c.values()) in legal, seed, sampler=sampler)
    asked = drain(search, lambda config: 1 + sum(config.values()))
    assert sorted(tuple(config.values()) for config in asked) == sorted(legal)
    assert search.ask() is None


@every_sampler
def test_values_come_back_as_they_were_given(sampler):
    values = [True, 1, "1", None, (1, 2), 0.5, {"x": 1}, -3]
    asked = drain(Search({"v": [*values, 1], "w": "text"}, sampler=sampler))
    assert sorted(repr(config["v"]) for config in asked) == sorted(map(repr, values))
    assert {config["w"] for config in asked} == {"text"}


@every_sampler
def test_configs_with_one_key_are_one_trial(sampler):
    asked = drain(Search(SPACE, sampler=sampler, key=lambda config: config["b"] or None))
    assert sorted(config["b"] for config in asked) == [0, 1, 2]


@every_sampler
@pytest.mark.parametrize("prior", [None, lambda _, config: cost(config)])
def test_pending_configs_are_not_repeated(sampler, prior):
    search = Search(SPACE, sampler=sampler, prior=prior)
    told = drain(search, cost, most=7)
    pending = list(iter(search.ask, None))
    assert len({str(config) for config in told + pending}) == len(told + pending) == 12
    for config in reversed(pending):
        search.tell(config, cost(config))
    assert search.study.best_value == 1


@every_sampler
def test_a_study_is_rebuilt_from_a_record(sampler):
    search = Search({"tile": [(1, 2), (3, 4)], "b": [0, 1]}, sampler=sampler)
    search.tell({"tile": [1, 2], "b": 0}, 5.0)  # as JSON gives it back
    search.tell({"tile": [3, 4], "b": 0}, None)
    search.tell({"tile": [9, 9], "b": 1}, 0.1)  # no longer in the space
    assert sorted(tuple(config.values()) for config in drain(search)) == [((1, 2), 1), ((3, 4), 1)]
    assert search.study.best_value == 1


@every_sampler
def test_legal_starts_come_first(sampler):
    starts = [{"a": 8, "b": 2}, {"a": 1, "b": 1}, {"a": 3, "b": 0}, {"a": 2, "b": 0}]
    search = Search(SPACE, lambda config: config["a"] > 1, sampler=sampler, starts=starts)
    assert drain(search, most=2) == [starts[0], starts[3]]


@every_sampler
def test_a_huge_sparse_space_is_searched_the_same_for_one_seed(sampler):
    space = {f"k{axis}": range(10) for axis in range(12)}

    def run(seed):
        search = Search(space, lambda c: c["k0"] == c["k1"] == 9, seed, sampler=sampler)
        return drain(search, lambda config: 1 + sum(config.values()), most=14)

    asked = run(1)
    assert len({str(config) for config in asked}) == 14
    assert all(config["k0"] == config["k1"] == 9 for config in asked)
    assert asked == run(1) != run(2)


@every_sampler
def test_legal_configs_that_no_draw_would_hit_are_found_from_the_smallest(sampler):
    space = {f"k{axis}": range(10) for axis in range(12)}
    search = Search(space, lambda config: sum(config.values()) <= 3, sampler=sampler)
    assert len({str(config) for config in drain(search, most=12)}) == 12


def test_numpy_values_and_sets_search_like_plain_lists():
    def run(space, seed):
        return drain(Search(space, seed=seed), lambda config: config["a"])

    plain = run({"a": [1, 2, 4], "b": ["p", "q", "r", "s"]}, 7)
    assert run({"a": np.array([4, 1, 2]), "b": set("sqpr")}, np.int64(7)) == plain


def test_grid_goes_in_order():
    asked = drain(Search({"a": [8, 1], "b": ["y", "x"]}, sampler="grid"))
    assert [tuple(config.values()) for config in asked] == [(1, "y"), (1, "x"), (8, "y"), (8, "x")]


def test_minimize_keeps_to_its_budget_and_returns_the_best_it_measured():
    measured = []
    best = minimize(SPACE, lambda config: measured.append(config) or cost(config), trials=5)
    assert len(measured) == 5
    assert best == min(measured, key=cost)


@pytest.mark.parametrize("failure", [None, math.nan, math.inf, 0, -1.0, "slow", ZeroDivisionError])
def test_a_failure_never_wins(failure):
    def measure(config):
        if config["b"] > 0:
            return cost(config)
        return 1 / 0 if failure is ZeroDivisionError else failure

    assert minimize(SPACE, measure) == {"a": 4, "b": 1}


def test_when_all_fail_the_last_error_is_the_cause():
    with pytest.raises(ValueError, match="All 12 configs failed") as raised:
        minimize(SPACE, lambda config: config["misspelt"])
    assert isinstance(raised.value.__cause__, KeyError)


def test_ctrl_c_is_not_a_failed_trial():
    def measure(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        minimize(SPACE, measure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: minimize(SPACE, cost, legal=lambda _: False), "No legal config"),
        (lambda: minimize(SPACE, cost, trials=0), "at least 1"),
        (lambda: minimize({"a": []}, cost), "'a' has no values"),
        (lambda: minimize({"a": range(10**12)}, cost), "'a' has more than 131,072"),
        (lambda: minimize([1, 2], cost), "not a list"),
        (lambda: minimize(SPACE, lambda _: -1), "positive number, .* gave -1"),
        (lambda: minimize(SPACE, cost, history=[({"a": 1}, 2.0)]), r"history holds \(context"),
        (lambda: Search(SPACE, sampler="bayes"), "guided, tpe, random, grid"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
