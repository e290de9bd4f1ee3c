import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from autotune import Problem, Schedule
from autotune.config import Config, Entry, SearchOptions
from autotune.report.page import render_page
from autotune.report.tuned import read_tuned
from autotune.runner.job import Outcome, Target
from autotune.space.listing import Use
from autotune.tuning.budget import budgets
from autotune.tuning.explore import history_for
from autotune.tuning.record import Record, Trial, read_record, record_path

EMULATOR = Target("emulator", "Ascend910B3", "emulator")
CARD = Target("npu", "Ascend910B3", "8.5.0", device="npu")


@pytest.fixture
def record(home):
    home.mkdir()
    with closing(Record(record_path())) as record:
        yield record


def study_of(record, m=16, target=EMULATOR, kernel="gemm.cpp"):
    return record.open_study("test", Problem(m=m, n=64, k=64), target, kernel, "1")


def trial(number, reason=""):
    return Trial({"knob": number}, str(number), Outcome(reason=reason, time_us=number + 1.0), 0, 1)


def test_reading_an_unused_home_creates_nothing(home):
    with read_record() as record:
        assert record.studies() == []
    assert not home.exists()


def test_a_record_of_format_1_opens_and_takes_more_trials(home):
    write_format_1(home)
    problem = Problem(m=40, n=96, k=256, dtype="int8", layout_b="nz")

    with closing(Record(record_path())) as record:
        estimated, measured = record.studies()
        assert record.open_study("stored", problem, CARD, "mine.py:gemm", "1a2b3c4d") == measured
        assert (estimated.problem, estimated.target.constants) == (problem, "3fa1c07e")
        baseline, passed, wrong = record.trials(estimated)
        assert baseline.is_baseline and Schedule(**passed.config).block_n == 96
        assert (passed.outcome.time_us, passed.outcome.busy_us["M"]) == (6.1, 0.2)
        assert (wrong.outcome.status, wrong.outcome.time_us) == ("wrong", None)
        assert record.repeats(estimated) == [(passed.config | {"rule_mask": 255}, passed.digest)]
        result = record.result(estimated)
        assert (result.finalists, result.names) == ((passed.id,), ("qkv",))
        assert record.result(measured) is None and record.studies(unlogged=True) == [measured]
        added = record.add(measured, trial(1))
        assert [each.id for each in record.trials(measured)] == [4, added.id]


def test_targets_never_share_trials(record):
    added = record.add(study_of(record), trial(1))

    assert record.trials(study_of(record)) == [added]
    assert record.trials(study_of(record, target=CARD)) == []


def test_a_full_disk_is_a_plain_error_and_loses_no_trial(record):
    study = study_of(record)
    first = record.add(study, trial(0))
    record._db.execute("PRAGMA max_page_count = 1")  # the file may not grow

    with pytest.raises(OSError, match=r"trials\.db: database or disk is full"):
        record.add(study, trial(1, reason="x" * 10_000))
    with read_record() as reopened:
        assert reopened.trials(study) == [first]


def test_a_newer_or_damaged_record_is_refused_and_left_alone(home):
    home.mkdir()
    with closing(sqlite3.connect(record_path())) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(ValueError, match="format 99; upgrade"):
        Record(record_path())

    record_path().write_text("not a database")
    with pytest.raises(OSError, match=r"trials\.db"):
        Record(record_path())
    assert record_path().read_text() == "not a database"


def write_format_1(home):
    home.mkdir()
    with closing(sqlite3.connect(record_path())) as db:
        db.executescript((Path(__file__).parent / "fixtures" / "trials-1.sql").read_text())


def test_any_changed_byte_gives_a_report_or_names_the_file(home):
    write_format_1(home)
    whole, rng, refused = record_path().read_bytes(), random.Random(0), 0
    for place in rng.sample([at for at, byte in enumerate(whole) if byte], 250):
        changed = bytes([whole[place] ^ 1 << rng.randrange(8)])
        record_path().write_bytes(whole[:place] + changed + whole[place + 1 :])
        try:
            render_page(read_tuned(None, []))
        except ValueError as error:
            assert "trials.db" in str(error) or "holds no search" in str(error)
            refused += 1
    assert 50 < refused < 250


def test_a_failures_command_follows_a_moved_home(record, home):
    reason = "Wrong. Reproduce with: sh '/old home/failures/1x2x3-ab-cd/reproduce.sh'"
    record.add(study := study_of(record), trial(0, reason))
    [found] = record.trials(study)
    assert found.outcome.reason.endswith(f"sh {home}/failures/1x2x3-ab-cd/reproduce.sh")


def test_history_is_the_nearest_shapes_and_this_shapes_estimates(record):
    for m in (1, 3, 9, 16, 20, 40, 900, 5000):
        record.add(study_of(record, m), trial(m))
    record.add(study_of(record, kernel="mine.py:gemm"), trial(0))

    history = list(history_for(record, study_of(record, 16, CARD)))

    assert [config["knob"] for _, config, _ in history] == [16, 20, 9, 40, 3, 1]
    assert history[0][0].target.toolchain == "emulator"


def trials_for(*entries):
    config = Config(name="test", problems=entries, search=SearchOptions(trials=20))
    return [options.trials for options in budgets(config).values()]


def counted(problem, count):
    return Entry(problem, (Use(count=count),))


def test_counts_move_the_budget_to_where_the_time_goes():
    small, large = Problem(m=16, n=512, k=512), Problem(m=256, n=16384, k=16384)

    assert trials_for(Entry(small), Entry(large)) == [20, 20]
    assert trials_for(counted(small, 2), Entry(large)) == [10, 30]
    assert trials_for(counted(small, 10**6), Entry(large)) == [30, 10]


def test_prefill_takes_nothing_from_decode():
    decode, prefill = (counted(Problem(m=m, n=4096, k=4096), 32) for m in (16, 4096))
    experts = Entry(Problem(m=2048, n=4096, k=4096, groups=64), (Use(count=32, step=256),))

    assert trials_for(decode, prefill) == [20, 20]
    assert trials_for(decode, experts, prefill) == [10, 30, 20]
