"""The folder `best/`: one JSON file per winner. Readers take no lock and write nothing."""

import json
import os
import warnings
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from typing import Any

from autotune.cache.memo import memo
from autotune.cache.result import Result, family_tag
from autotune.cache.trust import mark_trusted
from autotune.errors import UserError
from autotune.home import best_name, home_dir, write_atomically
from autotune.space import Problem
from autotune.space.schedule import Knobs

MAX_FILE_BYTES = 4 * 2**20

_warned: set[tuple[str, str]] = set()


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


def winners_for(problem: Problem, chip: str, kernel: str | None = None) -> list[Result]:
    """This problem's winners under every toolchain and generator, measured ones first."""
    prefix = f"{problem.m}{family_tag(problem, chip, kernel)}"
    named = read_all(name for name in file_names(prefix) if name.startswith(prefix))
    found = [winner for winner in named if winner.file_name.startswith(prefix)]
    return sorted(found, key=lambda winner: (not winner.is_measured, winner.time_us or 0))


def store(winner: Result, retimed: Collection[Knobs] = ()) -> Result:
    """Saves what a search has just validated, and returns the winner that its key now has.

    `retimed` are the other configs that this search has tried: their earlier times do not count.
    """
    with locked():
        old = stored_as(winner)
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
