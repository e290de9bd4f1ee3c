import json
import shutil
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from autotune import NotTuned, Problem, best_config, sample_schedules
from autotune.cache import CacheWarning, store
from autotune.cache.files import RECHECK_S, memo
from autotune.space.legality import check
from autotune.version import SAME_INSTRUCTIONS
from tests.cache.winners import PROBLEM, ROOT, bare_python, install_cann, schedule, winner


def test_an_empty_cache_gives_a_legal_pick_and_writes_nothing(home):
    best = best_config(PROBLEM)
    assert (best.origin, best.time_us) == ("untuned", None)
    check(PROBLEM, best.schedule, "Ascend910B3")
    assert not home.exists()
    with pytest.raises(NotTuned, match="holds no winner"):
        best_config(PROBLEM, strict=True)


def test_a_stored_winner_is_seen_at_once():
    best_config(PROBLEM)
    store(winner())
    best = best_config(PROBLEM, chip="910b3", strict=True)
    assert (best.schedule, best.time_us, best.origin) == (schedule(), 10.0, "estimated")
    store(winner(9.0, block_m=32))
    assert best_config(PROBLEM, chip="910b3").schedule == schedule(32)


def test_a_change_of_home_is_seen_at_once(monkeypatch, tmp_path, home):
    store(winner())
    time.sleep(RECHECK_S)
    assert best_config(PROBLEM) is best_config(replace(PROBLEM))
    monkeypatch.setenv("AUTOTUNE_HOME", str(tmp_path / "other"))
    assert best_config(PROBLEM).origin == "untuned"
    monkeypatch.setenv("AUTOTUNE_HOME", str(home))
    assert best_config(PROBLEM).origin == "estimated"


def test_a_winner_from_another_process_is_seen(home):
    store(winner())
    assert best_config(PROBLEM).time_us == 10.0
    (path,) = (home / "best").iterdir()
    path.with_name("draft").write_text(json.dumps(winner(7.0).to_file()))
    path.with_name("draft").replace(path)
    time.sleep(RECHECK_S)
    assert best_config(PROBLEM).time_us == 7.0


@pytest.mark.parametrize(("m", "block_m"), [(1, 16), (15, 16), (60, 64), (1000, 128)])
def test_the_nearest_m_is_by_ratio(m, block_m):
    for tuned, block in ((16, 16), (64, 64), (1024, 128)):
        store(winner(block_m=block, problem=replace(PROBLEM, m=tuned)))
    best = best_config(replace(PROBLEM, m=m))
    assert (best.origin, best.time_us, best.schedule) == ("nearest", None, schedule(block_m))
    with pytest.raises(NotTuned, match=rf"m \(tuned for \d+, not {m}\)"):
        best_config(replace(PROBLEM, m=m), strict=True)


@pytest.mark.parametrize(("tuned", "asked"), [(16, 2048), (16, 17), (2048, 16)])
def test_tuning_one_m_makes_no_other_slower(tuned, asked):
    at = {m: Problem(m=m, n=4096, k=4096, dtype="int8") for m in (tuned, asked)}
    untuned = best_config(at[asked]).schedule
    store(replace(winner(problem=at[tuned]), config=best_config(at[tuned]).schedule.to_dict()))
    best = best_config(at[asked])
    assert (best.origin, best.schedule) == ("untuned", untuned)


@pytest.mark.parametrize(
    "change", [{"dtype": "fp16", "out_dtype": ""}, {"layout_b": "row"}, {"n": 256}, {"relu": True}]
)
def test_another_problem_is_not_passed_off_as_tuned(change):
    store(winner())
    store(winner(problem=Problem(m=3, n=5, k=7)))
    asked = replace(PROBLEM, **change)
    assert best_config(asked).origin == "untuned"
    with pytest.raises(NotTuned, match=rf"differs in {next(iter(change))} \("):
        best_config(asked, strict=True)


def test_another_chip_is_not_passed_off_as_tuned():
    store(winner())
    best = best_config(PROBLEM, "Ascend910B4")
    assert best.origin == "untuned"
    assert "chip (tuned for Ascend910B3, not Ascend910B4)" in best.reason


def test_after_a_cann_upgrade_the_schedule_is_offered_but_not_as_measured(monkeypatch, tmp_path):
    store(winner(toolchain="8.3.RC1"))
    store(winner(1.0, block_m=32))
    assert best_config(PROBLEM).origin == "measured"  # no CANN here to contradict it
    install_cann(monkeypatch, tmp_path, "8.3.RC1")
    assert best_config(PROBLEM).origin == "measured"
    install_cann(monkeypatch, tmp_path, "9.1.0")
    best = best_config(PROBLEM)
    assert (best.origin, best.time_us, best.schedule) == ("nearest", None, schedule())
    assert "toolchain (tuned for 8.3.RC1, not 9.1.0)" in best.reason
    store(winner(20.0, block_m=64, toolchain="9.1.0"))
    assert best_config(PROBLEM, strict=True).time_us == 20.0


