"""Starts the mirror, and tells it which studies have changed."""

import json
import subprocess
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from autotune.tuning.record import Study
from autotune.tuning.tracking.store import mlflow_environment

_SEARCH_REMEDY = "No result is lost: the next search that reaches it logs these runs."


class Tracker:
    """No method raises or waits for MLflow, except that `finish` waits. A failure warns once."""

    def __init__(self, remedy: str = _SEARCH_REMEDY) -> None:
        self._remedy = remedy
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

    def update(self, study: Study, running: bool = False) -> None:
        # With its name as it is now, so that a killed run is ended in the experiment that has it,
        # though a config of another name goes on with the study.
        self._send({"name": study.name, "study": study.id, "running": running})

    def add_report(self, page: Path, name: str, ids: list[str]) -> None:
        self._send({"name": name, "page": str(page.absolute()), "studies": ids})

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
                cause = complaint or "its process ended"
                warnings.warn(f"cannot log to MLflow ({cause}). {self._remedy}", stacklevel=1)
            complaints.read()


def log_report(page: Path, studies: Sequence[Study]) -> bool:
    """Adds the page to each of these studies' experiments. Returns whether that worked."""
    with Tracker("The page itself is complete.") as tracker:
        for name in dict.fromkeys(study.name for study in studies):
            tracker.add_report(page, name, [study.id for study in studies if study.name == name])
        return tracker.finish()
