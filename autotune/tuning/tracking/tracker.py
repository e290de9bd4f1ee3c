"""Starts MLflow's processes, and tells the mirror which studies have changed."""

import json
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from autotune.home import home_dir
from autotune.tuning.record import Study

STORE = "mlflow.db"
ARTIFACTS = "mlartifacts"
# Relative, because MLflow and SQLAlchemy disagree on how to quote an odd path in a URI.
STORE_URI = f"sqlite:///{STORE}"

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


class Tracker:
    """No method raises or waits for MLflow, except that `finish` waits. A failure warns once."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-m", "autotune.tuning.tracking.mirror"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=mlflow_environment(),
            start_new_session=True,  # Ctrl-C ends the search, whose last trials are still logged
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def update(self, study: Study, running: bool = False, file: Path | None = None) -> None:
        self._send({"study": study.id, "running": running, "file": file and str(file.absolute())})

    def finish(self) -> bool:
        """Whether MLflow now holds every update."""
        self._send(None)
        self._listener.join()
        return self._process.wait() == 0

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *_: object) -> None:
        assert self._process.stdin
        self._process.stdin.close()  # the mirror's cue to stop where it is
        self._listener.join()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as complaints:
            complaint = complaints.readline().decode(errors="replace").strip()
            if complaint or self._process.wait():
                warnings.warn(
                    f"cannot log to MLflow ({complaint or 'its process ended'}). No result is "
                    "lost: the next search that reaches it logs these runs.",
                    stacklevel=1,
                )
            complaints.read()


def attach(file: Path, studies: Iterable[Study]) -> None:
    """Adds an artifact to each study's run."""
    with Tracker() as tracker:
        for study in studies:
            tracker.update(study, file=file)
        tracker.finish()


def mlflow_environment() -> dict[str, str]:
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return _DEFAULTS | dict(os.environ, PYTHONPATH=path, AUTOTUNE_HOME=str(home_dir()))
