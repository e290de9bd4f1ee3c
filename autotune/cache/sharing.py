"""Moving winners between homes, and dropping those that nothing uses."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from autotune.cache import files
from autotune.cache.matching import Wanted
from autotune.cache.memo import memo
from autotune.cache.trust import safe_source, vouch_for
from autotune.cache.winner import FORMAT, Winner, check_format
from autotune.errors import UserError
from autotune.version import GENERATOR

MAX_BUNDLE_BYTES = 2**30


def all_winners() -> list[Winner]:
    def order(winner: Winner) -> tuple[Any, ...]:
        problem = winner.problem
        return winner.chip, problem.n, problem.k, winner.family, problem.m, winner.file_name

    return sorted(files.read_all(files.file_names()), key=order)


def bundle(winners: Iterable[Winner]) -> dict[str, Any]:
    return {"format": FORMAT, "winners": [winner.to_dict() for winner in winners]}


def read_shared(path: Path) -> list[Winner]:
    """The winners in a bundle, a winner's file, a `best` folder or a home."""
    if not path.is_dir():
        found = _read_file(path)
    else:
        folder = path / "best" if (path / "best").is_dir() else path
        found = [item for file in sorted(folder.glob("*.json")) for item in _read_file(file)]
    winners = [item for item in found if isinstance(item, Winner)]
    faults = [item for item in found if isinstance(item, str)]
    if not winners and (faults or path.is_dir()):
        raise UserError(faults[0] if faults else f"{path}: this folder holds no winner")
    for fault in faults:
        warnings.warn(f"skipping {fault}", files.CacheWarning, stacklevel=2)
    return winners


def _read_file(path: Path) -> list[Winner | str]:
    """Each winner, or what is wrong with it."""
    try:
        stored = files.read_json(path, MAX_BUNDLE_BYTES)
        check_format(stored)
    except UserError as error:
        return [f"{path}: {error}"]
    entries = stored.get("winners")
    if not isinstance(entries, list):
        return [_parse(stored, str(path))]
    return [_parse(entry, f"{path}, winner {index}") for index, entry in enumerate(entries, 1)]


def _parse(stored: Any, place: str) -> Winner | str:
    try:
        return Winner.from_dict(stored)
    except UserError as error:
        return f"{place}: {error}"


def merge(winners: Iterable[Winner]) -> Counter[str]:
    """Adds other people's winners, and counts them as added, replaced or kept."""
    counts = Counter(added=0, replaced=0, kept=0)
    for theirs in winners:
        counts[_merge_one(theirs)] += 1
    return counts


def _merge_one(theirs: Winner) -> str:
    with files.locked():
        ours = files.stored_as(theirs)
        if _ours_stays(ours, theirs):
            return "kept"
        # Their source is dropped. That of another generator stays, and nothing ever runs it.
        if theirs.generator == GENERATOR and not theirs.kernel:
            theirs = replace(theirs, source=safe_source(theirs))
            vouch_for(theirs)
        files.write(theirs)
    return "added" if ours is None else "kept" if ours == theirs else "replaced"


def _ours_stays(ours: Winner | None, theirs: Winner) -> bool:
    if ours is None:
        return False
    if ours.origin != theirs.origin:
        return ours.is_measured
    if ours.time_us == theirs.time_us:
        return ours.config != theirs.config  # the same winner is taken, to renew its source
    return ours.l2 != theirs.l2 or ours.time_us < theirs.time_us


def prunable(outdated_too: bool) -> dict[str, Winner]:
    """By file name, the winners that a better one hides from every look-up on this machine.

    Users' kernels and a later release's winners are left, since we cannot judge them.
    """
    rivals: defaultdict[object, dict[str, Winner]] = defaultdict(dict)
    for name in sorted(files.file_names()):
        winner = files.read(name)
        if winner and not winner.kernel and winner.generator in range(GENERATOR + 1):
            rivals[winner.problem, winner.chip][name] = winner
    found = {}
    for group in rivals.values():
        flaws = {name: _flaws(winner) for name, winner in group.items()}
        for name, own in flaws.items():
            hidden = any(other < own for other in flaws.values())
            if hidden or (outdated_too and own - {"estimated"}):
                found[name] = group[name]
    return found


def _flaws(winner: Winner) -> set[str]:
    outdated = Wanted.here(winner.problem, winner.chip).outdated(winner)
    return {*outdated} if winner.is_measured else {*outdated, "estimated"}


def remove(winners: dict[str, Winner]) -> None:
    with files.locked():
        for name, winner in winners.items():
            if files.read(name) == winner:  # no search has replaced it meanwhile
                Path(files.best_dir(), name).unlink()
    memo.forget()
