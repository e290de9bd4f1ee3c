import pytest

from autotune import Problem
from autotune.cache import winners_for
from autotune.runner.pool import Pool
from tests.tuning.conftest import PROBLEM, recorded_trials

pytest.importorskip("torch")

PRODUCT = "c[:] = a.int() @ b.int()"


@pytest.fixture(scope="module")
def pool():
    with Pool("torch", l2="warm") as pool:
        yield pool


@pytest.fixture
def tune(search, tmp_path):
    def run(body, trials=20, **space):
        source = f"calls = []\ndef gemm(a, b, c, {', '.join(space)}):\n    {PRODUCT}\n    {body}\n"
        (tmp_path / "mine.py").write_text(source)
        config = {"kernel": "mine.py:gemm", "problems": [PROBLEM], "space": space}
        [result] = search(config | {"search": {"trials": trials}})
        return result

    return run


def test_a_miscompiling_pair_of_mask_bits_is_named_and_avoided(tune, pool):
    result = tune("c[-1, -1] += 3 * (rule_mask & 36 == 36)", rule_mask=[63, 27, 511])

    wrong = [trial for trial in recorded_trials() if not trial.outcome.ok]
    assert sorted(trial.config["rule_mask"] for trial in wrong) == [63, 511]
    assert all("bit 4 + bit 32 (rule_mask=36). 1 of" in trial.outcome.reason for trial in wrong)
    [winner] = winners_for(Problem(**PROBLEM), pool.target.chip, "mine.py:gemm")
    assert winner.config == result.schedule == {"rule_mask": 27}
    assert (winner.origin, winner.library_us) == ("measured", result.library_us)
    assert result.library_us > 0


def test_only_the_knobs_that_never_change_the_binary_are_reported(tune):
    result = tune("return f'code for {tile}'", tile=[1, 2], unused_mask=[0, 7], x=["a", "b"])

    assert [note.split()[0] for note in result.notes if "binary" in note] == ["unused_mask", "x"]


def test_an_ignored_mask_is_found_although_no_two_trials_show_it(tune):
    result = tune("return 'code'", trials=1, optimize_mask=[0, 1, 511])

    assert result.new_trials == 1
    assert [note.split()[0] for note in result.notes if "binary" in note] == ["optimize_mask"]


def test_a_kernel_that_goes_wrong_after_its_trial_cannot_win(tune):
    result = tune("calls.append(tile); c[0, 0] += len(calls) > 1", tile=[1])

    assert result.schedule is None
    assert any("failed as a finalist" in note for note in result.notes)
