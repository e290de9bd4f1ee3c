"""Keeps MLflow in step with the trial record, and tries again while that fails.

MLflow runs in a process of its own, so its slow import, its store's set-up and a dead server never
hold up a search, and its settings never reach the user's process.
"""

import functools
import json
import math
import os
import re
import sqlite3
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from operator import methodcaller
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from filelock import FileLock

from autotune.child import Child, deadline
from autotune.errors import Failure, InternalError, MachineError, UserError, is_our_bug
from autotune.home import home_dir
from autotune.tuning.record import Study

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from autotune.tuning.runs import Runs

RETRY_S = 60
LAST_TRY_S = 5  # when the search ends, a failure older than this is tried once more
_SEARCH_REMEDY = "No result is lost: the next search that reaches it logs these runs."

_Key = tuple[str, str | None]  # an experiment, and a study of it or None for its report
_Update = Callable[["Runs"], None]


STORE = "mlflow.db"
LOCK = "mlflow.lock"

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",  # MLFLOW_TRACKING_URI may name a folder
    "MLFLOW_MODEL_CATALOG_URI": "",  # or the UI fetches a list of language models
    # MLflow's own retries would wait for minutes on a dead server.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}

# A saved view, since the UI's own first page lists every trial and shows no times.
_NAME = "problems"
_RUN_NAME = "attributes.`Run Name`"
_COLUMNS = [
    *("metrics.`time_us`", "tags.`origin`", "metrics.`speedup`", "metrics.`roofline_share`"),
    *("metrics.`estimated_gain`", "tags.`names`", "tags.`winner`", "tags.`problem`"),
]
_VIEW = {
    "searchFilter": 'tags.kind != "trial"',  # leaves each problem with its best trial under it
    "selectedColumns": _COLUMNS,
    "columnOrder": [_RUN_NAME, *_COLUMNS],
    "columnWidths": {_RUN_NAME: 400, "tags.`winner`": 440},
}

EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # or it opens as a language model's
    f"mlflow.sharedViewState.{_NAME}": json.dumps(_VIEW),
}


class Tracker(AbstractContextManager["Tracker"]):
    """No method raises or waits for MLflow, except that `finish` waits. A failure warns once."""

    def __init__(self, remedy: str = _SEARCH_REMEDY) -> None:
        self._remedy = remedy
        self._child = Child(bool, mlflow_environment(), is_quiet=True)
        self._inbox: SimpleQueue[tuple[_Key, _Update] | None] = SimpleQueue()
        self._waiting: dict[_Key, _Update] = {}
        self._may_warn = True
        self._thread = threading.Thread(target=self._mirror, daemon=True)
        self._thread.start()

    def update(self, study: Study, running: bool = False) -> None:
        # With its name as it is now, so that a killed run is ended in the experiment that has it,
        # though a config of another name goes on with the study.
        self._inbox.put(((study.name, study.id), methodcaller("copy", study, running)))

    def add_report(self, page: Path, studies: Sequence[Study]) -> None:
        """To each of these studies' experiments."""
        for name in dict.fromkeys(study.name for study in studies):
            own = [study for study in studies if study.name == name]
            update = methodcaller("add_report", name, own, str(page.absolute()))
            self._inbox.put(((name, None), update))

    def finish(self) -> bool:
        """Whether MLflow now holds every update."""
        self._inbox.put(None)
        self._thread.join()
        return not self._waiting

    def __exit__(self, *_: object) -> None:
        self._may_warn = False
        self._child.close()  # the next search mends what is half done
        self.finish()

    def _mirror(self) -> None:
        failed_at, ended = -math.inf, False
        while not ended:
            ended = self._collect()
            if time.monotonic() - failed_at < (LAST_TRY_S if ended else RETRY_S):
                continue
            try:
                for key, update in list(self._waiting.items()):
                    self._child.call(partial(_apply, update))
                    del self._waiting[key]
            except (Failure, UserError, InternalError) as error:
                if self._may_warn:
                    warnings.warn(f"cannot log to MLflow ({error}). {self._remedy}", stacklevel=1)
                self._may_warn, failed_at = False, time.monotonic()

    def _collect(self) -> bool:
        """Waits for updates and keeps each study's last. Returns whether no more will come."""
        while item := self._inbox.get():
            self._waiting[item[0]] = item[1]
            if self._inbox.empty():
                return False
        return True


def _apply(update: _Update) -> None:
    """In MLflow's process."""
    with deadline(math.inf, "logging"):
        try:
            runs = _runs()
            with FileLock(home_dir() / LOCK):
                update(runs)
        except Exception as error:  # whatever the store, its driver or the network raises
            if is_our_bug(error):
                raise
            raise MachineError(one_line(error)) from None


@functools.cache
def _runs() -> "Runs":
    from autotune.tuning.runs import Runs  # imports MLflow

    return Runs(connect(), None if users_uri() else _artifact_root())


def users_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def mlflow_environment() -> dict[str, str]:
    """Holds no relative path, since `connect` may change directory."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    own = {"PYTHONPATH": path, "PYTHONSAFEPATH": "1", "AUTOTUNE_HOME": str(home_dir())}
    return _DEFAULTS | os.environ | own


def connect() -> "MlflowClient":
    """For a process that has `mlflow_environment`, and does nothing but MLflow's work."""
    from mlflow import MlflowClient
    from mlflow.store.db import utils

    utils.MAX_RETRY_COUNT = 2  # ten tries at a dead database take 100 s, and no setting has a say
    if uri := users_uri():
        return MlflowClient(uri)
    # Relative, because MLflow and SQLAlchemy disagree on how to quote an odd path in a URI.
    os.chdir(home_dir())
    with FileLock(LOCK):
        if not Path(STORE).exists():
            # MLflow cannot open a store whose set-up was killed, so it appears whole or not at all.
            for stale in Path().glob(".mlflow-draft-*"):
                stale.unlink()
            draft = Path(f".mlflow-draft-{os.getpid()}")
            MlflowClient(f"sqlite:///{draft}")
            draft.rename(STORE)
        _follow_home()
    return MlflowClient(f"sqlite:///{STORE}")


def _artifact_root() -> str:
    return (home_dir() / "mlartifacts").as_uri()


def _follow_home() -> None:
    """MLflow stores absolute paths and has no call to change them, but a home may have moved."""
    stale = "artifact_location LIKE 'file:%/mlartifacts' AND artifact_location != :root"
    root = {"root": _artifact_root()}
    with closing(sqlite3.connect(STORE, timeout=60)) as store, store:
        if store.execute(f"SELECT 1 FROM experiments WHERE {stale}", root).fetchall():
            store.execute(
                "UPDATE runs SET artifact_uri = :root || '/' || run_uuid || '/artifacts' "
                f"WHERE experiment_id IN (SELECT experiment_id FROM experiments WHERE {stale})",
                root,
            )
            store.execute(f"UPDATE experiments SET artifact_location = :root WHERE {stale}", root)


def one_line(error: Exception) -> str:
    """Of a long message the start, which says where, and the end, which says why."""
    text = " ".join(str(error).split()) or type(error).__name__
    text = re.sub(r"://[^/ ]*@", "://", text)  # a URI may hold a password
    return text if len(text) <= 250 else f"{text[:125]} ... {text[-125:]}"


def page_of(experiment_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={_NAME}"
    return f"#/experiments/{experiment_id}/runs?{query}"
