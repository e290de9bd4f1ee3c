"""Ascend C of the user's own, from a file and from a function, tuned on the emulator."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import autotune
from autotune import Problem
from autotune.errors import UserError
from autotune.runner import factory
from tests.cli.running import run
from tests.own_source import PROBLEM, SMALL_GEMM, write_project
from tests.tuning.conftest import recorded_trials, reproduce

ROOT = Path(autotune.__file__).parents[1]
CONFIG = {"kernel": "project/gemm.cpp", "include": ["project/lib/include"], "problems": [PROBLEM]}


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "project")


def best(file, **changes):
    return autotune.best_config(Problem(**PROBLEM | changes), kernel=file)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_a_file_is_searched_and_its_winner_follows_its_headers(search, project, tmp_path):
    space = {"STEP": [16, 24, 32, 48, 128]}
    config = CONFIG | {"space": space, "constraints": ["STEP <= k"]}

    [result] = search(config)

    outcomes = {trial.config["STEP"]: trial.outcome for trial in recorded_trials()}
    statuses = {step: outcome.status for step, outcome in outcomes.items()}
    assert statuses == {16: "ok", 24: "wrong", 32: "ok", 48: "compile_error"}
    assert f"\n{project}/lib/include/../detail/step.h:2:" in outcomes[48].reason
    assert (result.schedule, result.origin) == ({"STEP": 32}, "estimated")
    assert "#define STEP 32\n" in result.source

    moved = project.rename(tmp_path / "moved")
    (moved / "lib/include/unused.h").write_text("// anything")
    found = best(moved / "gemm.cpp")
    assert (found.schedule, found.time_us) == (result.schedule, result.time_us)
    assert best(moved / "gemm.cpp", m=7).origin == "nearest"
    flags = [f"--{name}={value}" for name, value in PROBLEM.items()]
    printed = run("best", "--kernel", moved / "gemm.cpp", *flags, "--json").stdout
    assert json.loads(printed)["origin"] == "estimated"

    # With no site-packages, and no compiler on the path.
    call = f"a.best_config(a.Problem(**{PROBLEM}), kernel={str(moved / 'gemm.cpp')!r})"
    program = f"import autotune as a; print({call}.origin)"
    environment = {"AUTOTUNE_HOME": str(tmp_path / "home")}
    hit = subprocess.check_output([sys.executable, "-Sc", program], cwd=ROOT, env=environment)
    assert hit == b"estimated\n"

    edit(moved / "lib/detail/step.h", "STEP;", "16;")
    found = best(moved / "gemm.cpp")
    assert (found.schedule, found.origin) == (None, "untuned")
    assert "gemm.cpp, or a header of it, has changed" in found.reason

    again = reproduce(outcomes[24].reason)  # from its own copy of the headers
    assert again.returncode == 1 and "gemm.cpp: wrong" in again.stdout


def test_a_winner_with_m_compiled_in_serves_that_m_alone(search, project):
    edit(project / "gemm.cpp", "(a, b, c, m);", "(a, b, c, AUTOTUNE_M);")

    [result] = search(CONFIG | {"space": {"STEP": 32}})

    assert best(project / "gemm.cpp").time_us == result.time_us > 0
    other = best(project / "gemm.cpp", m=7)
    assert other.schedule is None and "differs in m" in other.reason


def test_without_that_macro_it_has_to_be_right_at_any_m(search, project):
    edit(project / "gemm.cpp", "(a, b, c, m);", f"(a, b, c, {PROBLEM['m']});  // not AUTOTUNE_M")

    [result] = search(CONFIG | {"space": {"STEP": 32}})

    assert result.schedule is None
    [trial] = recorded_trials()
    assert trial.outcome.reason.startswith("at M = 1: ")
    assert "at M = 1: " in reproduce(trial.outcome.reason).stdout


def test_an_error_that_all_variants_share_is_shown_once(search, project, capsys):
    edit(project / "gemm.cpp", "using namespace", "#include <absent.h>\nusing namespace")

    [result] = search(CONFIG | {"space": {"STEP": [16, 32, 64]}})

    assert capsys.readouterr().err.count("The same error as at") == 2
    [note] = result.notes
    assert note.startswith(f"All 3 trials fail to compile with the same error: {project}/gemm.cpp:")
    assert "absent.h" in note


FUNCTION = f"""
import os, sys, time
with open(__file__ + ".imports", "a") as log:
    print(os.getpid(), file=log)

