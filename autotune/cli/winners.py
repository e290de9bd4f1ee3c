"""`autotune best`, `emit` and `export`: one answer of the cache, in three forms."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cache import Winner, safe_source
from autotune.cache.sharing import all_winners
from autotune.cli.cache import list_winners
from autotune.cli.options import (
    ConfigArgument,
    JsonOption,
    OnlyOption,
    StrictOption,
    TunedChipOption,
    expand_flags,
)
from autotune.cli.table import print_table, show_config, show_time
from autotune.config import Config, Entry, KernelFile, load, select
from autotune.config.reader import find_kernel
from autotune.errors import UserError
from autotune.lookup import Best, best_config, best_of_kernel
from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule, find_chip

KernelOption = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:FUNCTION", help="Your own; --chip defaults to its device."),
]


def asked_for(
    problem: Problem | None,
    config: Path | None,
    only: list[str] | None,
    chip: str | None,
    kernel: str | None = None,
) -> Config:
    """What a command line names, by flags or by a file. Flags override the file's keys."""
    if problem and not config:
        read = Config(name="the command line", problems=(Entry(problem),))
    elif config and not problem:
        read = load(config)
    else:
        raise UserError("give either a config or --m, --n and --k")
    own = find_kernel(kernel, Path()) if kernel else read.kernel
    return replace(select(read, only or []), chip=chip or read.chip, kernel=own)


def generated_chip(asked: Config) -> Chip:
    """For the commands that know only our own kernels."""
    if asked.kernel:
        raise UserError(f"this needs a generated kernel, and {asked.kernel.function} is your own")
    return find_chip(asked.chip or DEFAULT_CHIP)


def _sole_problem(asked: Config) -> Problem:
    first, *others = (entry.problem for entry in asked.problems)
    if others:
        telling = ",".join(
            f"{name}={value}"
            for name, value in vars(first).items()
            if any(getattr(other, name) != value for other in others)
        )
        raise UserError(f"{asked.name} has several problems; pick one, as with --only {telling}")
    return first


@expand_flags
def best(
    problem: Problem | None,
    config: ConfigArgument = None,
    only: OnlyOption = None,
    chip: TunedChipOption = None,
    kernel: KernelOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show the best known schedule of a problem or a config."""
    if not (problem or config or only or chip or kernel):
        return list_winners(as_json)
    asked = asked_for(problem, config, only, chip, kernel)
    answers = [_answer(entry.problem, asked.chip, asked.kernel) for entry in asked.problems]
    if as_json:
        typer.echo(json.dumps(answers[0] if problem else {"results": answers}, indent=1))
    else:
        print_table(["problem", "chip", "schedule", "time", "origin"], map(_row, answers))
    for answer in answers:
        _mention(answer["reason"], strict)


def _answer(problem: Problem, chip: str | None, own: KernelFile | None) -> dict[str, Any]:
    schedule: dict[str, Any] | None
    if own:
        chip = chip or _device_of(own)
        winner, reason = best_of_kernel(problem, chip, own.file, own.function)
        schedule = winner.config if winner else None
    else:
        chip = find_chip(chip or DEFAULT_CHIP).name
        found = best_config(problem, chip)
        winner, reason, schedule = found.winner, found.reason, found.schedule.to_dict()
    exact: Winner | None = None if reason else winner
    times = ("time_us", "spread", "baseline_us", "library_us", "l2")
    return {
        "problem": problem.to_dict(),
        "chip": chip,
        "kernel": winner and winner.kernel,
        "schedule": schedule,
        "origin": exact.origin if exact else "nearest" if winner else "untuned",
        **{name: exact and getattr(exact, name) for name in times},
        "reason": reason,
    }


def _device_of(own: KernelFile) -> str:
    kernel = f"{own.file.name}:{own.function}"
    devices = sorted({winner.chip for winner in all_winners() if winner.kernel == kernel})
    if len(devices) > 1:
        raise UserError(f"{kernel} was tuned on {' and '.join(devices)}; choose with --chip")
    return devices[0] if devices else "any device"


def _row(answer: dict[str, Any]) -> list[str]:
    schedule = show_config(answer["schedule"], answer["kernel"]) if answer["schedule"] else "-"
    time, library = answer["time_us"], answer["library_us"]
    slower = f"; the library takes {show_time(library)}" if library and library < time else ""
    problem = str(Problem(**answer["problem"]))
    return [problem, answer["chip"], schedule, show_time(time), answer["origin"] + slower]


def _mention(reason: str | None, strict: bool) -> None:
    if reason:
        typer.echo(f"{'error' if strict else 'note'}: {reason}", err=True)
    if reason and strict:
        raise typer.Exit(1)


def best_mentioned(problem: Problem, chip: Chip, strict: bool) -> Best:
    found = best_config(problem, chip)
    _mention(found.reason, strict)
    if found.reason:
        used = "that winner's schedule" if found.winner else "the analytic pick"
        typer.echo(f"note: using {used}", err=True)
    return found


@expand_flags
def emit(
    problem: Problem | None,
    schedule: Schedule | None,
    config: ConfigArgument = None,
    only: OnlyOption = None,
    chip: TunedChipOption = None,
    strict: StrictOption = False,
) -> None:
    """Print the Ascend C of a winner, or of the schedule given."""
    asked = asked_for(problem, config, only, chip)
    problem, target = _sole_problem(asked), generated_chip(asked)
    if schedule is None:
        found = best_mentioned(problem, target, strict)
        if found.winner:
            return typer.echo(safe_source(found.winner), nl=False)
        schedule = found.schedule
    from autotune.codegen import generate

    typer.echo(generate(problem, schedule, target), nl=False)


@expand_flags
def export(
    to: Annotated[str, typer.Argument(help="tilelang, triton, catlass or tcubetiling.")],
    problem: Problem | None,
    schedule: Schedule | None,
    config: ConfigArgument = None,
    only: OnlyOption = None,
    chip: TunedChipOption = None,
    kernel: KernelOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print a winner, or the schedule given, for another compiler."""
    from autotune import exports

    asked = asked_for(problem, config, only, chip, kernel)
    problem = _sole_problem(asked)
    if asked.kernel and not schedule:
        answer = _answer(problem, asked.chip, asked.kernel)
        _mention(answer["reason"], strict or answer["schedule"] is None)
        made = exports.export_keywords(answer["schedule"], to)
    else:
        target = generated_chip(asked)
        schedule = schedule or best_mentioned(problem, target, strict).schedule
        made = exports.export(problem, to, schedule, target)
    typer.echo(json.dumps(vars(made), indent=1) if as_json else made)
