"""The fields that a mixture-of-experts server needs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import autotune
from autotune import Problem
from autotune.cache import store
from tests.cache.winners import winner

SIZES = {"m": 64, "n": 128, "k": 256}
W4A8 = {"dtype": "int8", "weight_dtype": "int4"}


@given(st.data(), st.integers(1, 40), st.integers(1, 500), st.floats(1, 50))
def test_the_load_is_what_the_problem_says(data, groups, live, imbalance):
    active = data.draw(st.integers(1, min(groups, live)))
    load = {"live_rows": live, "active_groups": active, "imbalance": imbalance}
    rows = Problem(m=500, n=8, k=8, groups=groups, **load).group_rows()
    assert (len(rows), sum(rows), sum(map(bool, rows))) == (groups, live, active)
    assert abs(max(rows) - min(imbalance * live / active, live - active + 1)) < 1


def test_each_load_has_its_own_winner_and_serves_the_others_as_the_nearest():
    full, sparse, other = (Problem(**SIZES, groups=4, live_rows=x) for x in (64, 8, 9))
    store(winner(10.0, 32, full))
    store(winner(20.0, 16, sparse))
    assert [autotune.best_config(each).time_us for each in (full, sparse)] == [10.0, 20.0]
    found = autotune.best_config(other)
    assert found.origin == "nearest" and "live_rows" in found.reason


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"live_rows": 3}, "need groups"),
        ({"groups": 4, "live_rows": 65}, "more than the buffer's m"),
        ({"groups": 4, "live_rows": 2, "active_groups": 3}, "cannot fill 3"),
        ({"groups": 4, "imbalance": "nan"}, "imbalance: nan is outside"),
        ({"swiglu": True, "n": 9}, "both halves"),
        ({"swiglu": True, "dtype": "int8"}, "need a scale"),
        ({"swiglu": True, "layout_b": "nz", "n": 40}, "whole blocks of 16"),
        ({"swiglu": True, "swiglu_limit": "seven"}, "swiglu_limit: expected a number"),
        ({"swiglu": True, "token_quant": True, "out_dtype": "fp16"}, "the output is int8"),
        ({"swiglu": True, "token_quant": True, "n": 30000}, "at most 24576"),
        ({"token_quant": True}, "need swiglu"),
        (W4A8 | {"layout_b": "col"}, "packed along N"),
        (W4A8 | {"n": 12}, "multiples of 8"),
        (W4A8 | {"k": 33}, "in pairs"),
        (W4A8 | {"scale_k": 96}, "not a multiple of 64"),
        (W4A8 | {"weight_offset": True}, "needs a float dtype"),
        ({"dtype": "fp32", "weight_dtype": "int8"}, "no quantised weights"),
        ({"batch": 2, "interleave_a": 200}, "shorter than a row of 256"),
        ({"batch": 2, "interleave_a": 256, "lda": 300}, "lda: 300 is shorter than a row of 512"),
        ({"batch_invariant": True, "accumulate": "add"}, "batch_invariant"),
    ],
)
def test_a_combination_is_refused_with_its_reason(fields, message):
    with pytest.raises(ValueError, match=message):
        Problem(**SIZES | fields)
