"""Which kernel serves a problem, or whether the library does. Standard library only."""

import os
from dataclasses import dataclass, field, replace

from autotune.cache import Winner, safe_source
from autotune.cache.matching import Wanted, candidates
from autotune.cache.memo import memo
from autotune.lookup import best_config
from autotune.space import Problem, Schedule
from autotune.space.spelling import one_of
from autotune.space.tensor import FRACTAL_ROWS

USES = ("auto", "kernel", "library")


@dataclass(frozen=True)
class Choice:
    """One kernel. Every M that it serves gives an equal Choice."""

    problem: Problem  # at the tuned M
    schedule: Schedule
    chip: str
    winner: Winner | None = field(compare=False)

    def source(self) -> str:
        if self.winner:
            return safe_source(self.winner)
        from autotune.codegen import generate

        return generate(self.problem, self.schedule, self.chip)


def parse_use(use: str | None) -> str:
    name, value = ("use", use) if use else ("AUTOTUNE_USE", os.environ.get("AUTOTUNE_USE"))
    return one_of(name, value or "auto", {word: word for word in USES})


def bucket(problem: Problem) -> Problem:
    """The problem whose winner would serve this one: M is 1, 16 or a higher power of two."""
    m = problem.m if problem.m == 1 else max(FRACTAL_ROWS, 1 << (problem.m - 1).bit_length())
    return replace(problem, m=min(m, problem.max_m))


def measured_faster(problem: Problem, chip: str) -> Choice | None:
    """The kernel for this M, if it beat the library on a card with this software."""
    winner = _covering(problem, chip)
    is_faster = winner and winner.library_us and winner.time_us <= winner.library_us
    return _of(winner) if winner and is_faster and _is_current(winner) else None


def best_known(problem: Problem, chip: str) -> Choice:
    """The kernel for this M; else that of the nearest tuned M; else the analytic pick."""
    if winner := _covering(problem, chip):
        return _of(winner)
    best = best_config(bucket(problem), chip)
    return _of(best.winner) if best.winner else Choice(bucket(problem), best.schedule, chip, None)


def is_tuned(problem: Problem, chip: str) -> bool:
    """At any M."""
    return bool(_winners_by_m(problem, chip))


def _winners_by_m(problem: Problem, chip: str) -> list[Winner]:
    """Read once for all M, since a server sees thousands. Of one M, the best comes first."""
    answers, wanted = memo.answers(), replace(problem, m=1)
    if (wanted, chip) not in answers:
        answers[wanted, chip] = list(candidates(Wanted.here(wanted, chip)))
    found: list[Winner] = answers[wanted, chip]
    return found


def _covering(problem: Problem, chip: str) -> Winner | None:
    """Fewer rows cannot slow a kernel, but one more may double its tiles. So a winner serves
    the M at and below its own, down to half of it; the cube pads all up to 16 alike."""
    most = max(FRACTAL_ROWS, 2 * problem.m - 1)
    found = [w for w in _winners_by_m(problem, chip) if problem.m <= w.problem.m <= most]
    return min(found, key=lambda winner: not _is_current(winner), default=None)


def _is_current(winner: Winner) -> bool:
    return winner.is_measured and not Wanted.here(winner.problem, winner.chip).outdated(winner)


def _of(winner: Winner) -> Choice:
    return Choice(winner.problem, winner.schedule, winner.chip, winner)
