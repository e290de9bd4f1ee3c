"""`autotune report`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import OnlyOption
from autotune.errors import UserError

DEFAULT_PAGE = "report.html"


def report(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="CONFIG", help="Only this config's problems. Default: all."),
    ] = None,
    only: OnlyOption = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help=f"Default: {DEFAULT_PAGE}, or stdout for CSV."
        ),
    ] = None,
    as_csv: Annotated[
        bool, typer.Option("--csv", help="Give every trial as CSV, instead of the page.")
    ] = False,
) -> None:
    """Write one HTML page on what the searches found, and log it to MLflow."""
    from autotune.config import load
    from autotune.report.spreadsheet import is_trials_table, write_csv
    from autotune.report.tuned import read_tuned

    if file and not output and as_csv and file.suffix.lower() == ".csv":
        # `--csv trials.csv` names the output. A CSV of shapes is a config, and is never replaced.
        file, output = (None, file) if not file.exists() or is_trials_table(file) else (file, None)
    if file and file.suffix.lower() == ".html":
        raise UserError(f"{file} is no config; to write that file, give `-o {file}`")
    everything = read_tuned(load(file) if file else None, only or [])
    if as_csv and output:
        with output.open("w", encoding="utf-8", errors="backslashreplace", newline="") as table:
            return write_csv(everything, table)
    if as_csv:
        return write_csv(everything, sys.stdout)

    from autotune.report.page import render_page
    from autotune.tuning.tracking import log_report

    output, page = output or Path(DEFAULT_PAGE), render_page(everything)
    output.write_text(page, encoding="utf-8", errors="backslashreplace")
    typer.echo(f"Wrote {output.absolute()}")
    if log_report(output, [tuned.study for tuned in everything]):
        typer.echo("Logged it to MLflow, in the run `report`.")
