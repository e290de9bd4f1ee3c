from hypothesis import given
from hypothesis import strategies as st

from autotune.space import Rule
from autotune.tuning.blame import smallest_mask
from tests.tuning import broken_generator
from tests.tuning.conftest import config_of, recorded_trials, reproduce


@given(st.lists(st.integers(0, 511), min_size=1, max_size=3), st.integers(0, 511), st.data())
def test_the_mask_found_is_wrong_and_none_is_smaller(faults, noise, data):
    def is_wrong(mask):
        return any(mask & fault == fault for fault in faults)

    mask = faults[0] | noise
    found = smallest_mask(mask, is_wrong, data.draw(st.lists(st.integers(1, 511), max_size=2)))

    assert found & mask == found
    assert found in faults
    assert not any(is_wrong(found & ~(1 << bit)) for bit in range(9) if found >> bit & 1)
    fewest = min(fault.bit_count() for fault in faults if fault & mask == fault)
    assert found.bit_count() == fewest or fewest > 2


def test_a_broken_rule_is_named_and_its_failure_can_be_reproduced(search, monkeypatch):
    broken_generator.install(monkeypatch, broken_generator.forgets_to_rotate)
    [result] = search(config_of(rule_mask=[57, 57 - Rule.stagger_k]))

    [wrong] = [trial.outcome for trial in recorded_trials() if not trial.outcome.ok]
    assert wrong.reason.startswith("To blame: stagger_k (rule_mask=16).")
    assert "of 3840 elements differ, in rows 0..39 and columns 0..95" in wrong.reason
    assert "the largest difference is" in wrong.reason
    assert not result.schedule.rule_mask & Rule.stagger_k

    again = reproduce(wrong.reason)
    assert again.returncode == 1
    assert "of 3840 elements differ" in again.stdout
