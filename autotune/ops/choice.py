"""Which kernel serves a problem, or whether the library does. Standard library only."""

import os
from dataclasses import replace

from autotune.cache import Result
from autotune.cache.matching import Wanted, candidates
from autotune.cache.memo import memo
from autotune.lookup import best_config
from autotune.space import Problem
from autotune.space.options import Choice, spelt
from autotune.space.tensor import FRACTAL_ROWS

USE = Choice("What runs a call.", spelt("auto", "kernel", "library"))


def parse_use(use: str | None) -> str:
    name, value = ("use", use) if use else ("AUTOTUNE_USE", os.environ.get("AUTOTUNE_USE"))
    return str(USE.parse(name, value or "auto"))


def bucket(problem: Problem) -> Problem:
    """The problem whose winner would serve this one: M is 1, 16 or a higher power of two."""
    m = problem.m if problem.m == 1 else max(FRACTAL_ROWS, 1 << (problem.m - 1).bit_length())
    return replace(problem, m=min(m, problem.max_m))


def measured_faster(problem: Problem, chip: str) -> Result | None:
    """The kernel for this M, if it beat the library on a card with this software."""
    winner = _covering(problem, chip)
    is_faster = winner and winner.ratios.get("library", 0) >= 1
    return winner if winner and is_faster and _is_current(winner) else None


def best_known(problem: Problem, chip: str) -> Result:
    """The kernel for this M; else that of the nearest tuned M; else the analytic pick."""
    return _covering(problem, chip) or best_config(bucket(problem), chip).result


def is_tuned(problem: Problem, chip: str) -> bool:
    """At any M."""
    return bool(_winners_by_m(problem, chip))


def _winners_by_m(problem: Problem, chip: str) -> list[Result]:
    """Read once for all M, since a server sees thousands. Of one M, the best comes first."""
    answers, wanted = memo.answers(), replace(problem, m=1)
    if (wanted, chip) not in answers:
        answers[wanted, chip] = list(candidates(Wanted.here(wanted, chip)))
    found: list[Result] = answers[wanted, chip]
    return found


def _covering(problem: Problem, chip: str) -> Result | None:
    """Fewer rows cannot slow a kernel, but one more may double its tiles. So a winner serves
    the M at and below its own, down to half of it; the cube pads all up to 16 alike."""
    most = max(FRACTAL_ROWS, 2 * problem.m - 1)
    found = [w for w in _winners_by_m(problem, chip) if problem.m <= w.problem.m <= most]
    return min(found, key=lambda winner: not _is_current(winner), default=None)


def _is_current(winner: Result) -> bool:
    return winner.is_measured and not Wanted.here(winner.problem, winner.chip).outdated(winner)
