"""Look-up's answers, kept while the cache and the calibration are unchanged."""

import os
import time
from typing import Any

from autotune.home import best_name, calibration_name, home_name
from autotune.runtime.toolchain import find_cann

# Another process's writes are noticed this late at most. Ours are noticed at once.
RECHECK_S = 0.05
MAX_ANSWERS = 100_000

# os.environ's own dict: its public `get` takes 1 us for a variable that is not set.
ENVIRON: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]


class Memo:
    """Needs no lock: forgetting swaps the dict, so a late answer lands in the old one."""

    def __init__(self) -> None:
        self._answers: dict[Any, Any] = {}
        self._home: bytes | None = None
        self._stamp: object = None
        self._recheck_at = 0.0

    def answers(self) -> dict[Any, Any]:
        home = ENVIRON.get(b"AUTOTUNE_HOME")
        if home != self._home or time.monotonic() > self._recheck_at:
            stamp = _stamp()
            if stamp != self._stamp or len(self._answers) > MAX_ANSWERS:
                self.forget()
            self._home, self._stamp = home, stamp
            self._recheck_at = time.monotonic() + RECHECK_S
        return self._answers

    def forget(self) -> None:
        self._answers = {}


def _stamp() -> object:
    changed = [_changed(path) for path in (best_name(), calibration_name())]
    if any(abs(time.time() - each) < RECHECK_S for each in changed):
        return object()  # another write in the same clock tick would leave the same mtime
    return home_name(), changed, find_cann()


def _changed(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0


memo = Memo()
