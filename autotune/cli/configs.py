"""`autotune init` and `autotune schema`."""

import json
import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer


def init(
    path: Annotated[Path, typer.Argument(help="A new file, or a folder.")] = Path("autotune.yaml"),
) -> None:
    """Write a starter config."""
    if path.is_dir():
        path /= "autotune.yaml"
    if path.exists():
        raise ValueError(f"{path} exists already; name another file")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(files("autotune.config").joinpath("starter.yaml").read_bytes())
    typer.echo(f"Wrote {path}. Next: autotune search {shlex.quote(str(path))}")


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from autotune.config.schema import config_schema

    typer.echo(json.dumps(config_schema(), indent=1))
