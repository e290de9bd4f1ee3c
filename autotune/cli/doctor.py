"""`autotune doctor`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.shared import JsonOption
from autotune.doctor import run_checks
from autotune.runtime.toolchain import card_present

DEFAULT_REPORT = Path("autotune-doctor.json")


def doctor(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help=f"The report's file; with a card, {DEFAULT_REPORT}."),
    ] = None,
    device: Annotated[int, typer.Option(min=0, help="The card to try.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Say what is installed and what to fix; with a card, run a short conformance suite."""
    say, has_card = partial(typer.echo, err=as_json), card_present()
    output = output or (DEFAULT_REPORT if has_card else None)
    if output:
        output.open("a").close()  # a bad path is refused before the suite takes its minutes
    report = run_checks(has_card, device, say)
    text = json.dumps(report, indent=1)
    if as_json:
        typer.echo(text)
    if output:
        output.write_text(text, encoding="utf-8")
        say(f"Wrote {output}, to attach to a bug report.")
    if not report["ok"]:
        raise typer.Exit(1)
