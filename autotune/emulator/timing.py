"""The timing model's Python side: replays a recorded trace and reports an estimate."""

import ctypes
import weakref
from dataclasses import dataclass, field

from autotune.emulator.constants import Constants, active_constants
from autotune.space.chip import Chip


@dataclass(frozen=True)
class Estimate:
    """A modelled time, never a measured one."""

    time_us: float
    busy_us: dict[str, float] = field(default_factory=dict)  # per pipe, mean over the cores
    notes: tuple[str, ...] = ()  # where no published measurement backs this estimate


class Trace:
    """The instructions of one launcher call. Takes ownership of a `timing::Trace*`."""

    def __init__(self, library: ctypes.CDLL, pointer: int) -> None:
        self._library = library
        self._pointer = ctypes.c_void_p(pointer)
        weakref.finalize(self, library.autotune_free_trace, self._pointer)

    def estimate(
        self,
        chip: Chip,
        cold: bool = True,
        constants: Constants | None = None,
        timeline: bool = False,
    ) -> Estimate:
        raise NotImplementedError(active_constants())
