"""`autotune ui`."""

from typing import Annotated

import typer


def ui(
    port: Annotated[int, typer.Option(min=1, max=65535, help="Port on 127.0.0.1.")] = 5000,
) -> None:
    """Browse the searches' runs in MLflow, from this machine only."""
    from autotune.tuning.tracking.tracker import open_ui, users_uri

    if (users_uri() or "").lower().startswith(("http:", "https:", "databricks")):
        typer.echo("The runs are on the server that MLFLOW_TRACKING_URI names; open that address.")
        return
    typer.echo(f"Open http://127.0.0.1:{port}/#/experiments once it has started. Ctrl-C stops it.")
    open_ui(port)
