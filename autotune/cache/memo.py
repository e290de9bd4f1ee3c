"""Answers that look-up has given, kept for as long as the cache is unchanged."""

import os
import time
from typing import Any

from autotune.cann import find_cann
from autotune.home import home_name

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
    folder = os.path.join(home_name(), "best")
    try:
        changed = os.stat(folder).st_mtime
    except OSError:
        return folder
    if abs(time.time() - changed) < RECHECK_S:
        return object()  # another write in the same clock tick would leave the same mtime
    return folder, changed, find_cann()


memo = Memo()
