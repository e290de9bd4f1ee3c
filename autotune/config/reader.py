"""From a file, and the CSV files that it names, to a Config. Mistakes show at once."""

import json
import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from autotune.config.document import FULL_WIDTH, WIDE_COMMA, Node, parse_yaml, without_float_form
from autotune.config.model import USE_KEYS, Config, SearchOptions
from autotune.config.profile import is_profile, read_profile
from autotune.config.table import COLUMNS, is_table, read_rows
from autotune.errors import UserError
from autotune.kernels import GENERATED, Kernel, find_kernel
from autotune.kernels.ascend_c import folder_of
from autotune.space import Problem, find_chip
from autotune.space.chip import MOST_HBM_GIB
from autotune.space.combinations import SUPPORTED
from autotune.space.constraints import MAX_CONSTRAINTS, Constraint
from autotune.space.listing import Entry, Use, entries_of
from autotune.space.options import SWITCHES, Option, options_of, whole_number
from autotune.space.problem import FIELDS, SIZES
from autotune.space.schedule import MaskKnob

KEYS = (*(each.name for each in fields(Config) if each.name not in ("notes", "files")), "include")
MAX_KNOB_VALUES = 4096

MAX_PROBLEMS = 10_000
PROBLEM_KEYS = (*COLUMNS, "csv")
EXAMPLE = "`- {m: 16, n: 4096, k: 4096}`"
_SECOND_DTYPES = ("dtype_a", "dtype_b", "a_dtype", "b_dtype")

_Line = tuple[Node, dict[str, Node], list[list[Node]]]  # its place, its keys, and M, N and K


def load(path: str | os.PathLike[str]) -> Config:
    """Reads a config; or a table of shapes, or a profile, as a config that sets nothing else."""
    path = Path(path)
    name = os.fsencode(path.stem).decode(errors="replace")
    if is_table(path):
        if path.is_file() and is_profile(path):
            entries, notes = read_profile(path)
            return Config(
                name=name, problems=entries, l2="served", notes=tuple(notes), files=(path,)
            )
        keys = {"problems": Node.of_text(path.name, path, 1, "csv")}
    else:
        keys = _top_level(*parse_yaml(path))
    chip = keys["chip"].read(find_chip) if "chip" in keys else None
    kernel = _kernel(keys, path.parent)
    declared: dict[str, Any] = {"name": name} | _declared(Config, keys)
    if "backend" in keys:
        keys["backend"].read(lambda _: kernel.backend(declared["backend"]))
    space = _space(keys["space"], kernel) if "space" in keys else {}
    knobs = {name: [] for name in kernel.knobs} if kernel.knobs else space
    defaults = {name: node for name, node in keys.items() if name in FIELDS}
    lines = _lines(keys["problems"])
    return Config(
        **declared,
        chip=chip.name if chip else None,
        kernel=kernel,
        files=tuple(dict.fromkeys([path, *(place.file for place, *_ in lines)])),
        space=space,
        constraints=_constraints(keys["constraints"], knobs) if "constraints" in keys else (),
        search=_search(keys["search"]) if "search" in keys else SearchOptions(),
        problems=_entries(lines, chip.hbm_gib if chip else MOST_HBM_GIB, defaults),
    )


def _top_level(root: Node, used_anchors: set[int]) -> dict[str, Node]:
    def holds_anchors(name: str, node: Node) -> bool:
        start, end = node.raw.start_mark.index, node.raw.end_mark.index
        is_alias = node.raw.start_mark.line + 1 < node.line  # it has its anchor's marks
        return name.startswith("x_") or (
            not is_alias and any(start <= place < end for place in used_anchors)
        )

    entries = root.entries().items()
    for name, node in entries:
        if name in FIELDS and name not in (*KEYS, *SIZES) and holds_anchors(name, node):
            message = f"{node.key} is no default for the problems; only its alias counts"
            warnings.warn(str(node.error(message)), stacklevel=2)
    settings = {k: node for k, node in entries if k in KEYS or not holds_anchors(k, node)}
    keys = root.mapping(KEYS, settings)
    if "problems" not in keys:
        raise root.error(f"problems: none is listed; one looks like {EXAMPLE}")
    return keys


