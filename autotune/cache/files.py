"""The stored winners: `best/` holds one JSON file for each. Readers take no lock and write nothing.

Those files travel and get edited. `trusted/` stays in the home, and holds a digest of each text
that was validated or generated here: only such a text may run.
"""

import json
import os
import time
import warnings
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from autotune.cache.result import Result
from autotune.errors import UserError
from autotune.home import (
    ENVIRON,
    best_name,
    calibration_name,
    digest,
    home_dir,
    home_name,
    write_atomically,
)
from autotune.kernels import GENERATED
from autotune.runtime.toolchain import find_cann
from autotune.space.schedule import Knobs
from autotune.version import GENERATOR, SAME_INSTRUCTIONS

MAX_FILE_BYTES = 4 * 2**20

_warned: set[tuple[str, str]] = set()

# Another process's writes are noticed this late at most. Ours are noticed at once.
RECHECK_S = 0.05
MAX_ANSWERS = 100_000


class CacheWarning(UserWarning):
    """A file in the cache cannot be used."""


def file_names(part: str = "") -> list[str]:
    """The names that contain `part`."""
    try:
        names = os.listdir(best_name())
    except FileNotFoundError:
        return []
    except OSError as error:
        _warn_once(best_name(), error)
        return []
    return [name for name in names if part in name and name.endswith(".json") and name[0] != "."]


def read_json(path: str | os.PathLike[str], limit: int = MAX_FILE_BYTES) -> Any:
    if os.path.getsize(path) > limit:
        raise UserError(f"it is larger than {limit // 2**20} MiB")
    try:
        with open(path, encoding="utf-8-sig") as file:
            return json.load(file)
    except (ValueError, RecursionError) as error:
        raise UserError(f"it is not valid JSON ({error})") from None


def read(name: str) -> Result | None:
    """The winner in this file. One that cannot be used costs a warning, and stays where it is."""
    path = os.path.join(best_name(), name)
    try:
        return Result.from_file(read_json(path))
    except FileNotFoundError:
        return None
    except (UserError, OSError) as error:
        _warn_once(path, error)
        return None


def read_all(names: Iterable[str]) -> list[Result]:
    return [winner for name in names if (winner := read(name))]


def store(winner: Result, retimed: Collection[Knobs] = ()) -> Result:
    """Saves what a search has just validated, and returns the winner that its key now has.

    `retimed` are the other configs that this search has tried: their earlier times do not count.
    """
    with locked():
        old = holder(winner)
        is_retimed = old and old.origin == winner.origin and old.config in (winner.config, *retimed)
        if old and not is_retimed and beats(old, winner):
            return old
        mark_trusted(winner)
        write(winner)
    return winner


def beats(rival: Result, own: Result) -> bool:
    """Whether `rival` takes the key from `own`, which is what this home has tuned last.

    Where their times do not compare, as a cold and a warm one do not, `own` stays.
    """
    if rival.origin != own.origin:
        return rival.is_measured
    if rival.l2 != own.l2:
        return False
    if rival.constants != own.constants:
        from autotune.model.constants import active_constants

        return rival.constants == active_constants().id
    return (rival.time_us or 0) < (own.time_us or 0)


def holder(winner: Result) -> Result | None:
    """What it has to beat: its key's winner, or else an earlier generator's that is still tuned."""
    earlier = (replace(winner, generator=each) for each in reversed(SAME_INSTRUCTIONS))
    trusted = filter(is_trusted, filter(None, map(stored_as, earlier)))
    return stored_as(winner) or (next(trusted, None) if winner.generator == GENERATOR else None)


def stored_as(winner: Result) -> Result | None:
    """The stored winner with the same key. What a file holds counts, not what it is called."""
    old = read(winner.file_name)
    return old if old and old.file_name == winner.file_name else None


def locked() -> AbstractContextManager[object]:
    """The writers' lock. It lies outside `best/`, which a team commits."""
    from filelock import FileLock  # readers do without it

    os.makedirs(best_name(), exist_ok=True)
    return FileLock(home_dir() / "best.lock")


def write(winner: Result) -> None:
    """Replaces the key's file in one step. The caller holds the lock."""
    path = os.path.join(best_name(), winner.file_name)
    if os.path.exists(path) and not stored_as(winner):
        _set_aside(path)
    write_atomically(path, json.dumps(winner.to_file(), indent=1).encode() + b"\n", is_locked=True)
    memo.forget()


def _set_aside(path: str) -> None:
    """Keeps a file that we cannot read: it may be a later release's, or a merge to finish."""
    number = 1
    while os.path.exists(kept := f"{path}.unread{number}"):
        number += 1
    os.rename(path, kept)


def _warn_once(path: str, error: Exception) -> None:
    if (path, str(error)) not in _warned:
        _warned.add((path, str(error)))
        warnings.warn(f"ignoring {path}: {error}", CacheWarning, stacklevel=2)


def receipt(winner: Result) -> str:
    # The key and schedule are digested too, or one winner's text could be pasted into another.
    key = [winner.problem.to_dict(), winner.chip, winner.generator, winner.description]
    return os.path.join(home_name(), "trusted", f"v1-{digest([*key, winner.source])}")


def is_trusted(winner: Result) -> bool:
    return winner.generator in SAME_INSTRUCTIONS and os.path.exists(receipt(winner))


def mark_trusted(winner: Result) -> None:
    if winner.kind.is_generated:
        write_atomically(receipt(winner), b"")


def safe_source(winner: Result) -> str:
    """The winner's Ascend C: the stored text if it was made in this home, else generated anew."""
    if is_trusted(winner):
        return winner.source
    from importlib.metadata import distributions

    if winner.time_us and not any(distributions(name="apache-tvm")):  # CANN has a `tvm` of its own
        raise UserError(
            f"the source in {winner.file_name} was not made in this home by this version, and "
            "generating it anew needs apache-tvm. Run `autotune cache import` on a full install, "
            "then copy that whole AUTOTUNE_HOME here."
        )
    source = GENERATED.source(winner.problem, winner.schedule, winner.chip)
    if source == winner.source:
        with suppress(OSError):  # a read-only home only costs generating it again
            mark_trusted(winner)
    return source


class Memo:
    """Look-up's answers, while the files stay. Forgetting swaps the dict, so it needs no lock."""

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
