"""From a file to a Config. Nothing here imports anything slow, so mistakes show at once."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any

from autotune.config import values
from autotune.config.document import Node, parse_yaml
from autotune.config.model import (
    BACKENDS,
    DEFAULT_TRIALS,
    L2_STATES,
    SAMPLERS,
    Config,
    KernelFile,
    SearchOptions,
)
from autotune.config.problems import EXAMPLE, read_problems
from autotune.errors import UserError
from autotune.space import CHIPS, find_chip
from autotune.space.schedule import KNOBS

KEYS = ("name", "chip", "backend", "l2", "kernel", "problems", "space", "search")
SEARCH_KEYS = ("trials", "seconds", "seed", "sampler")
MAX_KNOB_VALUES = 4096
MAX_TRIALS = 1_000_000
MAX_SEED = 2**32 - 1


def load(path: str | os.PathLike[str]) -> Config:
    """Reads a config, or a CSV of shapes as a config that sets nothing else."""
    path = Path(path)
    if path.suffix.lower() == ".csv":
        keys = {"problems": Node(path.name, path, 1, "csv")}
    else:
        keys = _top_level(parse_yaml(path))
    chip = keys["chip"].read(find_chip) if "chip" in keys else None
    kernel = (
        keys["kernel"].read(partial(find_kernel, folder=path.parent)) if "kernel" in keys else None
    )
    memory_gib = chip.hbm_gib if chip else max(known.hbm_gib for known in CHIPS.values())
    return Config(
        name=values.name(keys["name"]) if "name" in keys else path.stem,
        chip=chip.name if chip else None,
        backend=_backend(keys["backend"], kernel) if "backend" in keys else "auto",
        l2=values.choice(keys["l2"], L2_STATES) if "l2" in keys else "cold",
        kernel=kernel,
        space=_space(keys["space"], kernel) if "space" in keys else {},
        search=_search(keys["search"]) if "search" in keys else SearchOptions(),
        problems=read_problems(keys["problems"], memory_gib),
    )


def _top_level(root: Node) -> dict[str, Node]:
    for name, node in root.mapping().items():
        if name not in KEYS and (name.startswith("x_") or node.holds_used_anchor()):
            del root.value[name]  # it is there to hold anchors
    keys = root.mapping(KEYS)
    if "problems" not in keys:
        raise root.error(f"problems: none is listed; one looks like {EXAMPLE}")
    return keys


def find_kernel(text: str, folder: Path) -> KernelFile:
    """`file.py:function`, where a relative path starts at `folder`."""
    file, _, function = text.rpartition(":")
    if not file or not function.strip().isidentifier():
        raise UserError(f"kernel: expected file.py:function, got {text!r}")
    path = (folder / values.path(file.strip())).resolve()
    if not path.is_file():
        raise UserError(f"kernel: there is no file {path}")
    return KernelFile(path, function.strip())


def _backend(node: Node, kernel: KernelFile | None) -> str:
    backend = values.choice(node, BACKENDS)
    if kernel and backend == "emulator":
        raise node.error("backend: the emulator runs Ascend C, not a Python kernel; use auto")
    if not kernel and backend == "torch":
        raise node.error(
            "backend: torch runs your own kernel, so it needs `kernel: file.py:function`"
        )
    return backend


def _space(node: Node, kernel: KernelFile | None) -> dict[str, list[Any]]:
    space: dict[str, list[Any]] = {}
    for name, knob in node.mapping(None if kernel else KNOBS).items():
        items = values.each_number(knob)
        if len(items) > MAX_KNOB_VALUES:
            raise knob.error(f"{knob.key}: over the limit of {MAX_KNOB_VALUES:,} values a knob")
        found = [values.keyword(item) if kernel else values.knob(name, item) for item in items]
        # By their JSON, because Python holds 1 and True to be the same.
        space[knob.key if kernel else name] = list({json.dumps(v): v for v in found}.values())
    return space


def _search(node: Node) -> SearchOptions:
    keys = node.mapping(SEARCH_KEYS)
    seconds = values.seconds(keys["seconds"]) if "seconds" in keys else None
    default_trials = None if seconds else DEFAULT_TRIALS
    return SearchOptions(
        trials=values.number(keys["trials"], 1, MAX_TRIALS) if "trials" in keys else default_trials,
        seconds=seconds,
        seed=values.number(keys["seed"], 0, MAX_SEED) if "seed" in keys else 0,
        sampler=values.choice(keys["sampler"], SAMPLERS) if "sampler" in keys else SAMPLERS[0],
    )
