"""Finds a schedule for a running program: at once, and with the standard library only."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import groupby, islice, takewhile
from typing import Any

from autotune.cache.files import file_names, is_trusted, memo, read_all
from autotune.cache.result import EMULATOR, GAIN_KEYS, Result
from autotune.errors import UserError
from autotune.kernels import GENERATED, Kernel, find_kernel
from autotune.space import DEFAULT_CHIP, Chip, Problem, find_chip
from autotune.space.legality import Illegal
from autotune.space.options import expect

_MAX_COMPARED = 64  # files read to find a near winner, or to explain a miss


class NotTuned(LookupError, UserError):
    """What a strict look-up raises. It names the fields that differ."""


class Best:
    """`origin` is `measured` or `estimated` for a winner of exactly this key, and only then is
    there a `time_us`. It is `nearest` for the schedule of another M, load, toolchain or generator,
    and `untuned` for the analytic pick, which has no `winner`."""

    def __init__(self, wanted: Result, result: Result) -> None:
        self._wanted, self.result = wanted, result  # what to run, tuned or not
        self.schedule = result.schedule
        self.winner = result if result.time_us else None
        is_exact = self.winner and result.problem == wanted.problem and not outdated(result, wanted)
        self.origin = result.origin if is_exact or not self.winner else "nearest"
        self.time_us = result.time_us if is_exact else None

    @property
    def reason(self) -> str | None:
        """Why this is not a tuned answer, if it is not."""
        return None if self.time_us else explain_miss(self._wanted, self.winner)

    def to_dict(self) -> dict[str, Any]:
        """As `autotune best --json` prints it."""
        times = self.result.pick(("time_us", "spread", "baseline_us", "library_us", "l2"))
        times |= self.result.pick(GAIN_KEYS)
        return {
            "problem": self._wanted.problem.to_dict(),
            **self.result.pick(("chip", "kernel", "schedule")),
            "origin": self.origin,
            **(times if self.time_us else dict.fromkeys(times)),
            "reason": self.reason,
        }

    def __repr__(self) -> str:
        return f"Best(schedule={self.schedule}, time_us={self.time_us}, origin={self.origin!r})"


def best_config(
    problem: Problem,
    chip: str | Chip = DEFAULT_CHIP,
    strict: bool = False,
    *,
    kernel: str | os.PathLike[str] | None = None,
) -> Best:
    """The tuned schedule; else that of the nearest tuned M that suits; else the analytic pick.

    It is always legal, and no search is started. With `strict`, only the first will do.
    `kernel` is one of your own, as a config names it. Untuned, it has no schedule.
    """
    best: Best | None
    if type(problem) is not Problem:
        expect("problem", problem, Problem)
    if not isinstance(chip, (str, Chip)):
        chip = find_chip(chip)  # which names the fault
    if kernel is None:
        answers = memo.answers()
        key = (chip, *problem.__dict__.values())  # hashes and compares in C, unlike a dataclass
        best = answers.get(key)
        if best is None:
            best = answers[key] = look_up(problem, find_chip(chip).name)
    elif not isinstance(kernel, (str, os.PathLike)):
        raise UserError(f"kernel: expected a path such as 'gemm.py:gemm', got {kernel!r:.60}")
    else:  # never from the memo: its files may have been edited
        name = chip if isinstance(chip, str) else find_chip(chip).name
        best = look_up(problem, name, find_kernel(os.fspath(kernel), os.curdir))
    if strict and best.time_us is None:
        raise NotTuned(best.reason)
    return best


def look_up(problem: Problem, chip: str, kernel: Kernel = GENERATED) -> Best:
    """The same for any kernel, and without the memo. A user's kernel may have no schedule."""
    chip = kernel.chip_name(chip)
    kernel = _as_tuned(problem, chip, kernel) if kernel.include is None else kernel
    wanted = wanted_here(problem, chip, kernel)
    for winner in islice(candidates(wanted), _MAX_COMPARED):
        with suppress(Illegal):  # at this M
            kernel.checked(problem, winner.config or {}, chip)
            if kernel.serves(winner, problem):
                return Best(wanted, winner)
    return Best(wanted, replace(wanted, config=kernel.untuned(problem, chip)))


def _as_tuned(problem: Problem, chip: str, kernel: Kernel) -> Kernel:
    """With the folders of headers under which a winner's version is still its version."""
    including = cache(kernel.including)
    for winner in candidates(Result(problem, chip, kernel.name, origin="untuned")):
        if including(winner.include).version == winner.generator:
            return including(winner.include)
    return kernel


