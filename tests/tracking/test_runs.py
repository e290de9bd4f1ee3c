"""What a study looks like in MLflow."""

from pathlib import Path

import pytest

from autotune.model.explanation import roofline_us
from autotune.report.tuned import read_tuned
from autotune.runner.job import Outcome
from tests.report.studies import OWN, add_study, open_record, schedule
from tests.tracking.conftest import runs_of


@pytest.fixture
def connect(client, home):
    """Each call stands for a new process."""
    from autotune.tuning.runs import Runs

    return lambda: Runs(client, (home / "artifacts").as_uri())


@pytest.fixture
def record(client):
    with open_record() as record:
        yield record


def test_a_problem_is_a_run_and_each_trial_its_child(client, connect, record):
    trials = [(schedule(16), Outcome("wrong", "3 differ")), (schedule(), 9.0), (schedule(64), 8.0)]
    study = add_study(trials, baseline=16.0, baseline_us=16.0, source="text", names=("qkv",))
    connect().copy(study, running=False)
    connect().copy(study, running=False)

    [problem], [best] = runs_of(client, "problem"), runs_of(client, "best trial")
    children = {run.data.params["block_m"]: run for run in runs_of(client, "trial", "best trial")}
    assert len(runs_of(client)) == 4
    assert {run.data.tags["mlflow.parentRunId"] for run in children.values()} == {
        problem.info.run_id
    }
    assert {run.data.tags["origin"] for run in runs_of(client)} == {"estimated"}
    wrong = children["16"]
    assert (wrong.info.status, wrong.data.metrics) == ("FAILED", {"trial": 1})
    assert (wrong.data.tags["status"], wrong.data.tags["reason"]) == ("wrong", "3 differ")
    assert best.data.metrics == {
        "trial": 3,
        "time_us": 8.0,
        "tflops": pytest.approx(2 * 64 * 256 * 512 / 8e6),
        "roofline_share": pytest.approx(roofline_us(study.problem, "910B3") / 8),
    }
    assert (problem.info.status, problem.data.metrics["speedup"]) == ("FINISHED", 2.0)
    assert problem.data.tags["names"] == "qkv"
    assert best.info.run_id in problem.data.tags["mlflow.note.content"]
    for file in ("winner.cpp", "winner.cpp.txt"):
        assert Path(client.download_artifacts(problem.info.run_id, file)).read_text() == "text"


def test_one_problems_trials_are_filtered_and_numbered_as_in_the_report(client, connect, record):
    add_study([(schedule(), 1.0), (schedule(16), 2.0)], m=1)
    trials = [(schedule(16), Outcome("wrong", "no")), (schedule(), 9.0), (schedule(64), 8.0)]
    study = add_study(trials, baseline=16.0, names=("qkv",))
    for each in record.studies():
        connect().copy(each, running=False)
    record.remove(record.trials(study)[1])  # as --retry-failed does
    connect().copy(study, running=False)

    query = "tags.problem LIKE '64x256x512 %' and tags.names = 'qkv' and metrics.trial > 0"
    found = client.search_runs(["1"], query, order_by=["metrics.trial"])
    [tuned] = read_tuned(None, ["m=64"])
    assert [(run.data.metrics["trial"], run.data.metrics["time_us"]) for run in found] == [
        (tuned.numbers[trial.id], trial.time_us) for trial in tuned.trials
    ]
    assert found[1].info.run_name.startswith("best: trial 2: ")


def test_a_later_search_moves_the_best_trial_and_takes_back_a_struck_time(client, connect, record):
    study = add_study([(schedule(16), 9.0), (schedule(32), 8.0)])
    connect().copy(study, running=False)
    record.amend(record.trials(study)[0], Outcome("wrong", "at M = 1"))
    add_study([(schedule(64), 7.0)])
    connect().copy(study, running=False)

    assert sorted(
        (run.data.params["block_m"], run.data.tags["kind"], run.data.metrics.get("time_us"))
        for run in runs_of(client, "trial", "best trial")
    ) == [("16", "trial", None), ("32", "trial", 8.0), ("64", "best trial", 7.0)]


def test_what_a_killed_search_left_running_is_ended(client, connect, record):
    study = add_study([(schedule(), 9.0)], ended=False)
    connect().copy(study, running=True)
    [child] = runs_of(client, "trial")
    client.update_run(child.info.run_id, "RUNNING")
    assert {run.info.status for run in runs_of(client)} == {"RUNNING"}
    connect().copy(study, running=False)

    assert sorted(run.info.status for run in runs_of(client)) == ["FINISHED", "KILLED"]


def test_no_knob_or_reason_is_too_odd_to_log(client, connect, record):
    config = {"a[0]": 1, "a(0)": "x" * 9000, "../b": None, "größe": [1, 2]}
    study = add_study([(config, Outcome("crash", "in /\udcff"))], name="it's `a` %", **OWN)
    connect().copy(study, running=False)

    [trial] = runs_of(client, "trial", name=study.name)
    assert trial.data.params.keys() == {"a_5b_0_5d_", "a_28_0_29_", "_2e__2e__2f_b", "größe"}
    assert trial.data.tags["reason"] == "in /\\udcff"


def test_a_report_has_one_run_and_mends_only_what_no_search_may_be_writing(
    client, connect, record, tmp_path
):
    lost, cut_short = (add_study([(schedule(), 9.0)], m=m) for m in (1, 2))
    record.set_all_logged()
    under_way = add_study([(schedule(), 9.0)], m=3, ended=False)
    for study in (cut_short, under_way):
        connect().copy(study, running=True)
    page = tmp_path / "page.html"
    for text in ("first", "second"):
        page.write_text(text)
        connect().add_report("test", [lost, cut_short, under_way], str(page))

    statuses = {run.data.params["m"]: run.info.status for run in runs_of(client, "problem")}
    assert statuses == {"1": "FINISHED", "2": "FINISHED", "3": "RUNNING"}
    [report] = runs_of(client, "report")
    assert report.info.status == "FINISHED"
    assert Path(client.download_artifacts(report.info.run_id, page.name)).read_text() == "second"
