"""What several commands share: flags, which take every spelling that a config does, and tables."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import MISSING, is_dataclass, replace
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from autotune.cache import Result
from autotune.cache.lookup import Best, best_config
from autotune.config import Config, Entry, load, select
from autotune.errors import UserError
from autotune.kernels import find_kernel
from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule, find_chip
from autotune.space.options import Number, Real, options_of
from autotune.space.problem import FIELDS
from autotune.space.schedule import KNOBS

ChipOption = Annotated[str, typer.Option("--chip", metavar="NAME", help="Such as 910B3.")]
TunedChipOption = Annotated[
    str | None,
    typer.Option("--chip", metavar="NAME", help=f"Default: the config's, else {DEFAULT_CHIP}."),
]
StrictOption = Annotated[bool, typer.Option("--strict", help="Fail unless exactly this is tuned.")]
ConfigArgument = Annotated[
    Path | None, typer.Argument(metavar="CONFIG", help="Its problems, in place of --m and so on.")
]
OnlyOption = Annotated[
    list[str] | None,
    typer.Option(metavar="FILTER", help="Only these problems, as `search --only` picks them."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else.")]

KernelOption = Annotated[
    str | None,
    typer.Option(metavar="FILE[:FUNCTION]", help="Your own; --chip defaults to its device."),
]

COMMAND_LINE = "the command line"


def asked_for(
    problem: Problem | None,
    config: ConfigArgument = None,
    only: OnlyOption = None,
    chip: TunedChipOption = None,
    kernel: KernelOption = None,
) -> Config:
    """What a command line names, by flags or by a file. Flags override the file's keys."""
    if bool(problem) == bool(config):
        raise UserError("give either a config or --m, --n and --k")
    read = Config(name=COMMAND_LINE, problems=(Entry(problem),)) if problem else load(config or "")
    own = find_kernel(kernel, Path()) if kernel else read.kernel
    return replace(select(read, only or []), chip=chip or read.chip, kernel=own)


# A command's parameter of one of these names stands for the flags of what makes it.
_MAKERS: dict[str, Any] = {"problem": Problem, "schedule": Schedule, "asked": asked_for}


def expand_flags(command: Callable[..., None]) -> Callable[..., None]:
    """A parameter that is annotated `| None` is None when none of its flags is given."""

    @wraps(command)
    def run(**given: Any) -> None:
        _call(command, given)

    parameters = sorted(_flags(command, True), key=lambda flag: flag.name in FIELDS | KNOBS)
    run.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _flags(maker: Any, is_needed: bool) -> Iterator[Parameter]:
    for name, parameter in signature(maker).parameters.items():
        if name in _MAKERS:
            yield from _flags(_MAKERS[name], not get_args(parameter.annotation))
            continue
        if is_dataclass(maker):
            declared = options_of(maker)[name]
            is_switch = declared.default is False
            metavar = "N" if isinstance(declared, Number | Real) else "NAME"
            option = typer.Option(
                _flag(name),
                *([f"-{name}"] if len(name) == 1 else []),
                help=declared.describe(),
                metavar=None if is_switch else metavar,
                show_default=False,
            )
            default = parameter.empty if is_needed and declared.default is MISSING else None
            kind = Annotated[bool if is_switch else str, option]  # type: ignore[valid-type]
            parameter = parameter.replace(default=default, annotation=kind)
        yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def _call(maker: Any, given: dict[str, Any]) -> Any:
    values, kind = {}, maker.__name__.lower()
    for name, parameter in signature(maker).parameters.items():
        if name not in _MAKERS:
            values[name] = given[name]
            continue
        is_given = any(given[flag.name] for flag in _flags(_MAKERS[name], False))
        is_needed = not get_args(parameter.annotation)
        values[name] = _call(_MAKERS[name], given) if is_given or is_needed else None
    if is_dataclass(maker):
        values = {name: value for name, value in values.items() if value is not None}
        needed = (name for name, option in options_of(maker).items() if option.default is MISSING)
        if missing := [_flag(name) for name in needed if name not in values]:
            raise UserError(f"a {kind} also needs {', '.join(missing)}")
    return maker(**values)


def generated_chip(asked: Config) -> Chip:
    """For the commands that know only our own kernels."""
    if not asked.kernel.is_generated:
        raise UserError(f"this needs a generated kernel, and {asked.kernel.name} is your own")
    return find_chip(asked.chip or DEFAULT_CHIP)


def mention(reason: str | None, strict: bool) -> None:
    if reason:
        typer.echo(f"{'error' if strict else 'note'}: {reason}", err=True)
    if reason and strict:
        raise typer.Exit(1)


def best_mentioned(problem: Problem, chip: Chip, strict: bool) -> Best:
    found = best_config(problem, chip)
    mention(found.reason, strict)
    if found.reason:
        used = "that winner's schedule" if found.winner else "the analytic pick"
        typer.echo(f"note: using {used}", err=True)
    return found


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.table import Column, Table

    from autotune.tuning.display import open_console

    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    open_console().print(table)


def show_config(result: Result) -> str:
    return " ".join(dict.fromkeys(filter(None, (result.kernel, result.description))))


def show_time(time_us: float | None) -> str:
    return f"{time_us:,.{1 if time_us >= 1 else 2}f} us" if time_us else "-"


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=1))
