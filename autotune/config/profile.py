"""The GEMMs of the Ascend profiler's kernel_details.csv or op_summary, with the library's times."""

import csv
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

from autotune.config.document import ConfigError, fold, open_text
from autotune.config.profiled_op import GEMM_TYPES, read_op
from autotune.errors import UserError
from autotune.space import Problem
from autotune.space.listing import Entry, Use, entries_of, heaviest

MAX_CALLS = 100_000  # distinct ones
MOST_NAMED = 12
_LONGEST_HEADER = 2**16
# Each column as kernel_details.csv names it, and as op_summary does.
_TYPE, _DURATION = ("type", "op_type"), ("duration(us)", "task_duration(us)")
_LOOKS = ("input_shapes", "input_data_types", "input_formats", "output_shapes", "output_data_types")

_Call = tuple[str, tuple[str, ...], str]  # its type, its looks, and the last plain GEMM's output


def is_profile(path: Path) -> bool:
    with open_text(path) as file:
        first = fold(file.readline(_LONGEST_HEADER))
    return "duration(us)" in first and "type" in first


def read_profile(path: Path) -> tuple[tuple[Entry, ...], list[str]]:
    """And notes on what was assumed, and on what cannot be tuned."""
    try:
        calls, others = _totals(path)
    except csv.Error as error:
        raise ConfigError(f"{path}: not valid CSV: {error}") from None
    whole = sum(us for _, us in calls.values()) + others.total() or 1
    lines, assumed = [], defaultdict(list)
    for (kind, looks, before), (count, us) in calls.items():
        try:
            problem, assumptions = read_op(kind, looks)
        except UserError as error:
            others[f"{kind} ({error})"] += us
            continue
        lines.append((problem, Use(kind, int(count), _step(problem, before), False, us / count)))
        for assumption in assumptions:
            assumed[assumption].append(problem.shape)
    entries, notes = heaviest(entries_of(lines))
    share = sum(entry.weight * (entry.profiled_us or 0) for entry in entries) / whole
    rest = [f"{kind:.200} {us / whole:.1%}" for kind, us in others.most_common()]
    if not entries:
        raise ConfigError(f"{path}: it holds no GEMM that can be tuned. It has: {_some(rest)}")
    notes.insert(0, f"The GEMMs that can be tuned take {share:.1%} of the time in {path.name}.")
    notes += [f"Cannot be tuned: {_some(rest)}."] * bool(rest)
    notes += [f"Assumed {what}: {_some(list(dict.fromkeys(x)))}." for what, x in assumed.items()]
    return entries, notes


def _some(items: list[str]) -> str:
    more = len(items) - MOST_NAMED
    return ", ".join(items[:MOST_NAMED]) + f" and {more} more" * (more > 0) or "nothing"


def _step(problem: Problem, before: str) -> int | None:
    """The experts' buffer does not show the step's tokens, but the GEMM before them does."""
    rows = before.strip('" ').partition(",")[0]
    return (int(rows) or None) if problem.groups and rows.isdecimal() and len(rows) < 9 else None


def _totals(path: Path) -> tuple[dict[_Call, list[float]], Any]:
    """The count and the time of each distinct GEMM call, and the time of each other type of op."""
    calls: dict[_Call, list[float]] = defaultdict(lambda: [0, 0.0])
    others: Any = Counter()
    before = ""
    for kind, us, looks in _launches(path):
        if looks is None:
            others[kind] += us
        else:
            is_grouped = kind.startswith("Grouped")
            total = calls[kind, looks, before if is_grouped else ""]
            total[0] += 1
            total[1] += us
            before = looks[3] if kind.startswith(("MatMul", "Quant")) else before
        if len(calls) + len(others) > MAX_CALLS:
            raise ConfigError(f"{path}: over the limit of {MAX_CALLS:,} different calls")
    return calls, others


def _launches(path: Path) -> Iterator[tuple[str, float, tuple[str, ...] | None]]:
    with open_text(path) as file:
        first = file.readline(_LONGEST_HEADER)
        delimiter = max(",\t;", key=first.count)
        header = [fold(name) for name in next(csv.reader([first], delimiter=delimiter))]
        kind_at, us_at = (_column(path, header, *names) for names in (_TYPE, _DURATION))
        looks_of = itemgetter(*(_column(path, header, name) for name in _LOOKS))
        rows = csv.reader(file, delimiter=delimiter, strict=True)
        for row in rows:
            try:
                kind, us = row[kind_at].strip(), float(row[us_at])
                looks = looks_of(row) if kind in GEMM_TYPES else None
            except (IndexError, ValueError):
                cell = "".join(row[us_at : us_at + 1]).strip()
                if "".join(row).strip() and cell != "N/A" and fold(cell) not in _DURATION:
                    place = f"{path}:{rows.line_num + 1}"
                    raise ConfigError(f"{place}: this row is cut short, or has no time") from None
                continue
            if 0 < us < math.inf:
                yield kind, us, looks


def _column(path: Path, header: list[str], *names: str) -> int:
    for name in names:
        if name in header:
            return header.index(name)
    raise ConfigError(
        f"{path}: this profile has no column {names[0].replace('_', ' ').title()!r}. Give "
        "kernel_details.csv or op_summary_*.csv, recorded with profiler_level Level1 or higher."
    )