def gemm(M, N, K, *, layout_b, step):
    assert layout_b == "col" and not {{"torch", "tvm"}} & sys.modules.keys()
    if step == "crash":
        os.abort()
    if step == "hang":
        time.sleep(60)
    text = {SMALL_GEMM!r}.replace("(a, b, c, m);", f"(a, b, c, {{M}});")
    return f"#define STEP {{int(step)}}\\n" + text
"""


def test_a_function_that_returns_ascend_c_is_searched(search, project, monkeypatch):
    monkeypatch.setattr(factory, "CALL_SECONDS", 0.5)
    monkeypatch.setattr(factory, "_CORES_PER_PROCESS", 10_000)
    (file := project / "make.py").write_text(FUNCTION)
    space = {"step": [16, 24, 32, 32.5, "many", "crash", "hang"]}  # 32.5 gives the text of 32
    config = CONFIG | {"kernel": "project/make.py:gemm", "backend": "emulator", "space": space}

    [result] = search(config | {"search": {"sampler": "grid"}})

    outcomes = {trial.config["step"]: trial.outcome for trial in recorded_trials()}
    assert {step: outcome.status for step, outcome in outcomes.items()} == {
        **{16: "ok", 24: "wrong", 32: "ok"},
        **{"many": "compile_error", "crash": "crash", "hang": "timeout"},
    }
    assert outcomes["many"].reason.endswith("'many' (make.py:13)")
    assert len(Path(f"{file}.imports").read_text().split()) <= 3
    assert best(f"{file}:gemm").time_us == result.time_us == outcomes[32].time_us
    assert best(f"{file}:gemm", m=7).schedule is None

    @autotune.tuned(kernel=f"{file}:gemm", dtype="fp16", layout_b="col")
    def jit(m, n, k, step):
        return step

    assert int(jit(*(PROBLEM[size] for size in "mnk"))) == 32
    edit(project / "lib/detail/step.h", "STEP;", "16;")
    assert best(f"{file}:gemm").schedule is None
    shutil.rmtree(project)
    assert "lowered.cpp: wrong" in reproduce(outcomes[24].reason).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import absent\ndef gemm(m, n, k, step): ...", "cannot be imported: .*'absent'"),
        ("import os; os.abort()\ndef gemm(m, n, k, step): ...", "cannot be imported: .*crashed"),
        ("def gemm(m, n, k, stride): ...", r"cannot call gemm\(m, n, k, step=\.\.\.\)"),
    ],
)
def test_a_function_that_no_variant_can_call_ends_the_search(search, tmp_path, text, message):
    (tmp_path / "make.py").write_text(text)
    with pytest.raises(UserError, match=message):
        search({"kernel": "make.py:gemm", "problems": [PROBLEM], "space": {"step": [1, 2]}})
    assert not recorded_trials()


def test_a_dry_run_counts_what_constraints_rule_out(project, tmp_path):
    config = CONFIG | {"space": {"STEP": [16, 32, 64, 128]}, "constraints": "STEP * 2 <= K"}
    (file := tmp_path / "job.yaml").write_text(yaml.safe_dump(config))

    printed = run("search", file, "--dry-run").stdout

    assert "legal: 50.0% of them" in printed
    assert "2 ruled out by the constraint STEP * 2 <= K, as in: STEP=64, k=64 breaks it" in printed
