"""Makes the workers on this machine, and hands each job to a free one."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from autotune.child import Child, T
from autotune.errors import MachineError, UserError, WorkerLost
from autotune.runner.job import Settings, Target
from autotune.runner.worker import new_worker
from autotune.runtime.toolchain import card_present

BUILDERS_PER_CARD = 8  # compiling a kernel takes seconds, and timing it a fraction of one


@dataclass
class Host:
    """This machine, which makes workers and gives each a name for messages."""

    devices: Sequence[int] | None
    workers: int | None
    room: int | None

    def has_cards(self) -> bool:
        return card_present()

    def emulators(self, settings: Settings) -> Mapping[str, Child]:
        """Each device that was asked for is emulated by one worker."""
        asked = self.workers or len(self.devices or ())
        return _on_cpus(settings, asked, self.room)

    def cards(self, settings: Settings) -> Mapping[str, Child]:
        return {f"device {index}": new_worker(settings, index) for index in self.devices or [0]}

    def builders(self, settings: Settings, cards: Sequence[str]) -> Mapping[str, Child]:
        """Workers that check and compile for the named cards, with those cards' own CANN."""
        return _on_cpus(settings, self.workers, BUILDERS_PER_CARD * len(cards))

    def close(self) -> None:
        """Nothing outlives the workers."""


def _on_cpus(settings: Settings, asked: int | None, most: int | None) -> Mapping[str, Child]:
    from joblib import cpu_count  # unlike the standard library's, it knows a container's quota

    count = asked or min(cpu_count(), most or cpu_count())
    return {f"worker {index}": new_worker(settings) for index in range(count)}


class WorkerGroup:
    """Workers with one target, each doing one job at a time."""

    def __init__(self, workers: Mapping[str, Child]) -> None:
        """Starts them all, and keeps the largest set whose times may be compared."""
        self._workers = dict(workers)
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
        return list(self._workers)

    def _start(self) -> Target:
        threads = ThreadPoolExecutor(len(self._workers))
        starts = {name: threads.submit(worker.start) for name, worker in self._workers.items()}
        threads.shutdown(wait=False)  # Ctrl-C must not have to wait for them
        errors = {name: error for name, start in starts.items() if (error := start.exception())}
        targets = {name: start.result() for name, start in starts.items() if name not in errors}
        if bugs := [error for error in errors.values() if not isinstance(error, UserError)]:
            raise bugs[0]
        if not targets:
            raise next(iter(errors.values()))
        chosen: Target = Counter(targets.values()).most_common(1)[0][0]
        for name in starts:
            if targets.get(name) == chosen:
                self._idle[name] = None
            else:
                self._dismiss(name, str(errors.get(name) or f"it is {targets[name]}, not {chosen}"))
        return chosen

    def call(self, job: Callable[[], T], topic: Hashable) -> T:
        """Waits for a free worker, best one whose last job had this topic and left it cached."""
        while True:
            name, worker = self._take(topic)
            try:
                return worker.call(job)
            except WorkerLost as error:
                self._dismiss(name, str(error))
            finally:
                with self._changed:
                    if name in self._workers:
                        self._idle[name] = topic
                        self._changed.notify()

    def _take(self, topic: Hashable) -> tuple[str, Child]:
        with self._changed:
            self._changed.wait_for(lambda: self._idle or not self._workers)
            if not self._workers:
                raise MachineError(f"No worker is left. {self._last_error}")
            # A new topic goes to the one idle for longest, whose own is least likely to return.
            name = max(self._idle, key=lambda name: self._idle[name] == topic)
            del self._idle[name]
            return name, self._workers[name]

    def _dismiss(self, name: str, reason: str) -> None:
        with self._changed:
            worker = self._workers.pop(name, None)
            self._last_error = reason
            self._changed.notify_all()
        if worker:
            worker.close()
            if self._workers:
                warnings.warn(f"Going on without {name}: {reason}", stacklevel=1)

    def close(self) -> None:
        with self._changed:
            workers, self._workers = self._workers, {}
            self._changed.notify_all()
        for worker in workers.values():
            worker.close()
