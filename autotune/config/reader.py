"""From a file to a Config. Nothing here imports anything slow, so mistakes show at once."""

import json
import math
import os
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from autotune.config.document import Node, parse_yaml
from autotune.config.model import Config, SearchOptions
from autotune.config.problems import EXAMPLE, each_number, read_problems
from autotune.errors import UserError
from autotune.kernels import GENERATED, Kernel, find_kernel
from autotune.space import find_chip
from autotune.space.chip import MOST_HBM_GIB
from autotune.space.options import SWITCHES, Option, options_of, whole_number
from autotune.space.schedule import MaskKnob

KEYS = tuple(each.name for each in fields(Config))
MAX_KNOB_VALUES = 4096


def load(path: str | os.PathLike[str]) -> Config:
    """Reads a config, or a CSV of shapes as a config that sets nothing else."""
    path = Path(path)
    if path.suffix.lower() == ".csv":
        keys = {"problems": Node.of_text(path.name, path, 1, "csv")}
    else:
        keys = _top_level(*parse_yaml(path))
    chip = keys["chip"].read(find_chip) if "chip" in keys else None
    kernel: Kernel = GENERATED
    if "kernel" in keys:
        kernel = keys["kernel"].read(partial(find_kernel, folder=path.parent))
    declared = {"name": path.stem} | _declared(Config, keys)
    if "backend" in keys:
        keys["backend"].read(lambda _: kernel.backend(declared["backend"]))
    return Config(
        **declared,
        chip=chip.name if chip else None,
        kernel=kernel,
        space=_space(keys["space"], kernel) if "space" in keys else {},
        search=_search(keys["search"]) if "search" in keys else SearchOptions(),
        problems=read_problems(keys["problems"], chip.hbm_gib if chip else MOST_HBM_GIB),
    )


def _top_level(root: Node, used_anchors: set[int]) -> dict[str, Node]:
    def holds_anchors(name: str, node: Node) -> bool:
        start, end = node.raw.start_mark.index, node.raw.end_mark.index
        return name.startswith("x_") or any(start <= place < end for place in used_anchors)

    entries = root.entries().items()
    keys = root.mapping(
        KEYS, {k: node for k, node in entries if k in KEYS or not holds_anchors(k, node)}
    )
    if "problems" not in keys:
        raise root.error(f"problems: none is listed; one looks like {EXAMPLE}")
    return keys


def _declared(record: type, keys: dict[str, Node]) -> dict[str, Any]:
    options = options_of(record)
    return {name: keys[name].value_of(options[name]) for name in options if name in keys}


def _search(node: Node) -> SearchOptions:
    given = _declared(SearchOptions, node.mapping(options_of(SearchOptions)))
    return SearchOptions(**({"trials": None} | given if "seconds" in given else given))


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
    with suppress(UserError):
        return whole_number(node.key, node.text, -(2**64), 2**64)
    with suppress(ValueError):
        if math.isfinite(float(node.text)):
            return float(node.text)
    return node.text if node.raw.style else SWITCHES.get(node.text.lower(), node.text)
