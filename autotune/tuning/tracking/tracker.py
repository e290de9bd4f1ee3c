"""Tells MLflow's process which studies have changed, and tries again while it fails."""

import functools
import math
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

from filelock import FileLock

from autotune.child import Child, deadline
from autotune.errors import Failure, InternalError, MachineError, UserError, is_our_bug
from autotune.home import home_dir
from autotune.tuning.record import Record, Study, read_record
from autotune.tuning.tracking.store import (
    LOCK,
    artifact_root,
    connect,
    mlflow_environment,
    one_line,
)

if TYPE_CHECKING:
    from autotune.tuning.tracking.runs import Runs

RETRY_S = 60
LAST_TRY_S = 5  # when the search ends, a failure older than this is tried once more
_SEARCH_REMEDY = "No result is lost: the next search that reaches it logs these runs."

_Key = tuple[str, str | None]  # an experiment, and a study of it or None for its report
_Update = Callable[["Runs", Record], None]


class Tracker:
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
        self._inbox.put(((study.name, study.id), partial(_copy, study, running)))

    def add_report(self, page: Path, name: str, ids: list[str]) -> None:
        self._inbox.put(((name, None), partial(_add_report, name, ids, str(page.absolute()))))

    def finish(self) -> bool:
        """Whether MLflow now holds every update."""
        self._inbox.put(None)
        self._thread.join()
        return not self._waiting

    def __enter__(self) -> "Tracker":
        return self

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


def log_report(page: Path, studies: Sequence[Study]) -> bool:
    """Adds the page to each of these studies' experiments. Returns whether that worked."""
    with Tracker("The page itself is complete.") as tracker:
        for name in dict.fromkeys(study.name for study in studies):
            tracker.add_report(page, name, [study.id for study in studies if study.name == name])
        return tracker.finish()


def _apply(update: _Update) -> None:
    """In MLflow's process."""
    with deadline(math.inf, "logging"):
        try:
            runs = _runs()
            with FileLock(home_dir() / LOCK), read_record() as record:
                update(runs, record)
        except Exception as error:  # whatever the store, its driver or the network raises
            if is_our_bug(error):
                raise
            raise MachineError(one_line(error)) from None


@functools.cache
def _runs() -> "Runs":
    from autotune.tuning.tracking.runs import Runs  # imports MLflow

    return Runs(connect(), artifact_root())


def _copy(study: Study, running: bool, runs: "Runs", record: Record) -> None:
    runs.copy(record, study, running)


def _add_report(name: str, ids: list[str], page: str, runs: "Runs", record: Record) -> None:
    runs.add_report(record, name, ids, page)
