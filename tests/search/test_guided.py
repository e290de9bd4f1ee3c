"""The guided sampler on a landscape of 32,768 configs whose best time is 1."""

import math
import random
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pytest

from autotune.search import Search, minimize
from autotune.search.gaussian import GaussianProcess
from autotune.search.hints import nearest_pasts
from tests.search.test_search import drain

SIZES = [2**power for power in range(8)]
SPACE = {"x": SIZES, "y": SIZES, "z": SIZES, "idle": range(16), "mode": ["a", "b", None, True]}


def bowl(config, x=16):
    gaps = [math.log2(config[knob] / best) for knob, best in {"x": x, "y": 4, "z": 64}.items()]
    return (1 + 0.1 * sum(gap**2 for gap in gaps)) * (1 if config["mode"] is None else 1.3)


def past(context, measure, count=60):
    rng = random.Random(0)
    configs = [{knob: rng.choice(values) for knob, values in SPACE.items()} for _ in range(count)]
    return [(context, config, measure(config)) for config in configs]


def mean_best(trials, **options):
    runs = [drain(Search(SPACE, seed=seed, **options), bowl, trials) for seed in range(3)]
    return np.mean([min(map(bowl, run)) for run in runs])


def test_it_finds_what_random_search_misses():
    assert mean_best(35) < 1.1 < mean_best(35, sampler="random")


def test_a_right_prior_is_followed_at_once_on_any_time_scale():
    assert mean_best(2, prior=lambda _, config: 1e6 * bowl(config)) == 1


def test_a_wrong_prior_is_corrected():
    assert mean_best(25, prior=lambda _, config: bowl(config, x=1)) < 1.05


def test_the_nearest_context_teaches_most_whatever_its_time_scale():
    history = past((100,), lambda c: 1e3 * bowl(c)) + past((1,), lambda c: bowl(c, x=1) / 1e3)
    assert Search(SPACE, context=(128,), history=history).ask()["x"] >= 8
    assert Search(SPACE, context=(1,), history=history).ask()["x"] <= 2


def test_misleading_history_is_overcome():
    assert mean_best(40, history=past(None, lambda config: 1 / bowl(config))) < 1.2


def test_history_is_measured_again_and_may_lie_outside_the_space():
    outside = {"x": 17, "y": 4, "z": 64, "idle": 0, "mode": None, "gone": 1}
    history = [*past("s", bowl), ("s", outside, 0.5), ("s", {}, 1), ("t", outside, None)]
    best = minimize(SPACE, bowl, trials=1, context="s", history=iter(history))
    assert best["x"] in SIZES
    assert bowl(best) == 1


def test_history_from_a_space_with_other_knobs_still_teaches():
    history = [
        ("old", {"x": x, "y": y, "gone": 1}, bowl({"x": x, "y": y, "z": 64, "mode": None}))
        for x in SIZES
        for y in SIZES
    ]
    asked = drain(Search(SPACE, history=history), bowl, 4)
    assert all(8 <= config["x"] <= 32 and 2 <= config["y"] <= 8 for config in asked)
    assert len({config["z"] for config in asked}) > 1


def test_a_penalty_in_history_hides_nothing():
    history = past(None, lambda config: 1e12 if config["x"] == 1 else bowl(config), count=100)
    assert mean_best(5, history=history) < 1.15


def test_history_lends_the_prior_its_error_and_not_another_contexts_best():
    def prior(x, config):  # knows how the best x follows the context, and nothing of the mode
        return bowl(config | {"mode": None}, x)

    history = past(8, lambda config: bowl(config, x=8))
    assert mean_best(2, context=16, history=history, prior=prior) == 1


def test_trials_go_to_the_knobs_that_the_prior_is_sensitive_to():
    space = {"tile": range(16, 272, 16)} | {f"idle{index}": [0, 1] for index in range(10)}
    start = {knob: values[0] for knob, values in space.items()} | {"tile": 128}

    def prior(_, config):
        return 1 + abs(config["tile"] - 128) / 1000

    search = Search(space, prior=prior, starts=[start])
    asked = drain(search, lambda config: prior(None, config), 8)
    assert len({config["tile"] for config in asked}) >= 3


def test_trials_asked_for_together_spread_out():
    search = Search({"x": range(100)}, prior=lambda _, config: 1 + config["x"] / 1e4)
    asked = sorted(search.ask()["x"] for _ in range(3))
    assert asked[0] == 0
    assert min(np.diff(asked)) > 10


