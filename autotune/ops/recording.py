"""Counts the GEMMs of a block of code, or of a whole process, into a config."""

import os
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.util import Finalize
from pathlib import Path

from autotune.errors import UserError
from autotune.home import check_output, write_atomically
from autotune.ops import watch
from autotune.ops.kernels import bucket
from autotune.space import Problem
from autotune.space.listing import (
    CONFIG_SUFFIXES,
    Entry,
    Use,
    config_text,
    heaviest,
    left_out_notes,
)

SAVE_EVERY_S = 1.0


class Recording:
    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise UserError(f"{path} is a folder; name the config file to write")
        check_output(path, CONFIG_SUFFIXES)
        path.parent.mkdir(parents=True, exist_ok=True)  # now, and not after an hour's run
        self.path = path
        self._counts: Counter[Problem | str] = Counter()
        self._lock = threading.Lock()

    def note(self, found: Problem | str) -> bool:
        """Returns whether it is the first of its kind."""
        key = found if isinstance(found, str) else bucket(found)
        with self._lock:
            self._counts[key] += 1
            return self._counts[key] == 1

    def save(self) -> None:
        with self._lock:
            counts = self._counts.items()
            entries, notes = heaviest(
                Entry(key, (Use(count=count),)) for key, count in counts if isinstance(key, Problem)
            )
            notes += left_out_notes({key: count for key, count in counts if isinstance(key, str)})
            write_atomically(self.path, config_text(entries, notes).encode())


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Writes the GEMMs that any thread runs meanwhile as a config for `autotune search`."""
    recording = Recording(Path(path).expanduser().absolute())
    watch.add(recording.note)
    try:
        yield
    finally:
        watch.remove(recording.note)
        try:
            recording.save()
        except UserError as error:
            warnings.warn(f"{path} was not written: {error}", stacklevel=3)


class ProcessRecorder:
    """What AUTOTUNE_RECORD starts. Servers kill their workers, so it saves as it goes."""

    def __init__(self, path: str) -> None:
        named = Path(path).expanduser().absolute()
        self._pattern = named / "shapes.yaml" if named.is_dir() or path.endswith("/") else named
        self._start()
        os.register_at_fork(after_in_child=self._start)
        watch.add(self._note)

    def _start(self) -> None:
        own = f"{os.getpid()}-{os.urandom(2).hex()}"  # containers repeat their process ids
        self._recording = Recording(self._pattern.with_name(f"{self._pattern.stem}.{own}.yaml"))
        self._saved_at: float | None = None

    def _note(self, found: Problem | str) -> None:
        if self._saved_at is None:
            Finalize(None, self._save, exitpriority=0)  # atexit skips multiprocessing's children
        is_new = self._recording.note(found)
        if is_new or time.monotonic() > (self._saved_at or 0) + SAVE_EVERY_S:
            self._save()

    def _save(self) -> None:
        try:
            self._recording.save()
        except (UserError, OSError) as error:  # it must not stop the server
            warnings.warn(f"{self._recording.path} was not written: {error}", stacklevel=1)
        self._saved_at = time.monotonic()
