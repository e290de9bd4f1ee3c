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
from autotune.doctor.probes import probes
from autotune.emulator.kernel import EmulatedKernel
from autotune.runtime import toolchain
from autotune.runtime.emulated import outlines, trace_source
from autotune.space import find_chip
from autotune.space.legality import check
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
    for cure in ("set AUTOTUNE_HOME", "pip install optuna", "Install g++", "==2.7.1 --index-url"):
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
    few = [p for p in probes(find_chip("910B3")) if "one core" in p.name or "1_2, all" in p.name]
    monkeypatch.setattr("autotune.doctor.probes.probes", lambda chip: few)
    monkeypatch.setenv("STANDIN_FIRST_CAST", "decorator")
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
    assert states(report)["library"] == "fix" and "ascend-autotune[npu]" in done.stdout
    assert [row["name"] for row in report["probes"]] == [probe.name for probe in few]
    for row in report["probes"]:
        assert row["measured_us"] == pytest.approx(row["estimated_us"], rel=0.05)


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


def test_cann_alone_builds_every_kernel_and_writes_the_report(with_card, monkeypatch):
    monkeypatch.setenv("STANDIN_CARDS", "0")
    monkeypatch.setattr(conformance, "suite", lambda: [SUITE["W4A8"], SUITE["no rule"]])
    generate = conformance.generate
    monkeypatch.setattr(
        conformance, "generate", lambda p, *x: generate(p, *x) + "// standin: refuse" * p.is_w4a8
    )

    done = doctor()

    assert done.exit_code == 1 and "1 of 2 kernels failed (W4A8)" in done.stdout
    assert "compile and link; none has run" in done.stdout
    report = json.loads(Path("autotune-doctor.json").read_text())
    assert [row["status"] for row in report["conformance"]] == ["compile_error", "ok"]
    assert len(report["probes"]) > 20 and not any(row["measured_us"] for row in report["probes"])
    refused = CliRunner().invoke(app, ["calibrate", "autotune-doctor.json"])
    assert refused.exit_code == 2 and "no time from a card" in refused.stderr


@pytest.mark.parametrize("chip", ["910B3/3"])
def test_every_probe_has_a_name_of_its_own_and_moves_its_bytes(chip):
    chip = find_chip(chip)
    found = {p.name: trace_source(p.problem, p.source, chip).estimate(chip) for p in probes(chip)}
    assert len(found) == len([*probes(chip)])
    assert all((x.gm_bytes == 0) == name.startswith("empty") for name, x in found.items())
    for probe in probes(chip):
        with EmulatedKernel(probe.source, chip) as kernel:
            kernel.check(probe.problem.m, outlines(kernel, probe.problem))
    from_l2 = found["to L1 from L2, all cores"]
    assert from_l2.hbm_bytes < from_l2.gm_bytes / 8
