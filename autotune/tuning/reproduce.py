"""Saves a wrong variant as a folder that fails again with one command, on any machine."""

import shlex
from typing import Any

import yaml

from autotune.home import home_dir
from autotune.runner.job import UserKernel
from autotune.tuning.record import Knobs, Study
from autotune.tuning.result import describe
from autotune.tuning.variants import Built


def save_failure(study: Study, built: Built, config: Knobs, reason: str) -> str:
    """Returns the command."""
    problem = study.problem
    name = f"{problem.m}x{problem.n}x{problem.k}-{study.id[:6]}-{built.digest[:6]}"
    folder = home_dir() / "failures" / name
    folder.mkdir(parents=True, exist_ok=True)
    files = {"reason.txt": f"{problem}\n{describe(config, study.kernel)}\n{reason}\n"}
    search: dict[str, Any] = {"name": "reproduce", "problems": [problem.to_dict()]}
    search["space"] = {knob: [value] for knob, value in config.items()}
    if isinstance(built.variant, UserKernel):
        original = built.variant.file
        files[original.name] = built.source
        search["kernel"] = f"{original.name}:{built.variant.function}"
        # The copy may import its old neighbours.
        setting = f'PYTHONPATH={shlex.quote(str(original.parent))}"${{PYTHONPATH:+:$PYTHONPATH}}" '
    else:
        files["kernel.cpp"] = built.source
        search |= {"chip": study.target.chip, "backend": study.target.backend}
        setting = ""
    if study.target.backend == "emulator":
        command = shlex.join(["autotune", "check", "kernel.cpp", *_flags(study)])
    else:
        # `autotune check` knows only the emulator. A new home has no record to go on from.
        files["config.yaml"] = yaml.safe_dump(search, sort_keys=False)
        command = f'{setting}AUTOTUNE_HOME="$(mktemp -d)" autotune search config.yaml'
    files["reproduce.sh"] = f'#!/bin/sh\ncd "$(dirname "$0")" || exit\n{command}\n'
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
    return shlex.join(["sh", str(folder / "reproduce.sh")])


def _flags(study: Study) -> list[str]:
    values = study.problem.to_dict() | {"chip": study.target.chip}
    return [
        "--" + name.replace("_", "-") + ("" if value is True else f"={value}")
        for name, value in values.items()
    ]
