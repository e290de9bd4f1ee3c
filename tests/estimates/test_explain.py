import itertools
import json

import pytest

from autotune import Problem, Schedule, estimate
from autotune.model.bound import find_bound
from autotune.model.constants import Constants
from autotune.space.legality import check
from tests.cli.running import run

PROBLEM = Problem(m=512, n=1024, k=1024, dtype="fp16")
SCHEDULE = Schedule(block_m=128, block_n=256, block_k=64, l1_k=256)
SHAPE = ("--m", 512, "--n", 1024, "--k", 1024, "--dtype", "fp16")
TILES = ("--block-m", 128, "--block-n", 256, "--block-k", 64, "--l1-k", 256)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_shows_buffers_pipes_and_the_bound():
    text = run("explain", *SHAPE, *TILES, "--chip", "910b4").stdout
    words = {line.split()[0]: line.split() for line in text.splitlines() if line}
    assert words["L0A"] == ["L0A", "32,768", "65,536", "50%"]
    assert {"L1", "L0B", "L0C", "scalar", "mte2", "mte1", "cube", "fixpipe"} <= set(words)
    assert "estimated time" in text and "only 16 of 20 cores have work" in text
    assert "no published timing covers" not in text
    text = run("explain", "--m=16", *SHAPE[2:], *TILES, "--chip", "910b4").stdout
    assert "note: no published timing covers a 910B4 below M = 128" in text


def test_the_timeline_holds_each_pipe_s_busy_time(tmp_path):
    facts = json.loads(run("explain", *SHAPE, *TILES, "--json", "--timeline", "t.json").stdout)
    assert facts["time_us"] == estimate(PROBLEM, SCHEDULE).time_us
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    pipes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert len(pipes) == 4 * facts["blocks"]
    busy = dict.fromkeys(pipes.values(), 0)
    for thread, pipe in pipes.items():
        spans = [(e["ts"], e["dur"]) for e in events if e["ph"] == "X" and e["tid"] == thread]
        assert facts["launch_us"] <= spans[0][0] and sum(spans[-1]) <= facts["time_us"]
        assert all(sum(one) <= after[0] + 1e-9 for one, after in itertools.pairwise(spans))
        busy[pipe] += sum(duration for _, duration in spans) / facts["blocks"]
    assert busy == pytest.approx({pipe: facts["busy_us"][pipe] for pipe in busy}, rel=0.01)


def test_without_a_schedule_it_explains_the_winner(tmp_path):
    (tmp_path / "one.yaml").write_text(
        "name: one\nchip: 910B3\nbackend: emulator\nsearch: {trials: 2}\n"
        "problems: [{m: 48, n: 96, k: 256, dtype: int8}]\n"
    )
    [winner] = json.loads(run("search", "one.yaml", "--json").stdout)["results"]
    shape = ("--m", 48, "--n", 96, "--k", 256, "--dtype", "int8")
    facts = json.loads(run("explain", *shape, "--strict", "--json").stdout)
    assert facts["schedule"] == winner["schedule"]
    assert facts["time_us"] == pytest.approx(winner["time_us"], rel=1e-3)


def test_each_problem_of_a_config_gets_a_timeline(tmp_path):
    (tmp_path / "two.yaml").write_text("chip: 910b4\nl2: warm\nproblems: {m: [1, 48], n: 9, k: 9}")
    results = json.loads(run("explain", "two.yaml", *TILES, "--json").stdout)["results"]
    assert [(r["problem"]["m"], r["chip"], r["l2"], r["timeline"]) for r in results] == [
        (1, "Ascend910B4", "warm", "timeline-1.json"),
        (48, "Ascend910B4", "warm", "timeline-2.json"),
    ]
    run("explain", "two.yaml", *TILES, "--only", "m=48", "-o", "one.json")
    assert (tmp_path / "one.json").read_text() == (tmp_path / "timeline-2.json").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((*TILES, "--l1-stages", 3), "L1 needs"),
        ((*TILES, "--l2", "tepid"), "tepid"),
        ((*TILES, "--timeline", "absent/t.json"), "absent/t.json"),
        (TILES[:2], "--block-n"),
    ],
)
def test_bad_input_is_named(flags, message):
    assert message in run("explain", *SHAPE, *flags, status=2).stderr


@pytest.mark.parametrize(
    ("bound", "cause", "shape", "knobs"),
    [
        ("launch", "too small", (16, 5120, 16, "fp16", "row"), {}),
        ("hbm", "stream from HBM", (16, 5120, 8192, "fp16", "nz"), {"block_m": 16}),
        ("mte2", "A and B are unaligned", (1280, 1024, 2047, "fp16", "col"), {}),
        ("mte2", "too few tiles", (128, 256, 8192, "fp16", "col"), {}),
        ("cube", "multiplies", (1280, 1024, 2048, "fp32", "col"), {"block_k": 32, "l1_k": 128}),
        ("waiting", "one L1 buffer", (1280, 1024, 2048, "fp16", "col"), {"l1_stages": 1}),
        ("waiting", "rows are repacked first", (1280, 1024, 2047, "fp16", "col"), {"repack": 3}),
    ],
)
def test_the_bound_is_what_holds_the_kernel_back(bound, cause, shape, knobs):
    problem = Problem(**dict(zip(("m", "n", "k", "dtype", "layout_b"), shape, strict=True)))
    schedule = Schedule(**SCHEDULE.to_dict() | knobs)
    found = find_bound(estimate(problem, schedule), check(problem, schedule, "910B3"), Constants())
    assert found.name == bound and cause in found.cause
