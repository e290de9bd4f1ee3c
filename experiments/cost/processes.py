"""Finds and measures the processes of one search, by the home in their environment. Linux only."""

import os
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# What a child's environment holds, and what the child is then called.
ROLES = {
    "MLFLOW_DISABLE_TELEMETRY=": "MLflow",
    "OPENBLAS_NUM_THREADS=1": "workers",
    "TORCH_DEVICE_BACKEND_AUTOLOAD=0": "generators",
}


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


def cpu_s_of(home: str | Path) -> float:
    """The CPU time of the processes that are running, with that of their ended children."""
    return sum(usage.cpu_s + usage.children_cpu_s for usage in _usages(home).values())


@dataclass(frozen=True)
class Usage:
    role: str
    peak_mib: float
    cpu_s: float
    children_cpu_s: float  # of those that have ended


class Watch:
    """Samples twice a second."""

    def __init__(self, home: str | Path) -> None:
        self._home, self._ended = home, threading.Event()
        self._thread = threading.Thread(target=self._sample)
        self._usages: dict[Path, Usage] = {}

    def __enter__(self) -> "Watch":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def peaks(self) -> str:
        """The largest process of each role."""
        largest = dict(sorted((usage.role, usage.peak_mib) for usage in self._usages.values()))
        return ", ".join(f"{role} {mib:.0f} MiB" for role, mib in largest.items())

    def cpu_times(self) -> str:
        seconds: dict[str, float] = defaultdict(float)
        for usage in self._usages.values():
            if usage.role == "workers":
                seconds["compilers"] += usage.children_cpu_s
            if usage.role != "compilers":  # most of them end between two samples
                seconds[usage.role] += usage.cpu_s
        parts = ", ".join(f"{role} {spent:.1f}" for role, spent in sorted(seconds.items()))
        return f"{sum(seconds.values()):.1f} s of CPU ({parts})"

    def _sample(self) -> None:
        while not self._ended.wait(0.5):
            self._usages |= _usages(self._home)


def _usages(home: str | Path) -> dict[Path, Usage]:
    found = {}
    for folder in processes_of(home):
        with suppress(OSError, IndexError):  # it has just ended
            found[folder] = _usage(folder)
    return found


def _usage(folder: Path) -> Usage:
    command, environment = ((folder / name).read_text() for name in ("cmdline", "environ"))
    role = "coordinator" if "autotune\0search" in command else "compilers"
    if "autotune.child" in command:
        role = next((role for mark, role in ROLES.items() if mark in environment), "workers")
    kib = (folder / "status").read_text().split("VmHWM:")[1].split()[0]
    ticks = (folder / "stat").read_text().rpartition(")")[2].split()[11:15]
    user, system, *children = (int(each) / os.sysconf("SC_CLK_TCK") for each in ticks)
    return Usage(role, int(kib) / 1024, user + system, sum(children))
