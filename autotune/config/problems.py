"""The `problems:` list, and picking from it."""

import math
from collections.abc import Iterator
from dataclasses import fields, replace
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

from autotune.config import values
from autotune.config.document import Node, fold
from autotune.config.model import Config, Entry
from autotune.config.shapes import read_rows
from autotune.errors import UserError
from autotune.space import Problem
from autotune.space.problem import CHOICES, MAX_EXTENT, SUPPORTED
from autotune.space.spelling import did_you_mean, one_of, switch, whole_number

MAX_PROBLEMS = 10_000
MAX_COUNT = 2**63 - 1
FIELDS = tuple(field.name for field in fields(Problem))
SIZES = ("m", "n", "k")
COLUMNS = (*FIELDS, "name", "count")
PROBLEM_KEYS = (*COLUMNS, "csv")
EXAMPLE = "`- {m: 16, n: 4096, k: 4096}`"
_SECOND_DTYPES = ("dtype_a", "dtype_b", "a_dtype", "b_dtype")


def read_problems(node: Node, memory_gib: int) -> tuple[Entry, ...]:
    """A problem listed twice is tuned once, and its counts add up."""
    counts: dict[Problem, int] = {}
    names: dict[Problem, dict[str, None]] = {}
    for place, keys, sizes in _lines(node):
        count = values.number(keys.pop("count"), 1, MAX_COUNT) if "count" in keys else 1
        name = {values.name(keys.pop("name")): None} if "name" in keys else {}
        for problem in _problems(place, keys, sizes):
            _check_memory(place, problem, memory_gib)
            counts[problem] = counts.get(problem, 0) + count
            names.setdefault(problem, {}).update(name)
    return tuple(Entry(problem, count, tuple(names[problem])) for problem, count in counts.items())


def _lines(node: Node) -> list[tuple[Node, dict[str, Node], list[list[Node]]]]:
    """Every item and CSV row, counted before any is multiplied out."""
    lines, total = [], 0
    for item in node.each():
        for place, keys in _rows(item):
            if missing := [name for name in SIZES if name not in keys]:
                raise place.error(f"this problem has no {' and no '.join(missing)}")
            sizes = [values.each_number(keys.pop(name)) for name in SIZES]
            total += math.prod(map(len, sizes))
            if total > MAX_PROBLEMS:
                raise place.error(f"problems: over the limit of {MAX_PROBLEMS:,} problems")
            lines.append((place, keys, sizes))
    return lines


def _rows(item: Node) -> Iterator[tuple[Node, dict[str, Node]]]:
    if item.names_csv:
        keys = {"csv": item}
    elif not isinstance(item.value, dict):
        raise item.error(f"{item.key}: expected keys and values, as in {EXAMPLE}")
    else:
        _refuse_two_dtypes(item.mapping())
        keys = item.mapping(PROBLEM_KEYS)
    if not (source := keys.pop("csv", None)):
        yield item, keys
        return
    path = item.file.parent / source.read(values.path)
    if not path.is_file():
        raise source.error(f"{source.key}: there is no file {path}")
    row = None
    for row in read_rows(path, COLUMNS):
        yield row, keys | row.value
    if row is None:
        raise source.error(f"{source.key}: {path} has no row under its header")


def _refuse_two_dtypes(keys: dict[str, Node]) -> None:
    for name, node in keys.items():
        if name in _SECOND_DTYPES or (name == "dtype" and isinstance(node.value, list)):
            raise node.error(f"{node.key}: a problem has one 'dtype'. {SUPPORTED}")


def _problems(place: Node, keys: dict[str, Node], sizes: list[list[Node]]) -> Iterator[Problem]:
    given: dict[str, Any] = {n: node.read(values.without_float_form) for n, node in keys.items()}
    extents = [[values.number(item, 1, MAX_EXTENT) for item in items] for items in sizes]
    for m, n, k in product(*map(dict.fromkeys, extents)):
        try:
            yield Problem(m=m, n=n, k=k, **given)
        except UserError as error:
            blamed = keys.get(str(error).partition(":")[0], place)
            raise blamed.error(error) from None


def _check_memory(place: Node, problem: Problem, memory_gib: int) -> None:
    gib = sum(tensor.nbytes for tensor in problem.tensors()) / 2**30
    if gib > memory_gib:
        raise place.error(
            f"problems: the operands of {problem} take {gib:,.1f} GiB, "
            f"over the limit of {memory_gib} GiB that a card holds"
        )


def select(config: Config, filters: list[str]) -> Config:
    """The problems that match any filter. A filter is terms joined by commas, which must all
    hold: a name (`qkv*`), a shape (`16x4096x*`) or a field (`m=16`)."""
    chosen: set[Problem] = set()
    for text in filters:
        terms = [term.strip().lower() for term in text.split(",")]
        found = {e.problem for e in config.problems if all(_matches(e, term) for term in terms)}
        if not found:
            names = dict.fromkeys(name for entry in config.problems for name in entry.names)
            known = f" Names: {', '.join(names):.400}" if names else ""
            raise UserError(
                f"no problem of {config.name} matches {text!r}. Give a name, a shape such as "
                f"16x4096x*, or a field such as m=16.{known}"
            )
        chosen |= found
    kept = tuple(entry for entry in config.problems if entry.problem in chosen)
    return replace(config, problems=kept) if filters else config


def _matches(entry: Entry, term: str) -> bool:
    problem = entry.problem
    name, is_field, text = term.partition("=")
    if not is_field:
        labels = (*entry.names, f"{problem.m}x{problem.n}x{problem.k}")
        return any(label.lower() == term or fnmatchcase(label.lower(), term) for label in labels)
    if (name := fold(name)) not in FIELDS:
        raise UserError(f"unknown field {name!r}; {did_you_mean(name, FIELDS)}")
    value: object = getattr(problem, name)
    if name in CHOICES:
        return bool(value == one_of(name, text, CHOICES[name]))
    if isinstance(value, bool):
        return value == switch(name, text)
    return value == (None if text == "none" else whole_number(name, text, 0, MAX_EXTENT))
