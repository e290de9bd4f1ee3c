"""`autotune ui`."""

import os
import socket
import sys
from typing import Annotated
from urllib.parse import urlencode

import typer

from autotune.home import home_dir

HOST = "127.0.0.1"
# MLflow's front page is about language models. This opens an experiment's list of problems.
_PROBLEMS = urlencode({"workflowType": "machine_learning", "searchFilter": 'tags.kind="problem"'})


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help=f"Port on {HOST}.")] = 5000,
) -> None:
    """Browse the searches' runs in MLflow, from this machine only."""
    from autotune.tuning.tracking.tracker import STORE, STORE_URI, mlflow_environment, users_uri

    uri = users_uri() or STORE_URI
    if uri.lower().startswith(("http:", "https:", "databricks")):
        typer.echo("The runs are on the server that MLFLOW_TRACKING_URI names; open that address.")
        return
    if not users_uri() and not (home_dir() / STORE).exists():
        raise ValueError(f"{home_dir()} holds no runs yet; `autotune search` makes them.")
    os.environ.update(mlflow_environment(), MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    if not users_uri():
        os.chdir(home_dir())
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise ValueError(f"{error.strerror}; choose another with --port.") from None

    from mlflow import MlflowClient

    for experiment in MlflowClient(uri).search_experiments(filter_string="name != 'Default'"):
        page = f"experiments/{experiment.experiment_id}/runs?{_PROBLEMS}"
        typer.echo(f"{experiment.name}: http://{HOST}:{port}/#/{page}")
    typer.echo("Starting MLflow. Ctrl-C stops it.")
    server = ["server", "--host", HOST, "--port", str(port), "--workers", "1"]
    server += ["--backend-store-uri", uri, "--uvicorn-opts", "--no-access-log"]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", *server])
