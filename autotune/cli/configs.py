"""`autotune init`, `merge` and `schema`."""

import shlex
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.shared import print_json
from autotune.errors import UserError


def init(
    path: Annotated[Path, typer.Argument(help="A new file, or a folder.")] = Path("autotune.yaml"),
) -> None:
    """Write a starter config."""
    if path.is_dir():
        path /= "autotune.yaml"
    if path.exists():
        raise UserError(f"{path} exists already; name another file")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(files("autotune.config").joinpath("starter.yaml").read_bytes())
    typer.echo(f"Wrote {path}. Next: autotune search {shlex.quote(str(path))}")


def merge(
    configs: Annotated[list[Path], typer.Argument(help="Such as the files of AUTOTUNE_RECORD.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: standard output.")
    ] = None,
) -> None:
    """Join the problems of several configs, adding up their counts."""
    from autotune.config import load
    from autotune.ops.listing import config_text

    counts: Counter[Any] = Counter()
    for path in dict.fromkeys(path.resolve() for path in configs):
        counts.update({entry.problem: entry.weight for entry in load(path).problems})
    if output is None:
        return typer.echo(config_text(counts), nl=False)
    output.write_text(config_text(counts), encoding="utf-8")
    typer.echo(f"Wrote {output}. Next: autotune search {shlex.quote(str(output))}")


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from autotune.config.schema import config_schema

    print_json(config_schema())
