"""What several commands share: flags, which take every spelling that a config does, and tables."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, fields
from functools import wraps
from inspect import Parameter, signature
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cache import Result
from autotune.errors import UserError
from autotune.space import DEFAULT_CHIP, Problem, Schedule
from autotune.space.options import Number, options_of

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

_RECORDS: dict[str, Any] = {"problem": Problem, "schedule": Schedule}


def expand_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a command's `problem` and `schedule` parameters into one flag for each field.

    Either may be annotated `| None`, and is then None when none of its flags is given.
    """
    own = signature(command).parameters
    records = {name: record for name, record in _RECORDS.items() if name in own}

    @wraps(command)
    def run(**given: Any) -> None:
        built = {name: _build(record, given) for name, record in records.items()}
        command(**built, **given)

    kept = [p.replace(kind=Parameter.KEYWORD_ONLY) for p in own.values() if p.name not in records]
    flags = [_flags(record, own[name].annotation is record) for name, record in records.items()]
    parameters = [*kept, *chain(*flags)]
    run.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _flags(record: Any, needed: bool) -> list[Parameter]:
    found = []
    for name, declared in options_of(record).items():
        is_switch = declared.default is False
        option = typer.Option(
            _flag(name),
            *([f"-{name}"] if len(name) == 1 else []),
            help=declared.describe(),
            metavar=None if is_switch else "N" if isinstance(declared, Number) else "NAME",
            show_default=False,
        )
        required = needed and declared.default is MISSING
        kind = bool if is_switch else str
        found.append(
            Parameter(
                name,
                Parameter.KEYWORD_ONLY,
                default=Parameter.empty if required else None,
                annotation=Annotated[kind, option],
            )
        )
    return found


def _build(record: Any, given: dict[str, Any]) -> Any:
    """Takes the record's fields out of `given`."""
    values = {f.name: value for f in fields(record) if (value := given.pop(f.name)) is not None}
    if not values:
        return None
    missing = [f.name for f in fields(record) if f.default is MISSING and f.name not in values]
    if missing:
        raise UserError(f"a {record.__name__.lower()} also needs {', '.join(map(_flag, missing))}")
    return record(**values)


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
