import os
import shutil
from concurrent.futures import CancelledError

import pytest

import autotune
from autotune.errors import MachineError
from autotune.runner.job import NO_LIBRARY
from autotune.runner.pool import Pool
from tests.runner.sources import PROBLEM, SCHEDULE, launching

HANG = "for (volatile int forever = 1; forever;) {}"


@pytest.fixture(scope="module")
def pool():
    with Pool("emulator", "910b4", workers=1, timeout_s=2) as pool:
        yield pool


def test_a_right_kernel_gets_the_estimate_of_its_chip(pool):
    outcome = pool.trial(PROBLEM, autotune.generate(PROBLEM, SCHEDULE, "910b4")).result()
    estimate = autotune.estimate(PROBLEM, SCHEDULE, "910b4")
    assert (outcome.time_us, outcome.busy_us) == (estimate.time_us, estimate.busy_us)
    assert (pool.target.chip, pool.target.origin) == ("Ascend910B4", "estimated")
    assert pool.compare(PROBLEM, [None]).result() == [NO_LIBRARY]


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ({"m": "m - 1"}, "wrong", "48 of 1920 elements differ, in rows 39..39"),
        ({"statements": "return 0;"}, "wrong", ""),
        ({"statements": "return 3;"}, "wrong", "refused m = 40"),
        ({"statements": "a[5] += 1;"}, "wrong", "changed its input a"),
        ({"statements": "static int runs; if (runs++) return 3;"}, "timing_error", "refused"),
        ({"statements": "no such words"}, "compile_error", "error"),
        ({"statements": "__builtin_trap();"}, "crash", "the kernel crashed"),
        ({"statements": "__builtin__Exit(3);"}, "crash", "the worker"),
        ({"statements": HANG}, "timeout", "2 s of running the kernel"),
    ],
)
def test_a_bad_variant_is_not_timed_and_the_next_is_clean(pool, fault, status, reason):
    good, bad = launching(), launching(**fault)
    before, outcome, after = [pool.trial(PROBLEM, each).result() for each in (good, bad, good)]
    assert (outcome.status, outcome.time_us) == (status, None)
    assert reason in outcome.reason
    assert before.ok and after == before


@pytest.mark.parametrize("bad_m", ["m == 1", "m == 31", "m == 33", "m > 500"])
def test_a_winner_must_be_right_at_other_m(pool, bad_m):
    knobs = SCHEDULE.to_dict()
    assert pool.certify(PROBLEM, launching(), knobs).result().ok
    source = launching(f"if ({bad_m}) return 0;")
    assert pool.trial(PROBLEM, source).result().ok
    assert pool.certify(PROBLEM, source, knobs).result().reason.startswith("at M = ")


def test_one_bad_finalist_does_not_spoil_the_comparison(pool):
    wears_out = launching("static int calls; if (++calls > 2) return 0;")
    finalists = [launching(), wears_out, launching("__builtin_trap();"), launching(";")]
    outcomes = pool.compare(PROBLEM, finalists).result()
    assert [outcome.status for outcome in outcomes] == ["ok", "wrong", "crash", "ok"]
    assert outcomes[1].reason.startswith("after timing: ")


def test_closing_ends_running_and_queued_jobs_without_blaming_them():
    with Pool(devices=[0, 1]) as pool:
        assert (pool.target.backend, pool.slots) == ("emulator", 2)
        source = launching(HANG)
        futures = [pool.trial(PROBLEM, source) for _ in range(4)]
    for future in futures:
        with pytest.raises((MachineError, CancelledError)):
            future.result(timeout=0)


def test_a_missing_compiler_is_an_error_that_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CXX", os.devnull)
    with pytest.raises(MachineError, match="Install g"):
        Pool("emulator", workers=1)


def test_a_compiler_that_is_killed_is_not_held_against_a_variant(tmp_path, monkeypatch):
    (tmp_path / "c++").symlink_to(shutil.which("c++"))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", os.pathsep.join([str(tmp_path), os.environ["PATH"]]))
    with Pool("emulator", workers=1) as pool:
        (tmp_path / "c++").unlink()
        (tmp_path / "c++").write_text("#!/bin/sh\nkill -9 $$\n")
        (tmp_path / "c++").chmod(0o755)
        with pytest.raises(MachineError, match="could not finish"):
            pool.trial(PROBLEM, launching()).result()
