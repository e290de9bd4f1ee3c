"""What the workers are asked, and what they answer. Needs only the standard library."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from autotune.errors import Failure, Status

if TYPE_CHECKING:
    from autotune.model.constants import Constants
    from autotune.runtime.emulated import Source


@dataclass(frozen=True)
class Settings:
    """What the user asked for; each worker answers with the Target that it found."""

    backend: str  # "emulator", "npu", or "torch" for the user's own kernels
    chip: str | None = None  # None: the card's, or the default chip on the emulator
    l2: str = "cold"
    timeout_s: float | None = None  # for one run of a kernel; None: the backend's own limit
    constants: "Constants | None" = None  # the coordinator's, since homes differ between nodes


@dataclass(frozen=True)
class Target:
    """Where a time comes from. Times may be compared only if their targets are equal."""

    backend: str
    chip: str  # for the user's own kernels, the name of any torch device
    toolchain: str  # "emulator", the CANN version, or what compiles the user's kernels
    l2: str = "cold"
    device: str = "cpu"  # torch's device type, without an index
    constants: str = ""  # the id of the timing model's constants, on the emulator

    @property
    def origin(self) -> str:
        return "estimated" if self.backend == "emulator" else "measured"

    def __str__(self) -> str:
        return f"{self.chip} with {self.toolchain}"


@dataclass(frozen=True)
class UserKernel:
    """`function` in the Python file `file`, called with `config` as keywords."""

    file: Path
    function: str
    config: Mapping[str, Any]


Code: TypeAlias = "str | Source | UserKernel"  # text is Ascend C


@dataclass(frozen=True)
class Outcome:
    status: Status = "ok"
    reason: str = ""
    time_us: float | None = None  # only a kernel that has passed has a time
    spread: float | None = None  # of measured samples, as a share of their median
    busy_us: Mapping[str, float] = field(default_factory=dict)  # per pipe, in an estimate
    binary_hash: str | None = None

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @staticmethod
    def of(failure: Failure) -> "Outcome":
        return Outcome(failure.status, failure.reason)


NO_LIBRARY = Outcome("compile_error", "the library has no kernel for this problem")