def _declared(record: type, keys: dict[str, Node]) -> dict[str, Any]:
    options = options_of(record)
    return {name: keys[name].value_of(options[name]) for name in options if name in keys}


def _search(node: Node) -> SearchOptions:
    given = _declared(SearchOptions, node.mapping(options_of(SearchOptions)))
    return SearchOptions(**({"trials": None} | given if "seconds" in given else given))


def _kernel(keys: dict[str, Node], folder: Path) -> Kernel:
    kernel: Kernel = GENERATED
    if "kernel" in keys:
        kernel = keys["kernel"].read(partial(find_kernel, folder=folder))
    if not (items := _any_number(keys.get("include"))):
        return kernel.including(()) if kernel.include is None else kernel

    def checked(entry: str) -> str:
        if not os.path.isdir(found := folder_of(entry, folder)):  # noqa: PTH112
            is_unset = "$" in found and "$" in entry
            hint = "; is that variable set?" if is_unset else ""
            raise UserError(f"include: there is no folder {found}{hint}")
        return entry

    entries = [item.read(checked) for item in items]
    return items[0].read(lambda _: kernel.including(entries, folder))


def _constraints(node: Node, knobs: dict[str, list[Any]]) -> tuple[Constraint, ...]:
    if len(items := _any_number(node)) > MAX_CONSTRAINTS:
        raise node.error(f"constraints: over the limit of {MAX_CONSTRAINTS}")
    return tuple(
        item.read(partial(Constraint, knobs=knobs, place=str(item.error("")))) for item in items
    )


def _any_number(node: Node | None) -> list[Node]:
    """The items of a list that may be empty or missing."""
    return [] if node is None else node.items() if node.kind == "sequence" else [node]


def _space(node: Node, kernel: Kernel) -> dict[str, list[Any]]:
    space: dict[str, list[Any]] = {}
    for name, knob in node.mapping(kernel.knobs).items():
        items = each_number(knob)
        if len(items) > MAX_KNOB_VALUES:
            raise knob.error(f"{knob.key}: over the limit of {MAX_KNOB_VALUES:,} values a knob")
        if kernel.knobs:
            found = [_knob_value(kernel.knobs[name], name, item) for item in items]
        else:
            name, found = knob.key, [_keyword(item) for item in items]
        try:
            if doubt := kernel.check_knob(name, found):
                warnings.warn(str(knob.error(doubt)), stacklevel=2)
        except UserError as error:
            raise knob.error(error) from None
        # By their JSON, because Python holds 1 and True to be the same.
        space[name] = list({json.dumps(value): value for value in found}.values())
    return space


def _knob_value(knob: Option, name: str, node: Node) -> Any:
    """A list inside the list of masks is the rules of one mask."""
    if isinstance(knob, MaskKnob) and node.kind == "sequence":
        return knob.parse(name, [item.value_of(knob, name) for item in node.items()])
    return node.value_of(knob, name)


def _keyword(node: Node) -> Any:
    """One value for a user's kernel, whose type only the text can tell."""
    if node.kind == "sequence":
        return [_keyword(item) for item in node.items()]
    if node.kind == "mapping":
        return {item.key: _keyword(item) for item in node.entries().values()}
    if node.kind == "null":
        return None
    if node.raw.style:
        return node.raw.value
    if WIDE_COMMA.search(node.text):
        raise node.error(f"{node.key}: got {node.text!r:.60}; {FULL_WIDTH}, or quote the text")
    with suppress(UserError):
        return whole_number(node.key, node.text, -(2**64), 2**64)
    with suppress(ValueError):
        if math.isfinite(float(node.text)):
            return float(node.text)
    return SWITCHES.get(node.text.lower(), node.text)


def _entries(listed: list[_Line], memory_gib: int, defaults: dict[str, Node]) -> tuple[Entry, ...]:
    lines = []
    for place, keys, sizes in listed:
        use = Use(**{key: keys.pop(key).value_of(USE_KEYS[key]) for key in USE_KEYS if key in keys})
        for problem in _problems(place, defaults | keys, sizes):
            _check_memory(place, problem, memory_gib)
            lines.append((problem, use))
    return entries_of(lines)


