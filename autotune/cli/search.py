"""The commands that take a config: `init`, `merge`, `schema` and `search`."""

import json
import re
import shlex
import signal
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from autotune.cli.shared import JsonOption, print_json
from autotune.config import Config, load, select
from autotune.config.schema import config_schema
from autotune.errors import UserError
from autotune.ops.listing import config_text
from autotune.tuning.budget import lines_of, preview

NO_VALID_KERNEL = 1
INTERRUPTED = 130
_RANGE = re.compile(r"\s*([0-9]{1,3})\s*(?:-\s*([0-9]{1,3})\s*)?")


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
    counts: Counter[Any] = Counter()
    for path in dict.fromkeys(path.resolve() for path in configs):
        counts.update({entry.problem: entry.weight for entry in load(path).problems})
    if output is None:
        return typer.echo(config_text(counts), nl=False)
    output.write_text(config_text(counts), encoding="utf-8")
    typer.echo(f"Wrote {output}. Next: autotune search {shlex.quote(str(output))}")


def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    print_json(config_schema())


def search(
    file: Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")],
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILTER",
            help="Tune only problems with this name (qkv*), shape (16x4096x*) or fields "
            "(m=16,dtype=int8). May be repeated.",
        ),
    ] = None,
    devices: Annotated[
        str | None, typer.Option(metavar="LIST", help="Cards to use, such as 0-7 or 0,2.")
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the workers on this Ray cluster.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="CPU workers. Default: one per core.")
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Forget these problems' failed trials first.")
    ] = False,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Show each problem's space, budget and memory; run nothing."
        ),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Tune a config's problems and cache the winners. A second run goes on from the first."""
    # Bad input is refused before anything slow is imported.
    config, filters = load(file), only or []
    select(config, filters)
    cards = None if devices is None else parse_devices(devices)
    if dry_run:
        raise typer.Exit(_dry_run(config, filters, as_json))

    from autotune.tuning.coordinator import Interrupted, tune
    from autotune.tuning.display import open_console, print_results

    # Job schedulers send this before they kill.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        results = tune(
            config, only=filters, devices=cards, ray=ray, workers=workers, retry_failed=retry_failed
        )
        status = NO_VALID_KERNEL if any(result.schedule is None for result in results) else 0
    except Interrupted as interrupted:
        results, status = interrupted.results, INTERRUPTED
    print_results(results, open_console(stderr=as_json))
    if as_json:
        print_json({"results": [result.to_dict() for result in results]})
    raise typer.Exit(status)


def _dry_run(config: Config, filters: list[str], as_json: bool) -> int:
    problems = []
    for found in preview(config, filters):
        problems.append(found)
        if not as_json:
            typer.echo("\n".join(lines_of(found)) + "\n")
    if as_json:
        typer.echo(json.dumps({"problems": problems}))
    return NO_VALID_KERNEL if any(found.get("legal_share") == 0 for found in problems) else 0


def parse_devices(text: str) -> list[int]:
    """Each card once, in ascending order."""
    devices: set[int] = set()
    for part in text.split(","):
        ends = _RANGE.fullmatch(part)
        if not ends or not (cards := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise UserError(f"devices: expected card numbers such as 0-3,6, got {text!r}")
        devices.update(cards)
    return sorted(devices)
