"""Where workers run: on this machine, or on a cluster that offers the same."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Protocol

from autotune.child import Child
from autotune.runner import device, tasks
from autotune.runner.crew import Member
from autotune.runner.job import Settings

BUILDERS_PER_CARD = 8  # compiling a kernel takes seconds, and timing it a fraction of one
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Site(Protocol):
    """Makes workers, and gives each a name for messages."""

    def has_cards(self) -> bool: ...

    def emulators(self, settings: Settings) -> Mapping[str, Member]: ...

    def cards(self, settings: Settings) -> Mapping[str, Member]: ...

    def builders(self, settings: Settings, cards: Sequence[str]) -> Mapping[str, Member]:
        """Workers that check and compile for the named cards, with those cards' own CANN."""

    def close(self) -> None: ...


def new_worker(settings: Settings, index: int = 0) -> Child:
    # Each core has an emulator of its own, so NumPy must not spread over the others.
    env = _ONE_THREAD if settings.backend == "emulator" else {}
    return Child(partial(tasks.start, settings, index), env)


class ThisMachine:
    def __init__(
        self, devices: Sequence[int] | None, workers: int | None, room: int | None
    ) -> None:
        self._devices, self._workers, self._room = devices, workers, room

    def has_cards(self) -> bool:
        return device.card_present()

    def emulators(self, settings: Settings) -> Mapping[str, Member]:
        """Each device that was asked for is emulated by one worker."""
        asked, cores = self._workers or len(self._devices or ()), _cpu_count()
        return _on_cpus(settings, asked or min(cores, self._room or cores))

    def cards(self, settings: Settings) -> Mapping[str, Member]:
        return {f"device {index}": new_worker(settings, index) for index in self._devices or [0]}

    def builders(self, settings: Settings, cards: Sequence[str]) -> Mapping[str, Member]:
        return _on_cpus(
            settings, self._workers or min(_cpu_count(), BUILDERS_PER_CARD * len(cards))
        )

    def close(self) -> None:
        """Nothing outlives the workers."""


def _on_cpus(settings: Settings, count: int) -> Mapping[str, Member]:
    return {f"worker {index}": new_worker(settings) for index in range(count)}


def _cpu_count() -> int:
    from joblib import cpu_count  # unlike the standard library's, it knows a container's quota

    return int(cpu_count())
