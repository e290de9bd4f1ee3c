"""What the workers are asked, what they answer, and how much memory they need for it."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from autotune.errors import Failure, Status, UserError
from autotune.runtime.headers import Headers, size_macros
from autotune.space import Problem

if TYPE_CHECKING:
    from autotune.emulator.kernel import Source
    from autotune.model.constants import Constants

# Python, NumPy, the emulator's on-chip memories, and the blocks that the reference works on.
_WORKER_BASE_BYTES = 200 * 2**20
# A worker keeps this much of inputs and answers for later trials, or one case if that is larger.
CACHED_BYTES = 768 * 2**20
DISTINCT_ROWS, DISTINCT_COLUMNS = 512, 1024  # in the inputs of a large problem


@dataclass(frozen=True)
class Settings:
    """What the user asked for; each worker answers with the Target that it found."""

    backend: str  # "emulator", "npu", or "torch" for the user's own kernels
    chip: str | None = None  # None: the card's, or the default chip on the emulator
    l2: str = "cold"
    timeout_s: float | None = None  # for one run of a kernel; None: the backend's own limit
    constants: "Constants | None" = None  # the coordinator's, since homes differ between nodes
    known_good: str | None = None  # a generated kernel, which each new worker on a card proves


@dataclass(frozen=True)
class Target:
    """Where a time comes from. Times may be compared only if their targets are equal."""

    backend: str  # the one asked for, or "interpreter" where Triton's has taken torch's place
    chip: str  # for the user's own kernels, the name of any torch device
    toolchain: str  # "emulator", the CANN version, or what compiles the user's kernels
    l2: str = "cold"
    device: str = "cpu"  # torch's device type, without an index
    constants: str = ""  # the id of the timing model's constants, on the emulator

    @property
    def origin(self) -> str:
        return {"emulator": "estimated", "interpreter": "untimed"}.get(self.backend, "measured")

    @property
    def is_timed(self) -> bool:
        return self.origin != "untimed"

    def __str__(self) -> str:
        return f"{self.chip} with {self.toolchain}"


@dataclass(frozen=True)
class UserKernel:
    """`function` in the Python file `file`, called with `config` as keywords."""

    file: Path
    function: str
    config: Mapping[str, Any]


@dataclass(frozen=True)
class UserSource:
    """A user's Ascend C with all that it needs, since a worker may be on another machine."""

    text: str
    name: str  # what messages call it
    headers: Headers
    problem: Problem
    knobs: dict[str, Any]
    has_fixed_m: bool

    @property
    def defines(self) -> dict[str, Any]:
        return size_macros(self.problem) | self.knobs


# Text is generated Ascend C. A Failure stands for a variant whose text could not be made.
Code: TypeAlias = "str | Source | UserSource | UserKernel | Failure"


@dataclass(frozen=True)
class Outcome:
    status: Status = "ok"
    reason: str = ""  # for a kernel that has passed, a doubt about its time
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


HOST_TIME = (
    "The time includes the host's, which never got ahead of the device. A kernel that waits for "
    "the device, as .item() does, or a very slow host has that effect."
)
NO_LIBRARY = Outcome("compile_error", "the library has no kernel for this problem")


def is_spread(problem: Problem) -> bool:
    """Whether its inputs repeat a smaller problem's rows and columns, as spread.py makes them."""
    shrinks = problem.m > 2 * DISTINCT_ROWS or problem.columns > 2 * DISTINCT_COLUMNS
    is_large = problem.flops >= 2**34 or problem.operand_bytes >= 2**27
    return shrinks and is_large


def case_bytes(problem: Problem) -> int:
    """The operands, the least and greatest right answers, and what C held before."""
    if is_spread(problem):
        return problem.operand_bytes
    answers = 1 if problem.out_dtype == "int32" else 2
    copies = answers + bool(problem.accumulate)
    cells = problem.batch * problem.m * problem.columns
    return problem.operand_bytes + int(copies * cells * problem.c_dtype.bytes)


def worker_bytes(problem: Problem) -> int:
    """The host memory that each worker needs to validate a kernel."""
    return _WORKER_BASE_BYTES + case_bytes(problem)


def host_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def room_for_workers(problems: Iterable[Problem]) -> int:
    """How many workers this machine's memory holds. Raises if it cannot hold one."""
    host, largest = host_bytes(), max(problems, key=worker_bytes)
    if (needed := worker_bytes(largest)) > host:
        raise UserError(
            f"{largest} needs {needed / 2**30:.1f} GiB of host memory to validate, and this "
            f"machine has {host / 2**30:.1f} GiB."
        )
    return max(host // max(needed, _WORKER_BASE_BYTES + CACHED_BYTES), 1)
