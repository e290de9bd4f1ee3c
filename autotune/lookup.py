"""Finds a schedule for a running program: at once, and with the standard library only."""

from contextlib import suppress
from typing import Any

from autotune.cache import Result
from autotune.cache.matching import Wanted, candidates, explain_miss
from autotune.cache.memo import memo
from autotune.errors import UserError
from autotune.kernels import GENERATED, Kernel
from autotune.space import DEFAULT_CHIP, Chip, Problem, find_chip
from autotune.space.legality import Illegal


class NotTuned(LookupError, UserError):
    """What a strict look-up raises. It names the fields that differ."""


class Best:
    """`origin` is `measured` or `estimated` for a winner of exactly this key, and only then is
    there a `time_us`. It is `nearest` for the schedule of another M, toolchain or generator, and
    `untuned` for the analytic pick, which has no `winner`."""

    def __init__(self, wanted: Wanted, result: Result) -> None:
        self._wanted, self.result = wanted, result  # what to run, tuned or not
        self.schedule = result.schedule
        self.winner = result if result.time_us else None
        is_exact = self.winner and wanted.is_met_by(result)
        self.origin = result.origin if is_exact or not self.winner else "nearest"
        self.time_us = result.time_us if is_exact else None

    @property
    def reason(self) -> str | None:
        """Why this is not a tuned answer, if it is not."""
        return None if self.time_us else explain_miss(self._wanted, self.winner)

    def to_dict(self) -> dict[str, Any]:
        """As `autotune best --json` prints it."""
        times = self.result.to_dict(("time_us", "spread", "baseline_us", "library_us", "l2"))
        return {
            "problem": self._wanted.problem.to_dict(),
            **self.result.to_dict(("chip", "kernel", "schedule")),
            "origin": self.origin,
            **(times if self.time_us else dict.fromkeys(times)),
            "reason": self.reason,
        }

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
        best = answers[key] = look_up(problem, find_chip(chip).name)
    if strict and best.time_us is None:
        raise NotTuned(best.reason)
    return best


def look_up(problem: Problem, chip: str, kernel: Kernel = GENERATED) -> Best:
    """The same for any kernel, and without the memo. A user's kernel may have no schedule."""
    wanted = Wanted.here(problem, kernel.chip_name(chip), kernel)
    for winner in candidates(wanted):
        with suppress(Illegal):  # at this M
            kernel.checked(problem, winner.config or {}, wanted.chip)
            return Best(wanted, winner)
    config = kernel.untuned(problem, wanted.chip)
    pick = Result(
        problem=problem, chip=wanted.chip, kernel=kernel.name, config=config, origin="untuned"
    )
    return Best(wanted, pick)
