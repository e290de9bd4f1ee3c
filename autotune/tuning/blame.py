"""Finds the fewest mask bits that make a variant wrong, and saves it to fail again anywhere."""

import json
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import combinations

from autotune.home import home_dir
from autotune.kernels.variants import Reproducer
from autotune.runner.job import Outcome
from autotune.runner.validation import ragged_waves, repack_rounds, tile_height
from autotune.space import Problem, find_chip
from autotune.space.schedule import Knobs, mask_knobs
from autotune.tuning.record import Study, Trial, reproduce_command
from autotune.tuning.task import Task

MAX_EXHAUSTIVE_BITS = 2  # all triples of a 32-bit mask would be 4,960 compiles


def _bits_of(mask: int) -> list[int]:
    return [1 << bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def smallest_mask(mask: int, is_wrong: Callable[[int], bool], suspects: list[int]) -> int:
    """The fewest bits of `mask`, which is wrong, that are wrong too; 0 if no bit is to blame.

    `suspects` were to blame before. One broken rule spoils many variants, so they go first.
    """
    if is_wrong(0):
        return 0
    bits = _bits_of(mask)
    found = next((s for s in suspects if s & mask == s and is_wrong(s)), mask)
    for bit in bits:
        if found & bit and is_wrong(found & ~bit):
            found &= ~bit
    # No bit can leave `found` now, but a smaller set may lie elsewhere in the mask.
    sizes = range(1, min(found.bit_count() - 1, MAX_EXHAUSTIVE_BITS) + 1)
    smaller = (sum(some) for size in sizes for some in combinations(bits, size))
    return next(filter(is_wrong, smaller), found)


def blame(task: Task, trial: Trial, certifying: bool) -> tuple[Trial, Knobs | None]:
    """Adds to a wrong trial's reason what is to blame, and how to reproduce it.

    Also returns the trial's config without the guilty bits, if there are any. The probes are not
    trials: they cost no budget, are not recorded and cannot win.
    """
    outcomes, config, problem = {trial.digest: trial.outcome}, trial.config, task.study.problem

    def probe(config: Knobs) -> Outcome:
        variant = task.variants.build(config)
        if variant.digest not in outcomes:
            outcomes[variant.digest] = task.wait(
                task.pool.certify(problem, variant.code, config)
                if certifying
                else task.pool.trial(problem, variant.code, give_up_above_us=0)
            )
        return outcomes[variant.digest]

    def is_wrong(knob: str, mask: int) -> bool:
        return probe(config | {knob: mask}).status == "wrong"

    smallest, cured, verdict = config, None, ""
    for knob in mask_knobs(config):
        if bits := smallest_mask(config[knob], partial(is_wrong, knob), list(task.suspects)):
            task.suspects[bits] = None
            smallest, cured = config | {knob: bits}, config | {knob: config[knob] & ~bits}
            names = task.study.kind.bit_names().get(knob, {})
            guilty = " + ".join(names.get(bit, f"bit {bit}") for bit in _bits_of(bits))
            verdict = f"To blame: {guilty} ({knob}={bits}). "
            break
        verdict = f"No rule is to blame: it is wrong with {knob}=0 too. "
    reason = verdict + probe(smallest).reason.rstrip(".") + "."
    command = save_failure(task, smallest, reason, certifying)
    outcome = replace(trial.outcome, reason=f"{reason} Reproduce with: {command}")
    return task.record.amend(trial, outcome), cured


def save_failure(task: Task, config: Knobs, reason: str, certifying: bool) -> str:
    """Returns the command. `certifying` says that it failed one of a winner's checks."""
    study, problem, variant = task.study, task.study.problem, task.variants.build(config)
    folder = home_dir() / "failures" / f"{problem.shape}-{study.id[:6]}-{variant.digest[:6]}"
    folder.mkdir(parents=True, exist_ok=True)
    saved = task.variants.save(config, folder)
    files = {"reason.txt": f"{problem}\n{study.kind.describe(config)}\n{reason}\n"}
    if study.target.backend == "emulator":
        commands = _checks(study, saved, certifying)
    else:  # `autotune check` knows only the emulator
        files["config.yaml"], commands = _search(study, saved)
    script = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"', *commands, ""]
    files["reproduce.sh"] = "\n".join(script)
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8", errors="surrogateescape")
    return reproduce_command(folder.name)


def _checks(study: Study, saved: Reproducer, certifying: bool) -> list[str]:
    problem, chip = study.problem, find_chip(study.target.chip)

    def command(problem: Problem, *more: str) -> str:
        flags = [
            "--" + name.replace("_", "-") + ("" if value is True else f"={value}")
            for name, value in problem.to_dict().items()
        ]
        return shlex.join(
            ["autotune", "check", *saved.arguments, *flags, f"--chip={chip.name}", *more]
        )

    if not certifying:
        return [command(problem)]
    # These two M follow from the whole schedule, of which --certify knows only the tile's height.
    sizes = (find(problem, saved.knobs, chip.cores) for find in (ragged_waves, repack_rounds))
    others = [command(problem.at(m)) for m in sizes if m and not saved.has_fixed_m]
    return [command(problem, "--certify", f"--block-m={tile_height(saved.knobs)}"), *others]


def _search(study: Study, saved: Reproducer) -> tuple[str, list[str]]:
    """A config of this one variant, and its search in a new home, which has no record of it."""
    space = {knob: [value] for knob, value in saved.knobs.items()}
    search = {"name": "reproduce", "problems": [study.problem.to_dict()], "space": space}
    if study.target.backend == "npu":
        search |= {"chip": study.target.chip, "backend": "npu"}
    commands = [*saved.setup, 'AUTOTUNE_HOME="$(mktemp -d)" autotune search config.yaml']
    return json.dumps(search | saved.keys, indent=1, ensure_ascii=False), commands
