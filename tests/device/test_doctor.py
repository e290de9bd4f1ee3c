import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

import autotune
import autotune.doctor as checks
from autotune.cli import app
from autotune.doctor import conformance
from autotune.runtime import toolchain
from autotune.space.plan import check
from autotune.space.rules import Rule

SUITE = {case.name: case for case in conformance.suite()}


def doctor(*arguments):
    return CliRunner().invoke(app, ["doctor", *arguments])


def states(report):
    return {finding["topic"]: finding["state"] for finding in report["findings"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path / "folder")
    return tmp_path / "folder"


@pytest.fixture
def no_card(monkeypatch):
    monkeypatch.setattr(toolchain, "card_present", lambda: False)


@pytest.fixture
def card(with_card, monkeypatch):
    monkeypatch.setattr(toolchain, "card_nodes", lambda: ["/dev/davinci0"])


def test_a_machine_without_a_card_is_in_order(no_card, folder):
    done = doctor("--json")

    assert done.exit_code == 0, done.output
    found = states(json.loads(done.stdout))
    assert (found["emulator"], found["packages"], found["card"]) == ("ok", "ok", "absent")
    assert not list(folder.iterdir())


def test_each_fault_comes_with_its_cure(no_card, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AUTOTUNE_HOME", str(tmp_path / "file/home"))
    monkeypatch.setenv("CXX", "no-such-compiler")
    present = checks.installed
    monkeypatch.setattr(
        checks,
        "installed",
        lambda names: (
            present(set(names) - {"optuna"}) | {"torch": "2.8.0", "torch-npu": "2.7.1.post4"}
        ),
    )

    done = doctor()

    assert done.exit_code == 1
    for cure in ("set AUTOTUNE_HOME", "pip install optuna", "Install g++", "install torch==2.7.1"):
        assert cure in done.stdout


def test_a_report_that_cannot_be_written_is_refused_first(no_card):
    done = doctor("-o", "missing/report.json")

    assert (done.exit_code, done.stdout) == (2, "")
    assert "missing/report.json" in done.stderr


def test_a_card_is_not_tried_with_a_broken_toolchain(card, tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path / "removed"))

    assert doctor().exit_code == 1

    report = json.loads(Path("autotune-doctor.json").read_text())
    assert (states(report)["CANN"], states(report)["card"]) == ("fix", "fix")
    assert report["conformance"] == []


def test_the_report_holds_each_kernels_times_or_its_text(card, monkeypatch):
    good, bad = SUITE["per-token scales"], SUITE["no rule"]
    unfit = replace(good, name="unfit", schedule=replace(good.schedule, block_n=4096))
    monkeypatch.setattr(conformance, "suite", lambda: [bad, unfit, good])
    monkeypatch.setattr(
        conformance,
        "generate",
        lambda problem, *rest: (
            autotune.generate(problem, *rest) + "// standin: miscompile" * (problem == bad.problem)
        ),
    )
    monkeypatch.setenv("MY_TOKEN", "not for a bug report")

    done = doctor()

    assert done.exit_code == 1
    assert "2 of 3 kernels failed (no rule, unfit)" in done.stdout
    text = Path("autotune-doctor.json").read_text()
    report = json.loads(text)
    wrong, not_run, right = report["conformance"]
    assert not_run["reason"].startswith("not run: illegal schedule")
    assert (wrong["status"], wrong["measured_us"]) == ("wrong", None)
    assert "gemm_launch" in wrong["source"]
    assert right["measured_us"] == pytest.approx(right["estimated_us"], rel=0.05)
    assert report["environment"]["ASCEND_HOME_PATH"] == os.environ["ASCEND_HOME_PATH"]
    assert "not for a bug report" not in text


@pytest.mark.parametrize("chip", ["Ascend910B1", "Ascend910B4"])
def test_every_case_is_legal(chip):
    assert len([check(case.problem, case.schedule, chip) for case in SUITE.values()]) > 30


@pytest.mark.parametrize("rule", Rule.__members__)
def test_each_rules_case_has_that_rule_at_work(rule):
    case = SUITE[f"only {rule}"]
    without = replace(case.schedule, rule_mask=0)
    assert autotune.generate(case.problem, case.schedule) != autotune.generate(
        case.problem, without
    )
