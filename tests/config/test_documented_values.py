"""Whatever the docs allow for a knob or a key is searched, or refused by its name."""

import json
import re
from dataclasses import MISSING

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotune.config import Config, SearchOptions, load
from autotune.config.model import USE_KEYS
from autotune.errors import UserError
from autotune.model.constants import Constants
from autotune.model.ranking import shortlist
from autotune.search import Search
from autotune.space import CHIPS, Problem
from autotune.space.options import Choice, Number, Real, options_of
from autotune.space.problem import FIELDS
from autotune.space.schedule import KNOBS
from autotune.tuning.budget import budgets
from tests.tuning.conftest import pool, search, write_config  # noqa: F401

PROBLEM = {"m": 40, "n": 96, "k": 256, "dtype": "int8"}


def values_of(option):
    if isinstance(option, Choice):
        return list({str(meaning): word for word, meaning in option.spellings.items()}.values())
    if isinstance(option, Number | Real):
        is_short = option.high - option.low < 16
        some = range(option.low, option.high + 1) if is_short else (option.low, 64)
        some = [*some, *[option.high] * (option.high < 2**16)]  # the others have no documented end
        return [*dict.fromkeys([*some, *{option.default} - {MISSING, None}])]
    return [option.default] if option.default not in (MISSING, None) else [3]


SETTINGS = [
    (place, name, value)
    for place, options in {
        "space": KNOBS,
        "problems": FIELDS | USE_KEYS,
        "search": options_of(SearchOptions),
        "top": options_of(Config),
    }.items()
    for name, option in options.items()
    for value in values_of(option)
] + [("top", "chip", name) for name in [*CHIPS, "910B3/1"]]


def config_with(chosen):
    parts = {"top": {}, "problems": dict(PROBLEM), "space": {}, "search": {}}
    for place, name, value in chosen:
        parts[place][name] = value
    return parts.pop("top") | parts


def first_variant(folder, chosen):
    """All of a search's steps before a kernel runs. None where a setting is refused by name."""
    (folder / "job.yaml").write_text(json.dumps(config_with(chosen)))
    names = "|".join(name for _, name, _ in chosen)
    try:
        config = load(folder / "job.yaml")
    except UserError as error:
        assert re.search(rf"\b({names}|problems)\b", str(error)), error
        return None
    [(problem, options)] = budgets(config).items()
    variants = config.variants(problem, config.chip or "Ascend910B3")
    starts = [each.to_dict() for each in shortlist(variants.space, 1, Constants())]
    if not starts:
        assert variants.space.faults({knob: values[0] for knob, values in variants.knobs.items()})
        return None
    keywords = {"legal": variants.space.legal, "starts": starts, "sampler": options.sampler}
    asked = Search(variants.knobs, seed=options.seed, **keywords).ask()
    assert variants.contains(asked)
    return asked


@pytest.mark.parametrize("place", ["space", "problems", "search", "top"])
def test_each_value_alone(tmp_path, place):
    found = {x: first_variant(tmp_path, [x]) for x in SETTINGS if x[0] == place}
    defaults = {("space", name, knob.default) for name, knob in KNOBS.items()}
    assert any(found.values()) and all(found[x] for x in defaults & found.keys())


@settings(max_examples=25)
@given(st.lists(st.sampled_from(SETTINGS), min_size=2, max_size=5))
def test_values_together(tmp_path, chosen):
    first_variant(tmp_path, chosen)


def test_all_defaults_written_out_give_a_winner(search):  # noqa: F811
    space = {name: knob.default for name, knob in KNOBS.items() if knob.default is not MISSING}
    config = {"problems": Problem(**PROBLEM).to_dict(), "space": space, "search": {"trials": 2}}
    [result] = search(config)
    assert result.schedule.cores == 0 and result.time_us


def test_a_tile_that_can_never_fit_is_named_and_nothing_is_tried(search):  # noqa: F811
    problem = {"m": 1024, "n": 1024, "k": 256}
    [result] = search({"problems": problem, "space": {"block_m": 512, "block_n": 512}})
    assert result.trials == 0 and len(result.notes) == 2
    assert re.search("L0C needs .* block_m 512, block_n 512$", result.notes[1])
