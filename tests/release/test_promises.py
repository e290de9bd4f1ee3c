"""Programs written against a release keep working, and what it stored opens whole."""

import csv
import json
import warnings

import pytest

import autotune
from autotune import Problem
from autotune.config import load
from autotune.model.constants import Constants
from autotune.report.tuned import read_tuned
from autotune.tuning.record import read_record
from tests.cli.running import run
from tests.release.surface import FLAGS, PROBLEM, RELEASE, restore_home, surface

WINNERS = json.loads((RELEASE / "export.json").read_text())["winners"]
GENERATED = [each for each in WINNERS if not each["kernel"]]


@pytest.fixture
def released_home(home, tmp_path, monkeypatch):
    restore_home(home)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))  # a folder starts faster
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "ignoring |.* is ignored")
        yield home


def holds(found, stored):
    """A later release may add keys."""
    if isinstance(stored, dict):
        return all(key in found and holds(found[key], value) for key, value in stored.items())
    return found == stored


def test_every_released_name_argument_flag_and_key_is_still_there(released_home, tmp_path):
    now = surface(tmp_path)
    for file in RELEASE.parent.glob("*/surface.json"):
        released = json.loads(file.read_text())
        assert [name for part in released for name in released[part] if name not in now[part]] == []


def test_a_winner_with_a_load_and_its_configs_listing_open(home):
    restore_home(home, release := RELEASE.with_name("0.2.0"))
    [entry], [file] = load(release / "job.yaml").problems, (release / "home/best").iterdir()
    stored, best = json.loads(file.read_text()), autotune.best_config(entry.problem, strict=True)
    assert holds(best.schedule.to_dict(), stored["schedule"]) and best.time_us == stored["time_us"]
    assert run("emit", release / "job.yaml").stdout == "\n".join(stored["source"])
    [tuned] = read_tuned(None, [])
    assert (tuned.configs, len(tuned.trials)) == ({"experts": (entry,)}, 2)
    with read_record() as record:
        assert record.results(tuned.study)["experts"].time_us == stored["time_us"]


@pytest.mark.parametrize("stored", GENERATED, ids=lambda each: str(Problem(**each["problem"])))
def test_a_winner_is_found_with_its_times(released_home, stored):
    best = autotune.best_config(Problem(**stored["problem"]), strict=True)
    assert holds(best.schedule.to_dict(), stored["schedule"])
    assert (best.origin, best.time_us) == (stored["origin"], stored["time_us"])
    for name in ("spread", "baseline_us", "library_us", "l2"):
        assert getattr(best.winner, name) == stored[name]


def test_a_winners_trusted_source_is_the_one_that_runs(released_home):
    [stored] = [each for each in GENERATED if Problem(**each["problem"]) == PROBLEM]
    source = run("emit", *FLAGS).stdout
    assert source == "\n".join(stored["source"])
    assert autotune.validate(PROBLEM, autotune.Schedule(**stored["schedule"]), source).ok


def test_the_winner_of_a_users_kernel_is_found(released_home):
    [stored] = [each for each in WINNERS if each["kernel"]]
    [found] = json.loads(run("best", RELEASE / "own.yaml", "--json").stdout)["results"]
    assert (found["kernel"], found["schedule"]) == (stored["kernel"], stored["schedule"])
    assert "generator" not in (found["reason"] or "")  # only torch's version may differ


@pytest.mark.parametrize("shared", ["export.json", "home"])
def test_shared_winners_are_imported_whole(shared):
    run("cache", "import", RELEASE / shared)
    found = json.loads(run("cache", "export").stdout)["winners"]
    assert len(found) == len(WINNERS) == 5
    assert all(map(holds, found, WINNERS))


def test_the_trial_record_opens_whole(released_home, tmp_path):
    rows = list(csv.DictReader(run("report", "--csv").stdout.splitlines()))
    stored = list(csv.DictReader((RELEASE / "trials.csv").read_text().splitlines()))
    assert len(rows) == len(stored) == 14
    for row, old in zip(rows, stored, strict=True):
        del old["roofline_share"]  # worked out anew
        assert holds(row, old)
    run("report", "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(f"{each['time_us']:.2f} µs, {each['origin']}" in page for each in WINNERS)


def test_a_search_goes_on_in_that_home_and_loses_no_winner(released_home):
    before = {path.name for path in (released_home / "best").iterdir()}
    [result] = autotune.tune(RELEASE / "job.yaml", only=["qkv"], workers=1)
    assert result.time_us
    assert before <= {path.name for path in (released_home / "best").iterdir()}


def test_the_calibration_is_used(released_home):
    schedule = autotune.Schedule.vendor_default(PROBLEM)
    calibrated = autotune.estimate(PROBLEM, schedule).launch_us
    run("calibrate", "--reset")
    shipped = Constants()
    more = 5.0 - shipped.launch_us + 2.21 - shipped.cold_us
    assert calibrated - autotune.estimate(PROBLEM, schedule).launch_us == pytest.approx(more)
