"""Finds a schedule for a running program: at once, and with the standard library only."""

from contextlib import suppress
from functools import lru_cache
from os import PathLike

from autotune.cache.matching import Wanted, candidates, explain_miss
from autotune.cache.memo import memo
from autotune.cache.winner import Winner, kernel_key
from autotune.errors import UserError
from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule, find_chip
from autotune.space.legality import Illegal, check


class NotTuned(LookupError, UserError):
    """What a strict look-up raises. It names the fields that differ."""


class Best:
    """`origin` is `measured` or `estimated` for a winner of exactly this key, and only then is
    there a `time_us`. It is `nearest` for the schedule of another M, toolchain or generator, and
    `untuned` for the analytic pick, which has no `winner`."""

    def __init__(self, wanted: Wanted, schedule: Schedule, winner: Winner | None) -> None:
        self._wanted = wanted
        self.schedule = schedule
        self.winner = winner
        self.origin = "nearest" if winner else "untuned"
        self.time_us: float | None = None
        if winner and wanted.is_met_by(winner):
            self.origin, self.time_us = winner.origin, winner.time_us

    @property
    def reason(self) -> str | None:
        """Why this is not a tuned answer, if it is not."""
        return None if self.time_us else explain_miss(self._wanted, self.winner)

    def __repr__(self) -> str:
        return f"Best(schedule={self.schedule}, time_us={self.time_us}, origin={self.origin!r})"


def best_config(problem: Problem, chip: str | Chip = DEFAULT_CHIP, strict: bool = False) -> Best:
    """The tuned schedule; else that of the nearest tuned M; else the analytic pick.

    It is always legal, and no search is started. With `strict`, only the first will do.
    """
    answers = memo.answers()
    key = (chip, *problem.__dict__.values())  # hashes and compares in C, unlike a dataclass
    best: Best | None = answers.get(key)
    if best is None:
        best = answers[key] = _look_up(problem, find_chip(chip))
    if strict and best.time_us is None:
        raise NotTuned(best.reason)
    return best


def _look_up(problem: Problem, chip: Chip) -> Best:
    wanted = Wanted.here(problem, chip.name)
    for winner in candidates(wanted):
        schedule = winner.schedule
        try:
            check(problem, schedule, chip)
        except Illegal:  # at this M
            continue
        return Best(wanted, schedule, winner)
    return Best(wanted, _analytic_pick(problem, chip), None)


@lru_cache(maxsize=4096)  # it outlives the memo, which every stored winner empties
def _analytic_pick(problem: Problem, chip: Chip) -> Schedule:
    from autotune.space.ranking import analytic_pick  # a hit does without it

    return analytic_pick(problem, chip)


def best_of_kernel(
    problem: Problem, chip: str, file: PathLike[str], function: str
) -> tuple[Winner | None, str | None]:
    """The nearest winner of a user's own kernel, and what differs unless it is of this key."""
    from autotune.runner.device.versions import user_toolchain

    with suppress(ValueError):  # any other device has only its own name
        chip = find_chip(chip).name
    kernel, generator = kernel_key(file, function)
    wanted = Wanted(problem, chip, kernel, user_toolchain(), generator)
    winner = next(candidates(wanted), None)
    return winner, None if winner and wanted.is_met_by(winner) else explain_miss(wanted, winner)
