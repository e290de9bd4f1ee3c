"""The folder `best/`: one JSON file per winner. Readers take no lock and write nothing."""

import json
import os
import warnings
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from typing import Any

from autotune.cache.memo import memo
from autotune.cache.trust import vouch_for
from autotune.cache.winner import Winner, family_tag
from autotune.errors import UserError
from autotune.home import home_dir, home_name, write_atomically
from autotune.space import Problem

MAX_FILE_BYTES = 4 * 2**20

_warned: set[tuple[str, str]] = set()


class CacheWarning(UserWarning):
    """A file in the cache cannot be used."""


def best_dir() -> str:
    return os.path.join(home_name(), "best")


def file_names(part: str = "") -> list[str]:
    """The names that contain `part`."""
    try:
        names = os.listdir(best_dir())
    except FileNotFoundError:
        return []
    except OSError as error:
        _warn_once(best_dir(), error)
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


def read(name: str) -> Winner | None:
    """The winner in this file. One that cannot be used costs a warning, and stays where it is."""
    path = os.path.join(best_dir(), name)
    try:
        return Winner.from_dict(read_json(path))
    except FileNotFoundError:
        return None
    except (UserError, OSError) as error:
        _warn_once(path, error)
        return None


def read_all(names: Iterable[str]) -> list[Winner]:
    return [winner for name in names if (winner := read(name))]


def winners_for(problem: Problem, chip: str, kernel: str | None = None) -> list[Winner]:
    """This problem's winners under every toolchain and generator, measured ones first."""
    prefix = f"{problem.m}{family_tag(problem, chip, kernel)}"
    named = read_all(name for name in file_names(prefix) if name.startswith(prefix))
    found = [winner for winner in named if winner.file_name.startswith(prefix)]
    return sorted(found, key=lambda winner: (not winner.is_measured, winner.time_us))


def store(winner: Winner, beaten: Collection[dict[str, Any]] = ()) -> Winner:
    """Saves what a search has just validated, and returns the winner that its key now has.

    That is the earlier one only if it is a measurement and this an estimate, or if it is faster
    under the same L2 state and not among `beaten`, the other configs that this search has tried.
    """
    with locked():
        old = stored_as(winner)
        if old and _stays(old, winner, beaten):
            return old
        vouch_for(winner)
        write(winner)
    return winner


def _stays(old: Winner, new: Winner, beaten: Collection[dict[str, Any]]) -> bool:
    if old.origin != new.origin:
        return old.is_measured
    retimed = old.config == new.config or old.config in beaten
    return not retimed and old.l2 == new.l2 and old.time_us < new.time_us


def stored_as(winner: Winner) -> Winner | None:
    """The stored winner with the same key. What a file holds counts, not what it is called."""
    old = read(winner.file_name)
    return old if old and old.file_name == winner.file_name else None


def locked() -> AbstractContextManager[object]:
    """The writers' lock. It lies outside `best/`, which a team commits."""
    from filelock import FileLock  # readers do without it

    os.makedirs(best_dir(), exist_ok=True)
    return FileLock(home_dir() / "best.lock")


def write(winner: Winner) -> None:
    """Replaces the key's file in one step. The caller holds the lock."""
    path = os.path.join(best_dir(), winner.file_name)
    if os.path.exists(path) and not stored_as(winner):
        _set_aside(path)
    write_atomically(path, json.dumps(winner.to_dict(), indent=1).encode() + b"\n", is_locked=True)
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
