"""Quick slices of the two experiments that prove the validator."""

import random
import re
from collections import Counter
from contextlib import closing
from functools import partial

import pytest

import autotune
from autotune import Problem, Schedule
from autotune.errors import Failure
from autotune.runner.validation import repack_rounds
from experiments.validator.edits import EDITS, drop_barrier, drop_flag_pair
from experiments.validator.harmless import compare_with_original
from experiments.validator.mutants import Mutant, draw_mutants, judge
from experiments.validator.random_variants import CHIP, Variant, emulator_worker, failures


@pytest.fixture(scope="module")
def worker():
    with closing(emulator_worker()) as worker:
        yield worker


@pytest.fixture(scope="module")
def mixed():
    """Both kinds of core, nested K loops, tails, and several tiles a core: every edit applies."""
    problem = Problem(m=70, n=75, k=450, dtype="int8", scale="channel", token_scale=True)
    schedule = Schedule(block_m=32, block_n=32, block_k=32, l1_k=96, cores=2, rule_mask=16 | 256)
    return Variant(problem, schedule, autotune.generate(problem, schedule))


def test_random_variants_pass(worker):
    assert failures(worker, range(12), Counter()) == []


def test_no_mutant_of_random_variants_escapes(worker):
    for mutant in draw_mutants(range(2)):
        fate, reason = judge(worker, mutant)
        assert fate not in ("escaped", "does not compile"), f"{mutant}\n{reason}"


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit.__name__)
def test_each_kind_of_edit_is_caught_and_then_cannot_be_shown_harmless(worker, mixed, edit):
    sources = list(edit(mixed.source))
    random.Random(0).shuffle(sources)
    for source in sources:
        mutant = Mutant(0, mixed, edit.__name__, source)
        fate, reason = judge(worker, mutant)
        assert fate != "escaped", f"{mutant}\n{reason}"
        if fate == "caught":
            by = "second detector" if edit in (drop_flag_pair, drop_barrier) else "at M"
            with pytest.raises(Failure, match=by):
                worker.call(partial(compare_with_original, mixed, source))
            return
    pytest.fail("no edit of this kind does harm")


def test_a_needless_barrier_is_shown_harmless(worker, mixed):
    source = mixed.source.replace("PipeBarrier<PIPE_ALL>();", "")
    assert judge(worker, Mutant(0, mixed, "drop_barrier", source)) == ("harmless", "")


def test_a_fault_in_reusing_the_last_repack_slot_is_caught_as_a_winner(worker):
    problem = Problem(m=16, n=32, k=1001, dtype="fp16")
    schedule = Schedule(block_m=16, block_n=32, block_k=64, l1_k=256, repack=1)
    variant = Variant(problem, schedule, autotune.generate(problem, schedule))
    source = re.sub(r"\w+Flag<HardEvent::MTE3_MTE2>\(FLAG_REPACK \+ 3\);", "", variant.source)
    fate, reason = judge(worker, Mutant(0, variant, "drop_flag_pair", source))
    assert fate == "caught as a winner"
    assert f"at M = {repack_rounds(problem, schedule.to_dict(), CHIP.cores)}: " in reason


def test_too_low_a_limit_on_the_groups_tiles_is_caught_as_a_winner(worker):
    problem = Problem(m=192, n=32, k=32, dtype="int8", groups=3)
    schedule = Schedule(block_m=64, block_n=32, block_k=32, l1_k=32)
    variant = Variant(problem, schedule, autotune.generate(problem, schedule))
    source = variant.source.replace("tilesM = (m + TILE_M - 1) /", "tilesM = m /", 1)
    fate, reason = judge(worker, Mutant(0, variant, "skip_tail", source))
    assert (fate, reason.partition(":")[0]) == ("caught as a winner", "with one row in each group")


def test_a_bias_that_rounds_far_down_silus_slope_raises_no_alarm(worker):
    assert failures(worker, [202265], Counter()) == []