def wanted_here(problem: Problem, chip: str, kernel: Kernel = GENERATED) -> Result:
    """An untuned result, with the versions that this machine has in its key."""
    key = (problem, chip, kernel.name, kernel.toolchain() or EMULATOR, kernel.version)
    return Result(*key, origin="untuned")


def outdated(winner: Result, wanted: Result | None = None) -> list[str]:
    """The versions in which it differs. Without CANN here, no measurement is another CANN's."""
    wanted = wanted or wanted_here(winner.problem, winner.chip)
    is_old = {
        "toolchain": len({EMULATOR, winner.toolchain, wanted.toolchain}) == 3,
        "generator": winner.generator != wanted.generator and not is_trusted(winner),
    }
    return [name for name in is_old if is_old[name]]


def _differences(wanted: Result, winner: Result) -> dict[str, tuple[object, object]]:
    """Each field that differs: what was tuned, and what is asked for."""
    found = {
        name: (vars(winner.problem)[name], ours) for name, ours in vars(wanted.problem).items()
    }
    for name in ("chip", "kernel", *outdated(winner, wanted)):
        found[name] = (getattr(winner, name), getattr(wanted, name))
    return {name: pair for name, pair in found.items() if pair[0] != pair[1]}


def candidates(wanted: Result) -> Iterator[Result]:
    """The winners that differ only in M, load and versions, best first, read as needed."""
    tag, m = wanted.family, wanted.problem.m
    exact = f"{m}{tag}"  # so that a hit need not sort every other M
    yield from _ranked(wanted, [name for name in file_names(exact) if name.startswith(exact)])
    sizes = [(name.partition(tag)[0], name) for name in file_names(tag)]
    others = [
        (_distance(m, int(size)), name)
        for size, name in sizes
        if size.isdecimal() and int(size) != m
    ]
    for _, same_m in groupby(sorted(others), key=lambda pair: pair[0]):
        yield from _ranked(wanted, [name for _, name in same_m])


def _distance(m: int, tuned: int) -> tuple[float, int]:
    """By ratio. A tie goes to the larger M, whose tiles cover the smaller."""
    return max(m, tuned) / max(min(m, tuned), 1), -tuned


def _ranked(wanted: Result, names: list[str]) -> list[Result]:
    """An old measurement still says more about a card than a new estimate does."""

    load = wanted.problem.load

    def rank(w: Result) -> tuple[Any, ...]:
        is_older = w.generator != wanted.generator
        return (
            w.problem.load != load,
            not w.is_measured,
            len(outdated(w, wanted)),
            is_older,
            w.time_us,
        )

    return sorted((w for w in read_all(sorted(names)) if w.family == wanted.family), key=rank)


def explain_miss(wanted: Result, closest: Result | None = None) -> str:
    """Names the fields in which `closest`, or else the most similar stored winner, differs."""
    if closest is None:
        similar = read_all(_similar_names(wanted))
        closest = min(similar, key=lambda winner: len(_differences(wanted, winner)), default=None)
    head = f"{wanted.problem} is not tuned for {wanted.chip}"
    if closest is None:
        return f"{head}: the cache holds no winner"
    fields = ", ".join(
        f"{name} (tuned for {tuned}, not {asked})"
        for name, (tuned, asked) in _differences(wanted, closest).items()
    )
    if not fields:
        return f"{head}: its winner's file must be named {closest.file_name}"
    is_edited = (
        closest.kernel and closest.kernel == wanted.kernel and closest.generator != wanted.generator
    )
    cause = f". {closest.kernel}, or a header of it, has changed" if is_edited else ""
    return f"{head}: the closest winner differs in {fields}{cause}"


def _similar_names(wanted: Result) -> list[str]:
    problem = wanted.problem
    asked = [str(problem.m), str(problem.n), str(problem.k), problem.dtype, wanted.chip]

    def mismatches(name: str) -> tuple[int, str]:
        return sum(map(str.__ne__, asked, re.split("[x-]", name))), name

    return sorted(file_names(), key=mismatches)[:_MAX_COMPARED]


def winners_for(problem: Problem, chip: str, kernel: str | None = None) -> list[Result]:
    """This problem's winners under every toolchain and generator, measured ones first."""
    found = candidates(Result(problem, chip, kernel, origin="untuned"))
    return list(takewhile(lambda winner: winner.problem == problem, found))
