import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from autotune import best_config, generate
from autotune.cache import Result, safe_source, store, winners_for
from autotune.cache.files import receipt
from autotune.cache.sharing import all_winners, read_shared
from autotune.version import SAME_INSTRUCTIONS
from tests.cache.winners import PROBLEM, ROOT, bare_python, schedule, winner

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.mark.parametrize(
    ("new", "retimed", "kept_us"),
    [
        (winner(9.0, block_m=32), [], 9.0),
        (winner(11.0, block_m=32), [], 10.0),  # a narrower space loses nothing
        (winner(11.0, block_m=32), [schedule().to_dict()], 11.0),
        (winner(11.0), [], 11.0),  # the same kernel, timed again
        (winner(11.0, block_m=32, l2="warm"), [], 11.0),
        (winner(11.0, block_m=32, toolchain="9.1.0"), [], 11.0),
    ],
)
def test_what_a_second_search_leaves(new, retimed, kept_us):
    store(winner(10.0))
    assert store(new, retimed).time_us == kept_us
    assert best_config(PROBLEM).time_us == kept_us


def test_an_estimate_never_replaces_a_measurement():
    store(winner(10.0, toolchain="9.1.0"))
    store(winner(1.0, block_m=32), retimed=[schedule().to_dict()])
    assert (best_config(PROBLEM).origin, best_config(PROBLEM).time_us) == ("measured", 10.0)
    assert [found.time_us for found in winners_for(PROBLEM, "Ascend910B3")] == [10.0, 1.0]


WRITER = """
import os, sys
from dataclasses import replace
from autotune.cache import store
from tests.cache.winners import *
job = int(sys.argv[1])
if job == 5:
    os.fsync = lambda _: os.kill(os.getpid(), 9)
for step in range(10):
    store(winner(100.0 - step, problem=replace(PROBLEM, m=job)))
    store(winner(100.0 + job - 10 * step, block_m=16 * job))
"""


def test_four_writers_and_a_fifth_killed_while_saving(home):
    jobs = [subprocess.Popen([sys.executable, "-c", WRITER, job], cwd=ROOT) for job in "51234"]
    assert [job.wait() for job in jobs] == [-signal.SIGKILL, 0, 0, 0, 0]
    times = {found.problem.m: found.time_us for found in all_winners()}
    assert times == {1: 91.0, 2: 91.0, 3: 91.0, 4: 91.0, 16: 11.0}
    assert len([json.loads(path.read_text()) for path in home.glob("best/*.json")]) == 5


def test_source_validated_here_is_trusted():
    store(winner())
    assert safe_source(best_config(PROBLEM).winner) == "// validated\n"


@pytest.mark.parametrize(
    "edit",
    [
        {"source": "// edited\n"},
        {"config": schedule(32).to_dict()},
        {"problem": replace(PROBLEM, k=512)},
    ],
)
def test_edited_source_is_generated_anew(edit):
    store(winner())
    edited = replace(winner(), **edit)
    assert safe_source(edited) == generate(edited.problem, edited.schedule)


def test_an_older_generators_source_is_generated_anew():
    old = store(winner(generator=min(SAME_INSTRUCTIONS) - 1))
    assert safe_source(old) == generate(PROBLEM, schedule())


def test_without_tvm_foreign_source_is_refused():
    code = """
from autotune.cache import safe_source
try:
    safe_source(winner())
except ValueError as error:
    print(error)
"""
    assert "autotune cache import" in bare_python(code).communicate()[0]


def test_format_1_still_opens_under_its_names():
    stored = {
        path.name: Result.from_file(json.loads(path.read_text()))
        for path in (FIXTURES / "best").iterdir()
    }
    assert [found.file_name for found in stored.values()] == list(stored)
    generated, own = sorted(stored.values(), key=lambda found: found.kernel or "")
    assert (generated.problem, generated.schedule) == (PROBLEM, schedule())
    assert (generated.origin, generated.time_us, generated.library_us) == ("measured", 10.0, 11.0)
    assert (own.kernel, own.config) == ("mine.py:gemm", {"BLOCK_M": 64, "multibuffer": True})
    assert read_shared(FIXTURES / "export.json") == [generated, own]
    assert (FIXTURES / "trusted" / Path(receipt(generated)).name).exists()


def test_a_narrower_search_does_not_hide_a_faster_winner_of_an_earlier_generator():
    old = store(winner(5.0, toolchain="9.1.0", generator=SAME_INSTRUCTIONS[0]))
    assert store(winner(50.0, block_m=32, toolchain="9.1.0")) == old
    assert best_config(PROBLEM).time_us == 5.0
    store(winner(6.0, toolchain="9.1.0"))  # the same schedule, timed again
    assert best_config(PROBLEM).time_us == 6.0


def test_a_stored_winner_gives_its_files_keys():
    store(winner())
    assert {"format", "l2", "source"} <= best_config(PROBLEM).winner.to_dict().keys()
