"""The process that copies the trial record to MLflow. It reads updates, and prints complaints."""

import json
import os
import re
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from autotune.home import home_dir
from autotune.tuning.record import read_record
from autotune.tuning.tracking.tracker import ARTIFACTS, STORE, STORE_URI, users_uri

if TYPE_CHECKING:
    from autotune.tuning.tracking.runs import Runs

RETRY_S = 60

Update = dict[str, Any]
Waiting = dict[tuple[str, str | None], Update]  # by experiment and study


def main() -> int:
    # Libraries may print, so the coordinator's pipe gets a descriptor of its own.
    complaints = os.fdopen(os.dup(1), "w", buffering=1, errors="replace")
    os.dup2(2, 1)
    inbox: SimpleQueue[Update | None] = SimpleQueue()
    threading.Thread(target=_receive, args=(inbox,), daemon=True).start()
    waiting: Waiting = {}
    runs, retry_at, ended = None, 0.0, False
    while not ended:
        ended = _collect(inbox, waiting)
        if not waiting or time.monotonic() < retry_at:
            continue
        try:
            runs = runs or _connect()
            _copy(runs, waiting)
        except Exception as error:  # whatever the store, its driver or the network raises
            print(_one_line(error), file=complaints)
            runs, retry_at = None, time.monotonic() + RETRY_S
    return 1 if waiting else 0


def _receive(inbox: "SimpleQueue[Update | None]") -> None:
    for line in open(0, "rb"):  # noqa: SIM115 (sys.stdin's lock would block the exit)
        inbox.put(json.loads(line))
    os._exit(0)  # the coordinator is gone; the next search mends what is half done


def _collect(inbox: "SimpleQueue[Update | None]", waiting: Waiting) -> bool:
    """Waits for updates and keeps each study's last. Returns whether no more will come."""
    while update := inbox.get():
        waiting[update["name"], update.get("study")] = update
        if inbox.empty():
            return False
    return True


def _copy(runs: "Runs", waiting: Waiting) -> None:
    with FileLock(home_dir() / "mlflow.lock"), read_record() as record:
        for (name, id), update in list(waiting.items()):
            if id:
                runs.copy(record, replace(record.study(id), name=name), update["running"])
            else:
                runs.add_report(record, name, update["studies"], update["page"])
            del waiting[name, id]


def _connect() -> "Runs":
    from mlflow import MlflowClient

    from autotune.tuning.tracking.runs import Runs

    if uri := users_uri():
        return Runs(MlflowClient(uri), None)
    os.chdir(home_dir())
    with FileLock("mlflow.lock"):
        if not Path(STORE).exists():
            # MLflow cannot open a store whose set-up was killed, so it appears whole or not at all.
            for stale in Path().glob(".mlflow-draft-*"):
                stale.unlink()
            draft = Path(f".mlflow-draft-{os.getpid()}")
            MlflowClient(f"sqlite:///{draft}")
            draft.rename(STORE)
    return Runs(MlflowClient(STORE_URI), home_dir() / ARTIFACTS)


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return re.sub(r"://[^/@ ]*@", "://", text)[:200]  # a URI may hold a password


if __name__ == "__main__":
    sys.exit(main())
