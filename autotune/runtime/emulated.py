"""Launches Ascend C in the emulator, on a problem's operands or on their sizes alone."""

from array import array
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from autotune.child import deadline
from autotune.emulator.kernel import Buffer, compile_kernel
from autotune.errors import Failure, UserError
from autotune.model.replay import Trace
from autotune.space import Chip, Problem, Tensor

_COMPILE_LIMIT_S = 300  # template libraries are slow to compile


@dataclass(frozen=True)
class Source:
    """Ascend C, with what its compiler needs. `name` is what messages call it."""

    text: str
    name: str = "kernel.cpp"
    include_dirs: Sequence[Path] = ()
    defines: Mapping[str, object] = field(default_factory=dict)
    flags_need_replies: bool = True  # the vendor's code repeats a set and its wait with no reply


class Placed(Protocol):
    """An operand in host memory."""

    @property
    def tensor(self) -> Tensor: ...

    @property
    def address(self) -> int: ...


class EmulatedKernel(AbstractContextManager["EmulatedKernel"]):
    """Its faults are raised as Failures. Leaving its `with` block unloads it."""

    binary_hash = None

    def __init__(self, source: Source | str, chip: Chip) -> None:
        source, self._chip = Source(source) if isinstance(source, str) else source, chip
        with deadline(_COMPILE_LIMIT_S, "compiling"):
            self._compiled = compile_kernel(*vars(source).values())

    def __exit__(self, *_: object) -> None:
        self._compiled.__exit__()

    def workspace_bytes(self, m: int) -> int | None:
        return self._compiled.workspace_bytes(m)

    def run(self, m: int, operands: Sequence[Placed]) -> None:
        buffers = [_buffer(each.tensor.name, each.tensor.nbytes, each.address) for each in operands]
        self._compiled.run(self._chip, m, buffers)

    def check(self, problem: Problem, group_ends: Sequence[int] = ()) -> None:
        """Synchronisation, bounds and ranges, with no operands and no arithmetic."""
        ends = array("q", group_ends or problem.even_group_ends())
        self._compiled.check(self._chip, problem.m, self._outlines(problem, ends))

    def trace(self, problem: Problem) -> Trace:
        ends = array("q", problem.even_group_ends())
        return self._compiled.trace(self._chip, problem.m, self._outlines(problem, ends))

    def _outlines(self, problem: Problem, ends: "array[int]") -> list[Buffer]:
        """Buffers with sizes only, but for the groups, which steer the kernel."""
        data = {"group_ends": ends.buffer_info()[0]}
        buffers = [_buffer(t.name, t.nbytes, data.get(t.name)) for t in problem.tensors()]
        if (nbytes := self.workspace_bytes(problem.m)) is not None:
            buffers.append(_buffer("workspace", nbytes))
        return buffers


def trace_source(problem: Problem, source: str, chip: Chip) -> Trace:
    """The instructions of a kernel that is known to be right, in this process."""
    try:
        with EmulatedKernel(source, chip) as kernel:
            return kernel.trace(problem)
    except Failure as failure:
        if failure.status != "timing_error":
            raise
        raise UserError(f"no estimate of {problem}: {failure}") from None


def _buffer(name: str, nbytes: int, address: int | None = None) -> Buffer:
    if name == "workspace":
        return Buffer(name, nbytes, "workspace", address)
    return Buffer(name, nbytes, "output" if name == "c" else "input", address)
