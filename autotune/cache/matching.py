"""Which stored winner serves a problem, and how it differs from the one asked for."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby
from typing import NamedTuple

from autotune.cache.files import file_names, read_all
from autotune.cache.result import EMULATOR, Result, family_tag
from autotune.cache.trust import is_trusted
from autotune.kernels import GENERATED, Kernel
from autotune.space import Problem

_MAX_COMPARED = 64  # files read to explain a miss


class Wanted(NamedTuple):
    """A winner's key, as asked for."""

    problem: Problem
    chip: str
    kernel: str | None
    toolchain: str | None  # None where nothing is installed, so no measurement is out of date
    generator: int | str

    @staticmethod
    def here(problem: Problem, chip: str, kernel: Kernel = GENERATED) -> "Wanted":
        """Under the versions that this machine has."""
        return Wanted(problem, chip, kernel.name, kernel.toolchain(), kernel.version)

    def outdated(self, winner: Result) -> list[str]:
        """The version fields in which `winner` differs."""
        found = []
        if self.toolchain and winner.toolchain not in (self.toolchain, EMULATOR):
            found.append("toolchain")
        if winner.generator != self.generator and not is_trusted(winner):
            found.append("generator")
        return found

    def is_met_by(self, winner: Result) -> bool:
        return winner.problem == self.problem and not self.outdated(winner)

    def differences(self, winner: Result) -> dict[str, tuple[object, object]]:
        """Each field that differs: what was tuned, and what is asked for."""
        ours, theirs = asdict(self.problem), asdict(winner.problem)
        found = {name: (theirs[name], ours[name]) for name in ours}
        for name in ("chip", "kernel", *self.outdated(winner)):
            found[name] = (getattr(winner, name), getattr(self, name))
        return {name: pair for name, pair in found.items() if pair[0] != pair[1]}


def candidates(wanted: Wanted) -> Iterator[Result]:
    """The winners that differ only in M and versions, best first. Files are read as needed."""
    tag = family_tag(wanted.problem, wanted.chip, wanted.kernel)
    m = wanted.problem.m
    exact = f"{m}{tag}"
    yield from _ranked(wanted, [name for name in file_names(exact) if name.startswith(exact)])
    sizes = [(name.partition(tag)[0], name) for name in file_names(tag)]
    others = [(_distance(m, int(size)), name) for size, name in sizes if size.isdecimal()]
    for _, same_m in groupby(sorted(others), key=lambda pair: pair[0]):
        yield from _ranked(wanted, [name for _, name in same_m])


def _distance(m: int, tuned: int) -> tuple[float, int]:
    """By ratio. A tie goes to the larger M, whose tiles cover the smaller."""
    return max(m, tuned) / max(min(m, tuned), 1), -tuned


def _ranked(wanted: Wanted, names: list[str]) -> list[Result]:
    """An old measurement still says more about a card than a new estimate does."""
    tag = family_tag(wanted.problem, wanted.chip, wanted.kernel)
    found = [winner for winner in read_all(sorted(names)) if winner.family == tag]
    return sorted(
        found,
        key=lambda w: (
            not w.is_measured,
            len(wanted.outdated(w)),
            w.generator != wanted.generator,
            w.time_us,
        ),
    )


def explain_miss(wanted: Wanted, closest: Result | None = None) -> str:
    """Names the fields in which `closest`, or else the most similar stored winner, differs."""
    if closest is None:
        similar = read_all(_similar_names(wanted))
        closest = min(similar, key=lambda winner: len(wanted.differences(winner)), default=None)
    head = f"{wanted.problem} is not tuned for {wanted.chip}"
    if closest is None:
        return f"{head}: the cache holds no winner"
    fields = ", ".join(
        f"{name} (tuned for {tuned}, not {asked})"
        for name, (tuned, asked) in wanted.differences(closest).items()
    )
    return f"{head}: the closest winner differs in {fields}"


def _similar_names(wanted: Wanted) -> list[str]:
    problem = wanted.problem
    asked = [str(problem.m), str(problem.n), str(problem.k), problem.dtype, wanted.chip]

    def mismatches(name: str) -> tuple[int, str]:
        return sum(map(str.__ne__, asked, re.split("[x-]", name))), name

    return sorted(file_names(), key=mismatches)[:_MAX_COMPARED]
