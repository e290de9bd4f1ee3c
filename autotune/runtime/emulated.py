"""Launches Ascend C in the emulator, on a problem's operands or on their sizes alone."""

from array import array
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from autotune.emulator.kernel import Buffer, Source, compile_kernel
from autotune.errors import Failure, UserError
from autotune.model.replay import Trace
from autotune.space import Chip, Problem
from autotune.space.tensor import Tensor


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
        self._compiled = compile_kernel(Source(source) if isinstance(source, str) else source)
        self._chip = chip

    def __exit__(self, *_: object) -> None:
        self._compiled.__exit__()

    def workspace_bytes(self, m: int) -> int | None:
        return self._compiled.workspace_bytes(m)

    def run(self, m: int, operands: Sequence[Placed]) -> None:
        buffers = [Buffer(each.tensor.name, each.tensor.nbytes, each.address) for each in operands]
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
        buffers = [Buffer(t.name, t.nbytes, data.get(t.name)) for t in problem.tensors()]
        if (nbytes := self.workspace_bytes(problem.m)) is not None:
            buffers.append(Buffer("workspace", nbytes))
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
