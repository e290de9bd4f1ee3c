"""Saves a wrong variant as a folder that fails again with one command, on any machine."""

import shlex
from dataclasses import replace

import yaml

from autotune.home import home_dir
from autotune.runner.job import UserKernel
from autotune.runner.validation import ragged_waves
from autotune.space import Problem, find_chip
from autotune.tuning.record import Knobs, Study
from autotune.tuning.result import describe
from autotune.tuning.variants import Built


def save_failure(study: Study, built: Built, config: Knobs, reason: str, certifying: bool) -> str:
    """Returns the command. `certifying` says that it failed one of a winner's checks."""
    problem = study.problem
    name = f"{problem.m}x{problem.n}x{problem.k}-{study.id[:6]}-{built.digest[:6]}"
    folder = home_dir() / "failures" / name
    source = built.variant.file.name if isinstance(built.variant, UserKernel) else "kernel.cpp"
    files = {
        "reason.txt": f"{problem}\n{describe(config, study.kernel)}\n{reason}\n",
        source: built.source,
    }
    if study.target.backend == "emulator":
        commands = _checks(study, config, certifying)
    else:  # `autotune check` knows only the emulator
        files["config.yaml"], commands = _search(study, built, config)
    files["reproduce.sh"] = "\n".join(
        ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', *commands, ""]
    )
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
    return shlex.join(["sh", str(folder / "reproduce.sh")])


def _checks(study: Study, config: Knobs, certifying: bool) -> list[str]:
    problem, chip = study.problem, find_chip(study.target.chip)

    def command(problem: Problem, *more: str) -> str:
        flags = [
            "--" + name.replace("_", "-") + ("" if value is True else f"={value}")
            for name, value in problem.to_dict().items()
        ]
        return shlex.join(["autotune", "check", "kernel.cpp", *flags, f"--chip={chip.name}", *more])

    if not certifying:
        return [command(problem)]
    # The M of several waves follows from the whole tile, of which --certify knows only the height.
    waves = replace(problem, m=ragged_waves(problem, config, chip.cores))
    return [command(problem, "--certify", f"--block-m={config['block_m']}"), command(waves)]


def _search(study: Study, built: Built, config: Knobs) -> tuple[str, list[str]]:
    """A config of this one variant, and its search in a new home, which has no record of it."""
    search = {
        "name": "reproduce",
        "problems": [study.problem.to_dict()],
        "space": {knob: [value] for knob, value in config.items()},
    }
    commands = ['AUTOTUNE_HOME="$(mktemp -d)" autotune search config.yaml']
    if isinstance(built.variant, UserKernel):
        search["kernel"] = f"{built.variant.file.name}:{built.variant.function}"
        neighbours = shlex.quote(str(built.variant.file.parent))  # the copy may import them
        commands.insert(0, f'export PYTHONPATH={neighbours}"${{PYTHONPATH:+:$PYTHONPATH}}"')
    else:
        search |= {"chip": study.target.chip, "backend": study.target.backend}
    return yaml.safe_dump(search, sort_keys=False), commands
