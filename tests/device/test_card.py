"""What only a real card can show. Run these with `pytest -m card`."""

import pytest

import autotune
from autotune.doctor import conformance
from autotune.runner.pool import Pool
from autotune.space import Problem, Schedule
from tests.device.kinds import WITH_LIBRARY

pytestmark = pytest.mark.card

SCHEDULE = Schedule(block_m=16, block_n=32, block_k=64, l1_k=64)


@pytest.fixture(scope="module")
def pool():
    with Pool("npu") as pool:
        yield pool


def test_every_conformance_kernel_is_right(pool):
    rows = conformance.run(pool, list(conformance.suite()))
    assert {row["name"]: row["reason"] for row in rows if row["status"] != "ok"} == {}


@pytest.mark.parametrize("problem", WITH_LIBRARY)
def test_the_library_takes_the_call_that_it_is_compared_by(pool, problem):
    source = autotune.generate(problem, SCHEDULE, pool.target.chip)
    outcomes = pool.compare(problem, [source, None]).result()
    assert [outcome.reason for outcome in outcomes if not outcome.ok] == []


def test_a_search_caches_a_measured_winner(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("problems: {m: 16, n: 512, k: 1024, dtype: int8}\nsearch: {trials: 4}")
    [result] = autotune.tune(config)
    assert result.library_us > 0
    best = autotune.best_config(Problem(m=16, n=512, k=1024, dtype="int8"), result.chip)
    assert (best.origin, best.time_us) == ("measured", result.time_us)
