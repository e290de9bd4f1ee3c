"""The process that copies the trial record to MLflow. It reads updates, and prints complaints."""

import json
import math
import os
import sys
import threading
import time
from dataclasses import replace
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from autotune.home import home_dir
from autotune.tuning.record import read_record
from autotune.tuning.tracking.store import LOCK, artifact_root, connect, one_line

if TYPE_CHECKING:
    from autotune.tuning.tracking.runs import Runs

RETRY_S = 60
LAST_TRY_S = 5  # when the search ends, a failure older than this is tried once more

Update = dict[str, Any]
Waiting = dict[tuple[str, str | None], Update]  # by experiment and study


def main() -> int:
    # Libraries may print, so the coordinator's pipe gets a descriptor of its own.
    complaints = os.fdopen(os.dup(1), "w", buffering=1, errors="replace")
    os.dup2(2, 1)
    inbox: SimpleQueue[Update | None] = SimpleQueue()
    threading.Thread(target=_receive, args=(inbox,), daemon=True).start()
    waiting: Waiting = {}
    runs, failed_at, ended = None, -math.inf, False
    while not ended:
        ended = _collect(inbox, waiting)
        if not waiting or time.monotonic() - failed_at < (LAST_TRY_S if ended else RETRY_S):
            continue
        try:
            runs = runs or _connect()
            _copy(runs, waiting)
        except Exception as error:  # whatever the store, its driver or the network raises
            print(one_line(error), file=complaints)
            runs, failed_at = None, time.monotonic()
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
    with FileLock(home_dir() / LOCK), read_record() as record:
        for (name, id), update in list(waiting.items()):
            if id:
                runs.copy(record, replace(record.study(id), name=name), update["running"])
            else:
                runs.add_report(record, name, update["studies"], update["page"])
            del waiting[name, id]


def _connect() -> "Runs":
    """MLflow's slow import comes only now, so that a search that fails at once ends at once."""
    from autotune.tuning.tracking.runs import Runs

    return Runs(connect(), artifact_root())


if __name__ == "__main__":
    sys.exit(main())
