"""A study as MLflow runs: one for the problem, and a child for each trial.

Copying twice changes nothing, so a copy that was cut short is mended by making it again.
"""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from autotune.cache import Result
from autotune.cache.result import GAIN_KEYS
from autotune.home import digest
from autotune.tuning.record import Study, Trial, read_record
from autotune.tuning.tracker import EXPERIMENT_TAGS

MAX_KEY_CHARS = 250
MAX_VALUE_CHARS = 5000
_KEY = "autotune.record"  # a trial's id and status; version 0.1 kept them in autotune.trial


@dataclass
class _Child:
    run_id: str
    stamp: str | None = None  # of what the run was last given; None if that was cut short


@dataclass
class _Parent:
    experiment_id: str
    run_id: str
    children: dict[str, _Child]
    tags: dict[str, str]  # that say which problem it is, and that its trials repeat


class Runs:
    def __init__(self, client: MlflowClient, artifact_root: str | None) -> None:
        self._client = client
        self._artifact_root = artifact_root
        self._running: dict[Study, _Parent] = {}

    def copy(self, study: Study, running: bool) -> None:
        with read_record() as record:
            variants, result = record.trials(study), record.result(study)
        started = min((each.started for each in variants), default=time.time())
        parent = self._running.pop(study, None) or self._open_parent(study, started)
        # A trial that fails after all gets a new run, since MLflow cannot take back a time.
        trials = {f"{t.id} {t.outcome.status}": t for t in variants if not t.is_baseline}
        for key in parent.children.keys() - trials.keys():
            self._client.delete_run(parent.children.pop(key).run_id)
        for number, (key, trial) in enumerate(trials.items(), 1):  # as the report counts them
            won = result is not None and result.winner == trial.id
            self._copy_trial(parent, study, key, trial, number, won)
        if running:
            self._running[study] = parent
        elif result:
            self._copy_result(parent, study, result, len(trials))
        else:
            self._client.set_terminated(parent.run_id, "KILLED")

    def add_report(self, name: str, studies: list[Study], page: str) -> None:
        """The page gets a run of its own, since a copy for each problem could take gigabytes.

        A problem's run is made if it is missing, and mended if an earlier report was cut short.
        The others are left alone, since a search may be writing them.
        """
        experiment = self._experiment(name)
        with read_record() as record:
            searched = record.studies(unlogged=True)
        statuses = {
            run.data.tags.get("autotune.study"): run.info.status
            for run in self._search(experiment, "kind", "problem")
        }
        for study in studies:
            status = statuses.get(study.id)
            if not status or (status == "RUNNING" and study not in searched):
                self.copy(study, running=False)
        [run, *_] = self._search(experiment, "kind", "report") or [
            self._client.create_run(experiment, tags={"kind": "report"}, run_name="report")
        ]
        self._client.set_terminated(run.info.run_id)  # first, as no search would end it later
        self._client.log_artifact(run.info.run_id, page)

    def _open_parent(self, study: Study, started: float) -> _Parent:
        experiment = self._experiment(study.name)
        if found := self._search(experiment, "autotune.study", study.id):
            run_id = found[0].info.run_id
            self._client.update_run(run_id, "RUNNING")
        else:
            name = f"{study.problem} ({study.target.origin})"
            tags = {"autotune.study": study.id, "kind": "problem"}
            run_id = self._client.create_run(experiment, int(started * 1e3), tags, name).info.run_id
        key = {"chip": study.target.chip, "l2": study.target.l2, "generator": study.generator}
        key |= {"toolchain": study.target.toolchain, "kernel": study.kernel or "generated"}
        key |= {"constants": study.target.constants} if study.target.constants else {}
        tags = {
            "origin": study.target.origin,
            "problem": str(study.problem),
            "names": _names(study),
        }
        self._log(run_id, study.problem.to_dict() | key, {}, tags, 0)
        children = {
            run.data.tags.get(_KEY, run.data.tags["autotune.trial"]): _Child(
                run.info.run_id,
                None if run.info.status == "RUNNING" else run.data.tags.get("autotune.stamp"),
            )
            for run in self._search(experiment, "mlflow.parentRunId", run_id)
            if "autotune.trial" in run.data.tags
        }
        return _Parent(experiment, run_id, children, tags)

    def _copy_trial(
        self, parent: _Parent, study: Study, key: str, trial: Trial, number: int, won: bool
    ) -> None:
        outcome, labels = trial.outcome, {_KEY: key, "autotune.trial": str(number)}
        if key not in parent.children:
            links = {"mlflow.parentRunId": parent.run_id, "kind": "trial"} | labels
            run = self._client.create_run(parent.experiment_id, int(trial.started * 1e3), links)
            parent.children[key] = _Child(run.info.run_id)
        child, stamp = parent.children[key], digest([outcome.reason, won, number, parent.tags])[:8]
        if child.stamp == stamp:
            return
        name = f"{'best: ' * won}trial {number}: {study.kind.describe(trial.config)}"
        tags = parent.tags | labels | {"status": outcome.status, "reason": outcome.reason}
        tags |= {"kind": "best trial" if won else "trial"}
        tags |= {"mlflow.runName": name, "autotune.stamp": stamp}
        metrics = study.speeds(outcome.time_us, study.roofline_us) | {"spread": outcome.spread}
        metrics |= {f"busy_us.{pipe}": us for pipe, us in outcome.busy_us.items()}
        # Stamped with the present, or MLflow would keep an earlier, larger number.
        self._log(child.run_id, trial.config, metrics | {"trial": number}, tags, _now_ms())
        ended = int((trial.started + trial.seconds) * 1e3)
        self._client.set_terminated(child.run_id, "FINISHED" if outcome.ok else "FAILED", ended)
        child.stamp = stamp

    def _copy_result(self, parent: _Parent, study: Study, result: Result, trials: int) -> None:
        metrics = study.speeds(result.time_us, result.roofline_us)
        metrics |= {"spread": result.spread, "trials": trials}
        metrics |= {"baseline_us": result.baseline_us, "library_us": result.library_us}
        metrics["speedup"] = result.ratios.get("baseline")
        metrics |= result.pick(GAIN_KEYS)
        winner = result.description if result.config else "none"
        tags = {"winner": winner, "notes": " ".join(result.notes)}
        tags |= {"names": ", ".join(result.names)} if result.names else {}
        tags["mlflow.note.content"] = _summary(parent, study, result)
        self._log(parent.run_id, {}, metrics, tags, _now_ms())
        if result.config:
            file = "winner.cpp" if study.target.backend in ("emulator", "npu") else "winner.py"
            self._client.log_text(parent.run_id, result.source, file)
            if file == "winner.cpp":  # MLflow's page shows no .cpp file
                self._client.log_text(parent.run_id, result.source, f"{file}.txt")
            self._client.log_dict(parent.run_id, result.config, "winner.json")
        self._client.set_terminated(parent.run_id, "FINISHED" if result.config else "FAILED")

    def _experiment(self, name: str) -> str:
        found = self._client.get_experiment_by_name(name)
        if found is None:
            return str(self._client.create_experiment(name, self._artifact_root, EXPERIMENT_TAGS))
        if found.lifecycle_stage == "deleted":  # its name cannot be used again
            self._client.restore_experiment(found.experiment_id)
        return str(found.experiment_id)

    def _search(self, experiment: str, tag: str, value: str) -> list[Any]:
        query = f"tags.`{tag}` = '{value}'"
        page = self._client.search_runs([experiment], query)
        found = list(page)
        while page.token:
            page = self._client.search_runs([experiment], query, page_token=page.token)
            found += page
        return found

    def _log(
        self,
        run_id: str,
        params: Mapping[str, object],
        metrics: Mapping[str, float | None],
        tags: Mapping[str, str],
        at_ms: int,
    ) -> None:
        self._client.log_batch(
            run_id,
            [Metric(name, value, at_ms, 0) for name, value in metrics.items() if value is not None],
            [Param(_key(name), _value(value)) for name, value in params.items()],
            [RunTag(name, _value(value)) for name, value in tags.items()],
        )


def _now_ms() -> int:
    return int(time.time() * 1e3)


def _names(study: Study) -> str:
    with read_record() as record:
        return ", ".join(record.names(study))


def _key(name: str) -> str:
    """MLflow refuses some of the names that a user's knob may have. They are spelt out in hex."""
    return re.sub(r"[^\w -]", lambda match: f"_{ord(match[0]):x}_", name)[:MAX_KEY_CHARS]


def _value(value: object) -> str:
    """A reason may quote a path that is not UTF-8, which no store takes."""
    return str(value).encode(errors="backslashreplace").decode()[:MAX_VALUE_CHARS]


def _summary(parent: _Parent, study: Study, result: Result) -> str:
    """Markdown for the top of the problem's page, which puts its best trial one click away."""
    if result.time_us is None:
        return "No valid kernel was found." if result.config is None else "Right, and not timed."
    took = f"{result.time_us:.2f} us, {study.target.origin}"
    if child := parent.children.get(f"{result.winner} ok"):
        return f"[Best trial](#/experiments/{parent.experiment_id}/runs/{child.run_id}): {took}."
    return f"No trial beat the baseline: {took}."
