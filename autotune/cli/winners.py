"""`autotune best`, `emit` and `export`: one answer of the cache, in three forms."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from autotune.cache import safe_source
from autotune.cache.sharing import all_winners
from autotune.cli.cache import list_winners
from autotune.cli.shared import (
    ConfigArgument,
    JsonOption,
    OnlyOption,
    StrictOption,
    TunedChipOption,
    expand_flags,
    print_json,
    print_table,
    show_config,
    show_time,
)
from autotune.config import Config, Entry, load, select
from autotune.errors import UserError
from autotune.kernels import GENERATED, Kernel, find_kernel
from autotune.lookup import Best, best_config, look_up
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
    if not asked.kernel.is_generated:
        raise UserError(f"this needs a generated kernel, and {asked.kernel.name} is your own")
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
    problems = [entry.problem for entry in asked.problems]
    answers = [_answer(each, asked) for each in problems]
    if as_json:
        printed = [answer.to_dict() for answer in answers]
        print_json(printed[0] if problem else {"results": printed})
    else:
        print_table(["problem", "chip", "schedule", "time", "origin"], map(_row, answers, problems))
    for answer in answers:
        _mention(answer.reason, strict)


def _answer(problem: Problem, asked: Config) -> Best:
    chip = asked.chip or (DEFAULT_CHIP if asked.kernel.is_generated else _device_of(asked.kernel))
    return look_up(problem, chip, asked.kernel)


def _device_of(own: Kernel) -> str:
    kernel = own.name
    devices = sorted({winner.chip for winner in all_winners() if winner.kernel == kernel})
    if len(devices) > 1:
        raise UserError(f"{kernel} was tuned on {' and '.join(devices)}; choose with --chip")
    return devices[0] if devices else "any device"


def _row(answer: Best, problem: Problem) -> list[str]:
    result, time = answer.result, answer.time_us
    is_slower = time and result.ratios.get("library", 1) < 1
    slower = f"; the library takes {show_time(result.library_us)}" if is_slower else ""
    schedule = "-" if result.config is None else show_config(result)
    return [str(problem), result.chip, schedule, show_time(time), answer.origin + slower]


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
    if schedule:
        typer.echo(GENERATED.source(problem, schedule, target.name), nl=False)
    else:
        typer.echo(safe_source(best_mentioned(problem, target, strict).result), nl=False)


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
    if not (asked.kernel.is_generated or schedule):
        answer = _answer(problem, asked)
        _mention(answer.reason, strict or answer.schedule is None)
        made = exports.export_keywords(answer.schedule, to)
    else:
        target = generated_chip(asked)
        schedule = schedule or best_mentioned(problem, target, strict).schedule
        made = exports.export(problem, to, schedule, target)
    typer.echo(json.dumps(vars(made), indent=1) if as_json else made)
