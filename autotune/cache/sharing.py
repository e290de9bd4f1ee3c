"""Moving winners between homes, and dropping those that nothing uses."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.cache import files
from autotune.cache.files import mark_trusted, memo, safe_source
from autotune.cache.lookup import outdated
from autotune.cache.result import FORMAT, Result, check_format
from autotune.errors import UserError
from autotune.home import best_name
from autotune.version import GENERATOR

MAX_BUNDLE_BYTES = 2**30


def all_winners() -> list[Result]:
    def order(winner: Result) -> tuple[Any, ...]:
        problem = winner.problem
        return winner.chip, problem.n, problem.k, winner.family, problem.m, winner.file_name

    return sorted(files.read_all(files.file_names()), key=order)


def bundle(winners: Iterable[Result]) -> dict[str, Any]:
    return {"format": FORMAT, "winners": [winner.to_file() for winner in winners]}


def read_shared(path: Path) -> list[Result]:
    """The winners in a bundle, a winner's file, a `best` folder or a home."""
    winners, faults = [], []

    @contextmanager
    def noting_faults(place: object) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            faults.append(f"{place}: {error}")

    folder = path / "best" if (path / "best").is_dir() else path
    for file in sorted(folder.glob("*.json")) if path.is_dir() else [path]:
        with noting_faults(file):
            check_format(stored := files.read_json(file, MAX_BUNDLE_BYTES))
            is_bundle = isinstance(stored.get("winners"), list)
            for index, entry in enumerate(stored["winners"] if is_bundle else [stored], 1):
                with noting_faults(f"{file}, winner {index}" if is_bundle else file):
                    winners.append(Result.from_file(entry))
    if not winners and (faults or path.is_dir()):
        raise UserError(faults[0] if faults else f"{path}: this folder holds no winner")
    for fault in faults:
        warnings.warn(f"skipping {fault}", files.CacheWarning, stacklevel=2)
    return winners


def merge(winners: Iterable[Result]) -> Counter[str]:
    """Adds other people's winners, and counts them as added, replaced or kept."""
    return Counter(map(_merge_one, winners))


def _merge_one(theirs: Result) -> str:
    with files.locked():
        ours = files.holder(theirs)
        # The same winner is taken again, to renew its source.
        is_same = ours and replace(ours, source="") == replace(theirs, source="")
        if ours and not is_same and not files.beats(theirs, ours):
            return "kept"
        # Their source is dropped. That of another generator stays, and nothing ever runs it.
        if theirs.generator == GENERATOR:
            theirs = replace(theirs, source=safe_source(theirs))
            mark_trusted(theirs)
        files.write(theirs)
    return "added" if ours is None else "kept" if ours == theirs else "replaced"


def prunable(outdated_too: bool) -> dict[str, Result]:
    """By file name, the winners that a better one hides from every look-up on this machine.

    Users' kernels and a later release's winners are left, since we cannot judge them.
    """
    rivals: defaultdict[object, dict[str, Result]] = defaultdict(dict)
    for name in sorted(files.file_names()):
        winner = files.read(name)
        if winner and winner.generator in range(GENERATOR + 1):
            rivals[winner.problem, winner.chip][name] = winner
    found = {}
    for group in rivals.values():
        flaws = {name: _flaws(winner) for name, winner in group.items()}
        for name, own in flaws.items():
            hidden = any(other < own for other in flaws.values())
            if hidden or (outdated_too and own - {"estimated", "older"}):
                found[name] = group[name]
    return found


def _flaws(winner: Result) -> set[str]:
    others = {"estimated": not winner.is_measured, "older": winner.generator != GENERATOR}
    return {*outdated(winner), *(flaw for flaw, is_so in others.items() if is_so)}


def remove(winners: dict[str, Result]) -> None:
    with files.locked():
        for name, winner in winners.items():
            if files.read(name) == winner:  # no search has replaced it meanwhile
                Path(best_name(), name).unlink()
    memo.forget()
