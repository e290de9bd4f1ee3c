"""Workers with one target, each doing one job at a time."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from autotune.errors import MachineError, UserError, WorkerLost
from autotune.runner.job import Target

T = TypeVar("T")


class Member(Protocol):
    """A worker on this machine or on a node of a cluster."""

    def start(self) -> Target: ...

    def call(self, job: Callable[[], T]) -> T: ...

    def close(self) -> None: ...


class Crew:
    def __init__(self, members: Mapping[str, Member]) -> None:
        """Starts them all, and keeps the largest set whose times may be compared."""
        self._members = dict(members)
        self._changed = threading.Condition()
        self._idle: dict[str, Hashable] = {}  # with what each last worked on; the latest comes last
        self._last_error = ""
        try:
            self.target = self._start()
        except BaseException:
            self.close()
            raise

    @property
    def names(self) -> list[str]:
        return list(self._members)

    def _start(self) -> Target:
        threads = ThreadPoolExecutor(len(self._members))
        starts = {name: threads.submit(member.start) for name, member in self._members.items()}
        threads.shutdown(wait=False)  # Ctrl-C must not have to wait for them
        errors = {name: error for name, start in starts.items() if (error := start.exception())}
        targets = {name: start.result() for name, start in starts.items() if name not in errors}
        if bugs := [error for error in errors.values() if not isinstance(error, UserError)]:
            raise bugs[0]
        if not targets:
            raise next(iter(errors.values()))
        [(chosen, _)] = Counter(targets.values()).most_common(1)
        for name in starts:
            if targets.get(name) == chosen:
                self._idle[name] = None
            else:
                self._dismiss(name, str(errors.get(name) or f"it is {targets[name]}, not {chosen}"))
        return chosen

    def call(self, job: Callable[[], T], topic: Hashable) -> T:
        """Waits for a free worker, best one whose last job had this topic and left it cached."""
        while True:
            name, member = self._take(topic)
            try:
                return member.call(job)
            except WorkerLost as error:
                self._dismiss(name, str(error))
            finally:
                with self._changed:
                    if name in self._members:
                        self._idle[name] = topic
                        self._changed.notify()

    def _take(self, topic: Hashable) -> tuple[str, Member]:
        with self._changed:
            self._changed.wait_for(lambda: self._idle or not self._members)
            if not self._members:
                raise MachineError(f"No worker is left. {self._last_error}")
            # A new topic goes to the one idle for longest, whose own is least likely to return.
            name = max(self._idle, key=lambda name: self._idle[name] == topic)
            del self._idle[name]
            return name, self._members[name]

    def _dismiss(self, name: str, reason: str) -> None:
        with self._changed:
            member = self._members.pop(name, None)
            self._last_error = reason
            self._changed.notify_all()
        if member:
            member.close()
            if self._members:
                warnings.warn(f"Going on without {name}: {reason}", stacklevel=1)

    def close(self) -> None:
        with self._changed:
            members, self._members = self._members, {}
            self._changed.notify_all()
        for member in members.values():
            member.close()