def _lines(node: Node) -> list[_Line]:
    """Every item and CSV row, counted before any is multiplied out."""
    lines, total = [], 0
    for item in node.each():
        for place, keys in _rows(item):
            if missing := [name for name in SIZES if name not in keys]:
                raise place.error(f"this problem has no {' and no '.join(missing)}")
            sizes = [_each_size(keys.pop(name)) for name in SIZES]
            total += math.prod(map(len, sizes))
            if total > MAX_PROBLEMS:
                raise place.error(f"problems: over the limit of {MAX_PROBLEMS:,} problems")
            lines.append((place, keys, sizes))
    return lines


def _rows(item: Node) -> Iterator[tuple[Node, dict[str, Node]]]:
    if item.names_table:
        keys = {"csv": item}
    elif item.kind != "mapping":
        raise item.error(f"{item.key}: expected keys and values, as in {EXAMPLE}")
    else:
        _refuse_two_dtypes(entries := item.entries())
        keys = item.mapping(PROBLEM_KEYS, entries)
    if not (source := keys.pop("csv", None)):
        yield item, keys
        return
    # pathlib's expanduser raises on an unknown ~user.
    path = item.file.parent / source.read(os.path.expanduser)
    if not os.path.isfile(path):  # noqa: PTH113 (and so it does on too long a name)
        raise source.error(f"{source.key}: there is no file {path}")
    if is_profile(path):
        raise source.error(
            f"{source.key}: {path} is a profile; give it to `autotune init --profile`"
        )
    row, untyped = None, 0
    for row, cells in read_rows(path, {size for size in SIZES if size not in keys}):
        untyped += "dtype" not in keys | cells
        yield row, keys | cells
    if untyped:
        warnings.warn(f"{path}: assuming fp16 for {untyped} rows with no dtype", stacklevel=2)
    if row is None:
        raise source.error(f"{source.key}: {path} has no row under its header")


def _refuse_two_dtypes(keys: dict[str, Node]) -> None:
    for name, node in keys.items():
        if name in _SECOND_DTYPES or (name == "dtype" and node.kind == "sequence"):
            raise node.error(f"{node.key}: a problem has one 'dtype'. {SUPPORTED}")


def _problems(place: Node, keys: dict[str, Node], sizes: list[list[Node]]) -> Iterator[Problem]:
    given: dict[str, Any] = {n: node.read(without_float_form) for n, node in keys.items()}
    extents = [[item.value_of(FIELDS["m"]) for item in items] for items in sizes]
    for m, n, k in product(*map(dict.fromkeys, extents)):
        try:
            yield Problem(m=m, n=n, k=k, **given)
        except UserError as error:
            blamed = keys.get(str(error).partition(":")[0], place)
            raise blamed.error(error) from None


def _check_memory(place: Node, problem: Problem, memory_gib: int) -> None:
    gib = problem.operand_bytes / 2**30
    if gib > memory_gib:
        raise place.error(
            f"problems: the operands of {problem} take {gib:,.1f} GiB, "
            f"over the limit of {memory_gib} GiB that a card holds"
        )


def each_number(node: Node) -> list[Node]:
    """The items of a list of numbers."""
    items = node.each()
    for item in items[1:]:
        if re.fullmatch(r"0\d\d", item.text):
            raise item.error(
                f"{node.key}: {item.text} looks like the end of a number split at its comma; "
                "write 4096 or 4_096, not 4,096"
            )
    return items


def _each_size(node: Node) -> list[Node]:
    """`[14,336]` may be one size or two. Those who write `[64,128]` or `[1,16,192]` mean a list."""
    items = each_number(node)
    tight = [
        f"{left.text},{right.text}"
        for left, right in pairwise(items)
        if left.raw.end_mark.index + 1 == right.raw.start_mark.index
    ]
    doubtful = [pair for pair in tight if re.fullmatch(r"\d{1,3},\d{3}", pair)]
    for pair in doubtful:
        one, two = pair.replace(",", ""), pair.replace(",", ", ")
        left, right = (int(part).bit_count() == 1 for part in pair.split(","))
        is_usual_size = int(one) % 256 == 0 and not (left and node.key.lower() == "m")
        if not (left and right) and (doubtful == tight or is_usual_size):
            raise node.error(f"{node.key}: {pair} may be one number or two; write {one} or {two}")
    return items