def test_failures_teach_it_where_not_to_look():
    runs = [
        drain(Search(SPACE, seed=seed), lambda c: None if c["y"] > 8 else bowl(c), 35)
        for seed in range(3)
    ]
    assert np.mean([config["y"] > 8 for run in runs for config in run[15:]]) < 0.2


TILES = {f"BLOCK_{axis}": [32, 64, 128, 256] for axis in "MNK"} | {"stages": [2, 3, 4, 5]}


def on_a_gpu(config, m):
    """Large tiles pay at a large M, up to what shared memory holds."""
    height, width, depth, stages = config.values()
    waves = math.ceil(math.ceil(m / height) * (4096 // width) / 132)
    time = waves * (height * width + 150 * (height + width)) * (1 + 8 / depth + 1 / stages)
    return time if (height + width) * depth * stages <= 100_000 else None


def test_other_shapes_teach_what_fails_and_do_not_hold_it_at_their_tiles():
    history, failures = [], []
    for m in (16, 256, 8192):
        search = Search(TILES, context={"m": m, "n": 4096, "k": 4096}, history=list(history))
        tried = drain(search, partial(on_a_gpu, m=m), 20)
        history += [({"m": m, "n": 4096, "k": 4096}, x, on_a_gpu(x, m)) for x in tried]
        failures.append({tuple(x.values()) for x in tried if not on_a_gpu(x, m)})
    everything = (dict(zip(TILES, values, strict=True)) for values in product(*TILES.values()))
    best, found = (min(filter(None, (on_a_gpu(x, m) for x in xs))) for xs in (everything, tried))
    assert found < 1.03 * best
    assert failures[1] and not failures[2] & failures[1]


@pytest.mark.parametrize("seed", range(2))
def test_it_takes_the_last_step_to_a_sharp_optimum(seed):
    def measure(config):
        return 1 + sum(abs(math.log(value / 5)) for value in config.values())

    space = {name: range(1, 13) for name in "abcdef"}
    assert measure(minimize(space, measure, trials=80, seed=seed)) == 1


def test_twins_and_hopeless_configs_come_last():
    def prior(_, config):
        return 40 if config["tile"] == 5 else 1 + config["tile"] / 10

    space = {"tile": range(6), "idle": range(3)}
    search = Search(space, prior=prior, starts=[{"tile": 0, "idle": 0}])
    asked = [config["tile"] for config in drain(search, partial(prior, None), 18)]
    assert sorted(asked[:5]) == [0, 1, 2, 3, 4] and len(asked) == 18


def test_the_bits_of_a_mask_are_learnt_apart():
    def measure(config):
        return 1.1 ** (config["mask"] ^ 0b101100101).bit_count()

    found = [minimize({"mask": range(512)}, measure, trials=30, seed=seed) for seed in range(3)]
    assert found == [{"mask": 0b101100101}] * 3


def test_a_long_range_is_a_size_and_many_labels_are_no_burden():
    space = {"size": range(4096), "label": [f"v{index}" for index in range(3000)]}
    best = minimize(space, lambda config: 1 + (config["size"] / 1000 - 3) ** 2, trials=30)
    assert best["size"] == pytest.approx(3000, abs=150)


@dataclass
class Shape:
    m: int
    dtype: str = "int8"


@pytest.mark.parametrize(
    "form", [int, Shape, lambda m: [m, 0], lambda m: {"s": (m, None)}, lambda m: np.array([m])]
)
def test_contexts_are_grouped_and_ranked_by_ratio(form):
    history = [(form(m), {}, m) for m in (1, 300, 20, 300)]
    pasts = nearest_pasts(history, form(100))
    assert [[time for _, time in each.trials] for each in pasts] == [[300, 300], [20], [1]]


def test_the_process_learns_which_columns_matter_and_believes_pending_points():
    x = np.random.default_rng(0).random((60, 3))
    y, hints = np.sin(5 * x[:, 0]), np.zeros((60, 0))
    model = GaussianProcess(x[:40], y[:40], hints[:40], np.zeros(0), np.zeros(3), error=0.01)
    assert model.relevance[0] > model.relevance[1:].max() + 2
    assert model.mean(x[40:], hints[40:]) == pytest.approx(y[40:], abs=0.1)

    far = np.full((1, 3), 3.0), hints[:1]
    mean, deviation = model.predict(*far)
    model.believe(*far)
    assert model.predict(*far)[0] == pytest.approx(mean)
    assert model.predict(*far)[1] < deviation / 5
