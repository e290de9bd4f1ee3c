"""Where workers run: on this machine, or on a cluster that offers the same."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from autotune.runner.job import Settings, Target
from autotune.runner.worker import new_worker
from autotune.runtime.toolchain import card_present
from autotune.space.options import T

BUILDERS_PER_CARD = 8  # compiling a kernel takes seconds, and timing it a fraction of one


class Worker(Protocol):
    """A worker on this machine or on a node of a cluster."""

    def start(self) -> Target: ...

    def call(self, job: Callable[[], T]) -> T: ...

    def close(self) -> None: ...


class Host(Protocol):
    """Makes workers, and gives each a name for messages."""

    def has_cards(self) -> bool: ...

    def emulators(self, settings: Settings) -> Mapping[str, Worker]: ...

    def cards(self, settings: Settings) -> Mapping[str, Worker]: ...

    def builders(self, settings: Settings, cards: Sequence[str]) -> Mapping[str, Worker]:
        """Workers that check and compile for the named cards, with those cards' own CANN."""

    def close(self) -> None: ...


class ThisMachine:
    def __init__(
        self, devices: Sequence[int] | None, workers: int | None, room: int | None
    ) -> None:
        self._devices, self._workers, self._room = devices, workers, room

    def has_cards(self) -> bool:
        return card_present()

    def emulators(self, settings: Settings) -> Mapping[str, Worker]:
        """Each device that was asked for is emulated by one worker."""
        asked, cores = self._workers or len(self._devices or ()), _cpu_count()
        return _on_cpus(settings, asked or min(cores, self._room or cores))

    def cards(self, settings: Settings) -> Mapping[str, Worker]:
        return {f"device {index}": new_worker(settings, index) for index in self._devices or [0]}

    def builders(self, settings: Settings, cards: Sequence[str]) -> Mapping[str, Worker]:
        return _on_cpus(
            settings, self._workers or min(_cpu_count(), BUILDERS_PER_CARD * len(cards))
        )

    def close(self) -> None:
        """Nothing outlives the workers."""


def _on_cpus(settings: Settings, count: int) -> Mapping[str, Worker]:
    return {f"worker {index}": new_worker(settings) for index in range(count)}


def _cpu_count() -> int:
    from joblib import cpu_count  # unlike the standard library's, it knows a container's quota

    return int(cpu_count())
