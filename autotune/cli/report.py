"""The commands that show how things stand: `report`, `ui` and `doctor`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.shared import JsonOption, OnlyOption
from autotune.config import load
from autotune.config.table import is_table
from autotune.doctor import run_checks
from autotune.errors import UserError
from autotune.home import check_output, home_dir
from autotune.report.spreadsheet import is_trials_table, write_csv
from autotune.report.tuned import read_tuned
from autotune.runtime.toolchain import card_present, find_cann

DEFAULT_PAGE = "report.html"

HOST = "127.0.0.1"
# MLflow's start-up hook serves only its assistant, and has Docker remove that one's containers.
_UVICORN = "--no-access-log --lifespan off"

DEFAULT_REPORT = Path("autotune-doctor.json")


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
    if file and not output and as_csv and file.suffix.lower() == ".csv":
        # `--csv trials.csv` names the output. A CSV of shapes is a config, and is never replaced.
        file, output = (None, file) if not file.exists() or is_trials_table(file) else (file, None)
    if file and file.suffix.lower() == ".html":
        raise UserError(f"{file} is no config; to write that file, give `-o {file}`")
    config = load(file) if file else None
    if output:
        as_csv = as_csv or output.suffix.lower() == ".csv"
        check_output(
            output, (".csv",) if as_csv else (".html", ".htm"), *(config.files if config else ())
        )
        if output.is_file() and is_table(output) and not is_trials_table(output):
            raise UserError(f"{output} holds another table, which would be lost; name another file")
    everything = read_tuned(config, only or [])
    if as_csv and output:
        with output.open("w", encoding="utf-8", errors="backslashreplace", newline="") as table:
            return write_csv(everything, table)
    if as_csv:
        return write_csv(everything, sys.stdout)

    from autotune.report.page import render_page
    from autotune.tuning.tracker import Tracker

    output, page = output or Path(DEFAULT_PAGE), render_page(everything)
    output.write_text(page, encoding="utf-8", errors="backslashreplace")
    typer.echo(f"Wrote {output.absolute()}")
    with Tracker("The page itself is complete.") as tracker:
        tracker.add_report(output, list({x.study.id: x.study for x in everything}.values()))
        if tracker.finish():
            typer.echo("Logged it to MLflow, in the run `report`.")


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help=f"Port on {HOST}.")] = 5000,
) -> None:
    """Browse the searches' runs in MLflow, from this machine only."""
    from autotune.tuning import tracker

    uri = tracker.users_uri()
    if uri and uri.lower().startswith(("http:", "https:", "databricks")):
        typer.echo("The runs are on the server that MLFLOW_TRACKING_URI names; open that address.")
        return
    if not uri and not (home_dir() / tracker.STORE).exists():
        raise UserError(
            f"{home_dir()} holds no runs yet; `autotune search` makes them, and `autotune report` "
            "restores those of earlier searches."
        )
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(f"{error.strerror}; choose another with --port.") from None
    os.environ.update(tracker.mlflow_environment(), MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    try:
        client = tracker.connect()
        experiments = client.search_experiments(filter_string="name != 'Default'")
    except Exception as error:  # whatever the store or its driver raises
        raise UserError(f"cannot open MLflow's store: {tracker.one_line(error)}") from None
    typer.echo("Starting MLflow. Ctrl-C stops it.")
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += ["--workers", "1", "--backend-store-uri", client.tracking_uri]
    # A group of its own, since `mlflow server` does not pass a signal on to its server.
    server = subprocess.Popen([*command, "--uvicorn-opts", _UVICORN], start_new_session=True)
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        if _comes_up(server, port):
            for each in experiments:
                typer.echo(
                    f"{each.name}: http://{HOST}:{port}/{tracker.page_of(each.experiment_id)}"
                )
        raise typer.Exit(server.wait())
    except KeyboardInterrupt:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _comes_up(server: subprocess.Popen[bytes], port: int) -> bool:
    from http.client import HTTPConnection

    while server.poll() is None:
        with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/health")
            return bool(connection.getresponse().read())
        time.sleep(0.1)
    return False


def doctor(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help=f"The report's file; with CANN, {DEFAULT_REPORT}."),
    ] = None,
    device: Annotated[int, typer.Option(min=0, help="The card to try.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Say what is installed and what to fix. With CANN, build a test suite; with a card, run it."""
    say, has_card = partial(typer.echo, err=as_json), card_present()
    output = output or (DEFAULT_REPORT if has_card or find_cann() else None)
    if output:
        check_output(output, (".json",))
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
