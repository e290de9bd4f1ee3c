"""`autotune best`, `emit` and `export`: one answer of the cache, in three forms."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune import config as configs
from autotune.cache import Winner, safe_source
from autotune.cache.sharing import all_winners
from autotune.cli.cache import list_winners
from autotune.cli.options import ChipOption, JsonOption, StrictOption, expand_flags
from autotune.cli.table import print_table, show_config, show_time
from autotune.config.reader import find_kernel
from autotune.lookup import Best, best_config, best_of_kernel
from autotune.space import DEFAULT_CHIP, Problem, Schedule, find_chip

KernelOption = Annotated[
    str | None, typer.Option(metavar="FILE.py:FUNCTION", help="A tuned kernel of your own.")
]
DeviceOption = Annotated[
    str | None,
    typer.Option(
        "--chip",
        metavar="NAME",
        help=f"Default: {DEFAULT_CHIP}; for a kernel of your own, the device it was tuned on.",
    ),
]


@expand_flags
def best(
    problem: Problem | None,
    config: Annotated[Path | None, typer.Argument(help="Look up all of its problems.")] = None,
    chip: DeviceOption = None,
    kernel: KernelOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show the best known schedule of a problem or a config."""
    own = find_kernel(kernel, Path()) if kernel else None
    if problem and config:
        raise ValueError("give a config or --m, --n and --k, not both")
    if problem:
        answers = [_answer(problem, chip, own)]
    elif config:
        read = configs.load(config)
        answers = [_answer(e.problem, chip or read.chip, own or read.kernel) for e in read.problems]
    else:
        return list_winners(as_json)
    if as_json:
        typer.echo(json.dumps(answers[0] if problem else {"results": answers}, indent=1))
    else:
        print_table(["problem", "chip", "schedule", "time", "origin"], map(_row, answers))
    for answer in answers:
        _mention(answer["reason"], strict)


def _answer(problem: Problem, chip: str | None, own: configs.KernelFile | None) -> dict[str, Any]:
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


def _device_of(own: configs.KernelFile) -> str:
    kernel = f"{own.file.name}:{own.function}"
    devices = sorted({winner.chip for winner in all_winners() if winner.kernel == kernel})
    if len(devices) > 1:
        raise ValueError(f"{kernel} was tuned on {' and '.join(devices)}; choose with --chip")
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


def best_mentioned(problem: Problem, chip: str, strict: bool) -> Best:
    found = best_config(problem, chip)
    _mention(found.reason, strict)
    if found.reason:
        used = "that winner's schedule" if found.winner else "the analytic pick"
        typer.echo(f"note: using {used}", err=True)
    return found


@expand_flags
def emit(
    problem: Problem,
    schedule: Schedule | None,
    chip: ChipOption = DEFAULT_CHIP,
    strict: StrictOption = False,
) -> None:
    """Print the Ascend C of a winner, or of the schedule given."""
    if schedule is None:
        found = best_mentioned(problem, chip, strict)
        if found.winner:
            return typer.echo(safe_source(found.winner), nl=False)
        schedule = found.schedule
    from autotune.codegen import generate

    typer.echo(generate(problem, schedule, chip), nl=False)


@expand_flags
def export(
    to: Annotated[str, typer.Argument(help="tilelang, triton, catlass or tcubetiling.")],
    problem: Problem,
    schedule: Schedule | None,
    chip: DeviceOption = None,
    kernel: KernelOption = None,
    strict: StrictOption = False,
    as_json: JsonOption = False,
) -> None:
    """Print a winner, or the schedule given, for another compiler."""
    from autotune import exports

    if kernel and schedule:
        raise ValueError("give --kernel or a schedule, not both")
    if kernel:
        answer = _answer(problem, chip, find_kernel(kernel, Path()))
        _mention(answer["reason"], strict or answer["schedule"] is None)
        made = exports.export_keywords(answer["schedule"], to)
    else:
        chip = chip or DEFAULT_CHIP
        schedule = schedule or best_mentioned(problem, chip, strict).schedule
        made = exports.export(problem, to, schedule, chip)
    typer.echo(json.dumps(vars(made), indent=1) if as_json else made)
