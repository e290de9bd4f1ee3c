"""Finds and measures the processes of one search, by the home in their environment. Linux only."""

import os
import threading
from contextlib import suppress
from pathlib import Path


def environment_for(home: str | Path, fresh_build: bool = False) -> dict[str, str]:
    dropped = (
        {"MLFLOW_TRACKING_URI", "AUTOTUNE_BUILD_DIR"} if fresh_build else {"MLFLOW_TRACKING_URI"}
    )
    kept = {name: value for name, value in os.environ.items() if name not in dropped}
    return kept | {"AUTOTUNE_HOME": str(home)}


def processes_of(home: str | Path) -> list[Path]:
    """Their folders in /proc."""
    mark, found = os.fsencode(f"AUTOTUNE_HOME={home}"), []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (folder / "environ").read_bytes().split(b"\0"):
                found.append(folder)
    return found


class Watch:
    """Samples twice a second. A compiler's time is counted once its parent has reaped it."""

    def __init__(self, home: str | Path) -> None:
        self._home, self._ended = home, threading.Event()
        self._thread = threading.Thread(target=self._sample)
        self._ticks: dict[str, int] = {}
        self.peaks: dict[str, int] = {}  # bytes, by process id

    def __enter__(self) -> "Watch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    @property
    def peak_bytes(self) -> int:
        return max(self.peaks.values())

    @property
    def cpu_s(self) -> float:
        return sum(self._ticks.values()) / os.sysconf("SC_CLK_TCK")

    def _sample(self) -> None:
        while not self._ended.wait(0.5):
            for folder in processes_of(self._home):
                with suppress(OSError, IndexError):  # it has just ended
                    self._read(folder)

    def _read(self, folder: Path) -> None:
        kib = (folder / "status").read_text().split("VmHWM:")[1].split()[0]
        self.peaks[folder.name] = int(kib) * 1024
        name, stat = (folder / "stat").read_text().rsplit(")", 1)
        fields = stat.split()
        if "python" in name:
            # The coordinator's children are watched themselves.
            is_coordinator = int(fields[1]) == os.getpid()
            self._ticks[folder.name] = sum(map(int, fields[11 : 13 if is_coordinator else 15]))
