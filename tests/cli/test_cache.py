import json
from dataclasses import replace

import pytest

from autotune import best_config, generate
from autotune.cache import store
from autotune.cache.sharing import all_winners, bundle
from autotune.version import GENERATOR, SAME_INSTRUCTIONS
from tests.cache.winners import PROBLEM, bare_python, install_cann, schedule, winner
from tests.cli.running import run


def at(m):
    return replace(PROBLEM, m=m)


def test_list(home):
    assert str(home) in run("cache", "list").stdout
    store(winner(generator=min(SAME_INSTRUCTIONS) - 1))
    store(winner(chip="[bold]GPU[/x]", kernel="a.py:f", toolchain="t", config={"B": ":smile:"}))
    text = run("cache", "list").stdout
    assert "48x128x64" in text
    assert "estimated, outdated" in text
    assert "[bold]GPU[/x]" in text
    assert "a.py:f B=:smile:" in text
    assert len(json.loads(run("cache", "list", "--json").stdout)["results"]) == 2


def test_merging_keeps_measured_over_estimated_then_the_faster(tmp_path, monkeypatch):
    card = {"toolchain": "9.1.0"}
    theirs = [(1, 5.0, {}), (2, 50.0, card), (3, 5.0, card), (4, 50.0, card), (5, 5.0, {})]
    for m, time_us, where in theirs:
        store(winner(time_us, block_m=32, problem=at(m), **where))
    run("cache", "export", tmp_path / "theirs.json")

    monkeypatch.setenv("AUTOTUNE_HOME", str(tmp_path / "ours"))
    for m, where in [(1, card), (2, {}), (3, card), (4, card)]:
        store(winner(10.0, problem=at(m), **where))
    assert (
        "3 added, 1 replaced ours, 1 no" in run("cache", "import", tmp_path / "theirs.json").stdout
    )
    assert [best_config(at(m)).time_us for m in range(1, 6)] == [10.0, 50.0, 5.0, 10.0, 5.0]


@pytest.mark.parametrize("part", [".", "best", f"best/{winner().file_name}"])
def test_imported_source_is_replaced_and_then_runs_without_tvm(tmp_path, monkeypatch, home, part):
    store(winner(source="// theirs\n"))
    monkeypatch.setenv("AUTOTUNE_HOME", str(tmp_path / "ours"))
    run("cache", "import", home / part)
    code = (
        "from autotune import best_config; from autotune.cache import safe_source\n"
        "print(safe_source(best_config(PROBLEM).winner), end='')"
    )
    assert bare_python(code).communicate()[0] == generate(PROBLEM, schedule())


def test_import_skips_a_bad_winner_and_refuses_a_bad_file(tmp_path):
    stored = bundle([winner(), winner(problem=at(1))])
    stored["winners"][0]["schedule"]["block_n"] = 4096
    (tmp_path / "some.json").write_text(json.dumps(stored))
    (tmp_path / "newer.json").write_text(json.dumps(stored | {"format": 2}))
    with pytest.warns(UserWarning, match=r"some\.json, winner 1: illegal schedule"):
        refused = run("cache", "import", tmp_path / "some.json", tmp_path / "newer.json", status=2)
        assert "newer.json: it has format 2" in refused.stderr
        assert all_winners() == []
        run("cache", "import", tmp_path / "some.json")
    assert [found.problem.m for found in all_winners()] == [1]


def test_prune(monkeypatch, tmp_path):
    install_cann(monkeypatch, tmp_path, "9.1.0")
    hidden = [winner(), winner(toolchain="8.3"), winner(generator=min(SAME_INSTRUCTIONS) - 1)]
    only_outdated = [winner(problem=at(1), toolchain="8.3")]
    staying = [winner(toolchain="9.1.0"), winner(problem=at(1)), winner(generator=GENERATOR + 1)]
    for each in hidden + only_outdated + staying:
        store(each)

    def left():
        return {found.file_name for found in all_winners()}

    assert "Would delete 3 winners" in run("cache", "prune", "--dry-run").stdout
    assert len(left()) == 7
    run("cache", "prune")
    assert left() == {each.file_name for each in only_outdated + staying}
    run("cache", "prune", "--outdated")
    assert left() == {each.file_name for each in staying}
