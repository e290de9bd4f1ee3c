"""The problems that a program runs, with their names and counts, and their text in a config."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from autotune.errors import UserError
from autotune.space.chip import MOST_HBM_GIB
from autotune.space.problem import Problem

CONFIG_SUFFIXES = (".yaml", ".yml")
MAX_LISTED = 5000  # well inside a config's limits on problems, values and bytes
LARGEST_DECODE = 256  # tokens in a step: vllm-ascend's default for the sequences of a batch


class Use(NamedTuple):
    """What a config's line says besides the problem."""

    name: str | None = None
    count: int = 1  # type: ignore[assignment]
    step: int | None = None  # None: the problem's M
    other_ranks: bool = False
    profiled_us: float | None = None


@dataclass(frozen=True)
class Entry:
    problem: Problem
    uses: tuple[Use, ...] = (Use(),)

    @property
    def weight(self) -> int:
        return sum(use.count for use in self.uses)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(use.name for use in self.uses if use.name))

    @property
    def profiled_us(self) -> float | None:
        return _mean_us(self.uses)

    @property
    def is_decode(self) -> bool:
        return any((use.step or self.problem.m) <= LARGEST_DECODE for use in self.uses)


def entries_of(lines: Iterable[tuple[Problem, Use]]) -> tuple[Entry, ...]:
    """A problem listed twice is tuned once, and its counts add up."""
    found: dict[Problem, dict[Use, list[Use]]] = defaultdict(lambda: defaultdict(list))
    for problem, use in lines:
        step = None if use.step == problem.m else use.step
        found[problem][Use(use.name, 1, step, use.other_ranks)].append(use)

    def joined(kind: Use, uses: list[Use]) -> Use:
        return kind._replace(count=sum(use.count for use in uses), profiled_us=_mean_us(uses))

    return tuple(
        Entry(problem, tuple(joined(*pair) for pair in kinds.items()))
        for problem, kinds in found.items()
    )


def _mean_us(uses: Sequence[Use]) -> float | None:
    timed = [(use.count, use.profiled_us) for use in uses if use.profiled_us]
    calls = sum(count for count, _ in timed)
    return round(sum(count * us for count, us in timed) / calls, 3) if timed else None


def heaviest(entries: Iterable[Entry]) -> tuple[tuple[Entry, ...], list[str]]:
    """As many as a config takes, heaviest first, and a note on each kind that is left out."""
    kept: list[Entry] = []
    left_out: Counter[str] = Counter()
    lines = 0
    for entry in sorted(entries, key=lambda e: (-e.weight * e.problem.flops, str(e.problem))):
        if entry.problem.operand_bytes > MOST_HBM_GIB * 2**30:
            left_out["the operands fit on no card"] += entry.weight
        elif (lines := lines + len(entry.uses)) > MAX_LISTED:
            left_out[f"only the heaviest {MAX_LISTED} problems are listed"] += entry.weight
        else:
            kept.append(entry)
    return tuple(kept), left_out_notes(left_out)


def left_out_notes(counts: Mapping[str, int]) -> list[str]:
    return [f"Left out (count {count}): {why}" for why, count in counts.items()]


def config_text(entries: Sequence[Entry], notes: Sequence[str] = (), **settings: str | None) -> str:
    if not entries:
        raise UserError("; ".join(["no GEMM that can be tuned has run", *notes]))
    lines = [f"# {_printable(note)}" for note in notes]
    lines += [f"{key}: {_scalar(value)}" for key, value in settings.items() if value]
    lines.append("problems:")
    for entry in entries:
        for use in entry.uses:
            said = {key: value for key, value in use._asdict().items() if value}
            fields = {"name": use.name} if use.name else {}
            pairs = (fields | entry.problem.to_dict() | said).items()
            lines.append(f"  - {{{', '.join(f'{key}: {_scalar(x)}' for key, x in pairs)}}}")
    return "\n".join([*lines, ""])


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)


def _scalar(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = re.fullmatch(r"[A-Za-z][\w.-]*", value) and value.lower() != "null"
    return value if is_plain else json.dumps(_printable(value), ensure_ascii=False)
