"""The card is stood in for by the model with other constants, and some noise."""

import itertools
import json
import random
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from autotune import Problem, Schedule, estimate
from autotune.api import trace_schedule
from autotune.doctor.probes import probes
from autotune.home import calibration_name
from autotune.model.constants import Constants, active_constants
from autotune.runner.job import Outcome, Target
from autotune.runtime.emulated import trace_source
from autotune.space import CHIPS, find_chip
from autotune.tuning.record import Record, Trial, record_path
from autotune.version import GENERATOR
from tests.cli.running import run

CHIP = CHIPS["Ascend910B3"]
CARD = Target("npu", CHIP.name, "8.5.0", device="npu")
SLOWER = replace(Constants(), launch_us=5, hbm_share=0.7, burst_cycles=6)
SHAPES = [(16, 4096, 2048), (64, 512, 512), (256, 1024, 1023), (128, 2048, 4096)]
PROBLEMS = [Problem(m=m, n=n, k=k, dtype="fp16") for m, n, k in SHAPES]
SCHEDULES = [Schedule(block_m=64, block_n=n, block_k=64, l1_k=256) for n in (64, 128, 256)]


@pytest.fixture(scope="module")
def traces():
    return {pair: trace_schedule(*pair, CHIP) for pair in itertools.product(PROBLEMS, SCHEDULES)}


def measure(traces, truth, target=CARD, noise=0.01):
    rng = random.Random(0)
    record_path().parent.mkdir(exist_ok=True)
    with closing(Record(record_path())) as record:
        for (problem, schedule), trace in traces.items():
            study = record.open_study("test", problem, target, None, str(GENERATOR))
            time_us = trace.estimate(CHIP, constants=truth).time_us * rng.gauss(1, noise)
            outcome = Outcome(time_us=time_us)
            record.add(study, Trial(schedule.to_dict(), str(schedule), outcome, 0, 1))


def test_it_learns_a_slower_card_and_later_estimates_follow(traces):
    measure(traces, SLOWER)
    result = json.loads(run("calibrate", "--json").stdout)
    assert (result["fitted"], result["held_out"], result["held_out_problems"]) == (9, 3, 1)
    assert result["before"]["median"] > 0.2 and result["after"]["median"] < 0.06
    assert result["stored"] and active_constants().id != Constants().id

    unseen = (Problem(m=32, n=3072, k=3072, dtype="fp16"), SCHEDULES[1])
    trace = trace_schedule(*unseen, CHIP)
    truth = trace.estimate(CHIP, constants=SLOWER).time_us
    assert estimate(*unseen).time_us == pytest.approx(truth, rel=0.08)

    run("calibrate", "--reset")
    assert estimate(*unseen).time_us == trace.estimate(CHIP, constants=Constants()).time_us


def test_a_dry_run_reports_and_stores_nothing(traces):
    measure(traces, SLOWER)
    text = run("calibrate", "--dry-run").stdout
    assert "3 trials left out of the fit" in text and "before:" in text and "after:" in text
    assert not Path(calibration_name()).exists()


def test_a_fit_that_is_no_better_is_not_stored(traces):
    measure(traces, Constants(), noise=0)
    assert "no better" in run("calibrate").stdout
    assert not Path(calibration_name()).exists()


def test_estimates_are_not_taken_for_measurements(traces):
    measure(traces, SLOWER, Target("emulator", CHIP.name, "emulator"))
    assert "there are 0" in run("calibrate", status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        '{"version": 2, "constants": {}}',
        '{"version": 1, "constants": {"hbm_share": 0}}',
        '{"version": 1, "constants": {"hbm_share": 1e-300}}',
        '{"version": 1, "constants": {"launch_us": NaN}}',
        '{"version": 1, "constants": {"hbm_share": "1"}}',
    ],
)
def test_a_damaged_calibration_is_ignored_with_a_warning(home, text):
    home.mkdir()
    Path(calibration_name()).write_text(text)
    with pytest.warns(UserWarning, match="calibration.json is ignored"):
        assert active_constants() == Constants()


def test_a_calibration_of_version_1_opens(home):
    home.mkdir()
    text = '{"version": 1,\r\n "constants": {"hbm_share": 0.5}}'
    Path(calibration_name()).write_text(text, encoding="utf-8-sig")
    assert active_constants() == replace(Constants(), hbm_share=0.5)


def test_one_owners_report_corrects_the_model_on_a_machine_without_a_card(tmp_path):
    chip = find_chip("910B3/3")
    rows = [
        {
            "name": probe.name,
            "reason": "",
            "measured_us": trace_source(probe.problem, probe.source, chip)
            .estimate(chip, constants=SLOWER)
            .time_us,
        }
        for probe in probes(chip)
    ]
    report = {"version": 1, "generator": GENERATOR, "chip": chip.name, "conformance": []}
    (file := tmp_path / "doctor.json").write_text(json.dumps(report | {"probes": rows}), "utf-16")
    result = json.loads(run("calibrate", file, "--json").stdout)
    assert result["after"]["median"] < 0.06 < result["before"]["median"]
    assert active_constants().launch_us > 3.5

    file.write_text(json.dumps(report))
    assert "no usable report" in run("calibrate", file, status=2).stderr
