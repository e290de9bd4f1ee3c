"""`autotune ui`."""

import os
import socket
import sys
from typing import Annotated

import typer

from autotune.errors import UserError
from autotune.home import home_dir

HOST = "127.0.0.1"
# MLflow's start-up hook serves only its assistant, and has Docker remove that one's containers.
_UVICORN = "--no-access-log --lifespan off"


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help=f"Port on {HOST}.")] = 5000,
) -> None:
    """Browse the searches' runs in MLflow, from this machine only."""
    from autotune.tuning.tracking import store

    uri = store.users_uri()
    if uri and uri.lower().startswith(("http:", "https:", "databricks")):
        typer.echo("The runs are on the server that MLFLOW_TRACKING_URI names; open that address.")
        return
    if not uri and not (home_dir() / store.STORE).exists():
        raise UserError(
            f"{home_dir()} holds no runs yet; `autotune search` makes them, and `autotune report` "
            "restores those of earlier searches."
        )
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(f"{error.strerror}; choose another with --port.") from None
    os.environ.update(store.mlflow_environment(), MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    try:
        client = store.connect()
        experiments = client.search_experiments(filter_string="name != 'Default'")
    except Exception as error:  # whatever the store or its driver raises
        raise UserError(f"cannot open MLflow's store: {store.one_line(error)}") from None
    for experiment in experiments:
        page = store.page_of(experiment.experiment_id)
        typer.echo(f"{experiment.name}: http://{HOST}:{port}/{page}")
    typer.echo("Starting MLflow. Ctrl-C stops it.")
    server = ["server", "--host", HOST, "--port", str(port), "--workers", "1"]
    server += ["--backend-store-uri", client.tracking_uri, "--uvicorn-opts", _UVICORN]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", *server])
