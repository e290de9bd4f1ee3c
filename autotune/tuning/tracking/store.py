"""Where MLflow keeps its runs, and the settings of the processes that use it."""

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