def test_after_a_generator_upgrade_the_schedule_is_offered():
    store(winner(generator=min(SAME_INSTRUCTIONS) - 1))
    best = best_config(PROBLEM)
    assert (best.origin, best.schedule) == ("nearest", schedule())
    assert "differs in generator" in best.reason


def edited(**changes):
    return json.dumps(winner().to_dict() | changes)


DAMAGE = {
    "broken": edited()[:-20],
    "empty": "",
    "conflict": "<<<<<<< HEAD\n" + edited(),
    "nested": "[" * 100_000,
    "a list": "[]",
    "newer": edited(format=2),
    "illegal tile": edited(schedule=schedule().to_dict() | {"block_n": 4096}),
    "unknown knob": edited(schedule=schedule().to_dict() | {"warps": 4}),
    "unknown field": edited(problem=PROBLEM.to_dict() | {"sparsity": 2}),
    "no time": edited(time_us=float("nan")),
    "unknown l2": edited(l2="tepid"),
    "text for a time": edited(time_us="fast"),
    "numbers for source": edited(source=[1]),
}


@pytest.mark.parametrize("text", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_costs_one_warning_and_is_kept(home, text):
    path = home / "best" / winner().file_name
    path.parent.mkdir(parents=True)
    path.write_text(text)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for m in (16, 16, 17):
            assert best_config(replace(PROBLEM, m=m)).origin == "untuned"
        assert path.read_text() == text
        store(winner())
    assert [(w.category, str(path) in str(w.message)) for w in caught] == [(CacheWarning, True)]
    assert best_config(PROBLEM).origin == "estimated"
    assert text in [file.read_text() for file in path.parent.iterdir()]


def test_a_file_counts_for_what_it_holds_not_for_its_name(home):
    store(winner())
    (home / "best" / winner().file_name).write_text(edited(chip="Ascend910B4"))
    assert best_config(PROBLEM).origin == "untuned"


def test_a_file_saved_on_windows_is_a_hit(home):
    store(winner())
    path = home / "best" / winner().file_name
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert best_config(PROBLEM).winner == winner()


def test_any_schedule_survives_the_file():
    problem = Problem(m=100, n=640, k=4096, dtype="int8", scale="channel", bias="int32")
    for index, sampled in enumerate(sample_schedules(problem, 10)):
        store(winner(100.0 - index, problem=problem, config=sampled.to_dict()))
        assert best_config(problem).schedule == sampled


@pytest.mark.parametrize("seed", ["1", "2"])
def test_a_bare_process_hits_a_read_only_cache(home, seed):
    store(winner())
    for path in [home, *home.rglob("*")]:
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in [home, *home.rglob("*")]}
    code = (
        "from autotune import best_config; from autotune.cache import safe_source\n"
        "best = best_config(PROBLEM); print(best.origin, safe_source(best.winner), end='')"
    )
    assert bare_python(code, PYTHONHASHSEED=seed).communicate()[0] == "estimated // validated\n"
    assert {path: path.stat().st_mtime_ns for path in [home, *home.rglob("*")]} == before


def test_a_hit_leaves_out_the_slow_imports(monkeypatch, tmp_path):
    install_cann(monkeypatch, tmp_path, "9.1.0")
    store(winner())
    code = f"""
import sys
from autotune import Problem, best_config
print(best_config({PROBLEM!r}).origin, *sys.modules)
"""
    origin, *loaded = subprocess.check_output([sys.executable, "-S", "-c", code], cwd=ROOT).split()
    assert origin == b"estimated"
    assert not {b"pathlib", b"hashlib", b"difflib", b"autotune.model.ranking"} & set(loaded)


def test_threads_read_their_own_writes():
    def work(m):
        problem = replace(PROBLEM, m=m)
        for time_us in (9.0, 8.0, 7.0):
            store(winner(time_us, problem=problem))
            assert best_config(problem).time_us == time_us

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(1, 17)))


def test_an_earlier_generators_winner_is_tuned_only_where_its_text_is_trusted(home):
    store(winner(generator=SAME_INSTRUCTIONS[0]))
    assert best_config(PROBLEM).origin == "estimated"
    shutil.rmtree(home / "trusted")
    memo.forget()
    assert best_config(PROBLEM).origin == "nearest"


def test_a_winner_for_a_light_load_is_not_offered_for_a_full_buffer():
    full = Problem(m=2048, n=1024, k=1024, dtype="bf16", groups=8)
    light = replace(full, live_rows=8)
    store(winner(block_m=16, problem=light))
    assert (best_config(light).origin, best_config(full).origin) == ("estimated", "untuned")
