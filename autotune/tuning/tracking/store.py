"""Where MLflow keeps its runs, how its UI first shows them, and the settings of its processes."""

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from autotune.home import home_dir

if TYPE_CHECKING:
    from mlflow import MlflowClient

STORE = "mlflow.db"
LOCK = "mlflow.lock"

_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",  # MLFLOW_TRACKING_URI may name a folder
    "MLFLOW_MODEL_CATALOG_URI": "",  # or the UI fetches a list of language models
    # MLflow's own retries would wait for minutes on a dead server.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
}

# A saved view, since the UI's own first page lists every trial and shows no times.
_NAME = "problems"
_RUN_NAME = "attributes.`Run Name`"
_COLUMNS = [
    *("metrics.`time_us`", "tags.`origin`", "metrics.`speedup`", "metrics.`roofline_share`"),
    *("tags.`names`", "tags.`winner`"),
]
_VIEW = {
    "searchFilter": 'tags.kind != "trial"',  # leaves each problem with its best trial under it
    "selectedColumns": _COLUMNS,
    "columnOrder": [_RUN_NAME, *_COLUMNS],
    "columnWidths": {_RUN_NAME: 400, "tags.`winner`": 440},
}

EXPERIMENT_TAGS = {
    "mlflow.experimentKind": "custom_model_development",  # or it opens as a language model's
    f"mlflow.sharedViewState.{_NAME}": json.dumps(_VIEW),
}


def users_uri() -> str | None:
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def mlflow_environment() -> dict[str, str]:
    """Holds no relative path, since `connect` may change directory."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    own = {"PYTHONPATH": path, "PYTHONSAFEPATH": "1", "AUTOTUNE_HOME": str(home_dir())}
    return _DEFAULTS | os.environ | own


def artifact_root() -> str | None:
    return None if users_uri() else (home_dir() / "mlartifacts").as_uri()


def connect() -> "MlflowClient":
    """For a process that has `mlflow_environment`, and does nothing but MLflow's work."""
    from mlflow import MlflowClient
    from mlflow.store.db import utils

    utils.MAX_RETRY_COUNT = 2  # ten tries at a dead database take 100 s, and no setting has a say
    if uri := users_uri():
        return MlflowClient(uri)
    # Relative, because MLflow and SQLAlchemy disagree on how to quote an odd path in a URI.
    os.chdir(home_dir())
    with FileLock(LOCK):
        if not Path(STORE).exists():
            # MLflow cannot open a store whose set-up was killed, so it appears whole or not at all.
            for stale in Path().glob(".mlflow-draft-*"):
                stale.unlink()
            draft = Path(f".mlflow-draft-{os.getpid()}")
            MlflowClient(f"sqlite:///{draft}")
            draft.rename(STORE)
    return MlflowClient(f"sqlite:///{STORE}")


def one_line(error: Exception) -> str:
    """Of a long message the start, which says where, and the end, which says why."""
    text = " ".join(str(error).split()) or type(error).__name__
    text = re.sub(r"://[^/ ]*@", "://", text)  # a URI may hold a password
    return text if len(text) <= 250 else f"{text[:125]} ... {text[-125:]}"


def page_of(experiment_id: str) -> str:
    query = f"workflowType=machine_learning&viewStateShareKey={_NAME}"
    return f"#/experiments/{experiment_id}/runs?{query}"
