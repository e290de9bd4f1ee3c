"""The emulator as a Backend."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import numpy as np

from autotune import emulator
from autotune.child import deadline
from autotune.emulator.constants import Constants, active_constants
from autotune.emulator.timing import Trace
from autotune.errors import Failure, MachineError, Status
from autotune.runner.backend import Kernel
from autotune.runner.inputs import group_ends
from autotune.runner.job import Outcome, Settings, Target, Variant
from autotune.runner.operand import Array, Operand
from autotune.space import DEFAULT_CHIP, Chip, Problem, find_chip
from autotune.space.tensor import round_up

_COMPILE_LIMIT_S = 60
_SLOWEST_MACS = 2e8  # a second; the smallest tiles are emulated at several times that


class EmulatedKernel:
    binary_hash = None

    def __init__(self, compiled: emulator.Kernel, chip: Chip) -> None:
        self._compiled, self._chip = compiled, chip

    def workspace_bytes(self, m: int) -> int | None:
        return self._compiled.workspace_bytes(m)

    def run(self, m: int, operands: Sequence[Operand]) -> None:
        buffers = [_buffer(each.tensor.name, each.tensor.nbytes, each.data) for each in operands]
        with _blaming_the_kernel():
            self._compiled.run(self._chip, m, buffers)

    def check(self, problem: Problem, uneven_groups: bool = False) -> None:
        """Synchronisation, bounds and ranges, with no operands and no arithmetic."""
        with _blaming_the_kernel():
            self._compiled.check(self._chip, problem.m, self._outlines(problem, uneven_groups))

    def trace(self, problem: Problem) -> Trace:
        with _blaming_the_kernel("timing_error"):  # a right kernel may be too long to trace
            outlines = self._outlines(problem, uneven_groups=False)
            return self._compiled.trace(self._chip, problem.m, outlines)

    def estimate(
        self, problem: Problem, l2: str, constants: Constants | None = None
    ) -> emulator.Estimate:
        return self.trace(problem).estimate(self._chip, l2 == "cold", constants)

    def _outlines(self, problem: Problem, uneven_groups: bool) -> list[emulator.Buffer]:
        """Buffers with sizes only, but for the groups, which steer the kernel."""
        buffers = [_buffer(tensor.name, tensor.nbytes) for tensor in problem.tensors()]
        if problem.groups:
            ends = group_ends(problem, uneven_groups).view(np.uint8)
            buffers[-1] = _buffer("group_ends", ends.nbytes, ends)
        if (nbytes := self.workspace_bytes(problem.m)) is not None:
            buffers.append(_buffer("workspace", nbytes))
        return buffers


class EmulatorBackend:
    def __init__(self, settings: Settings) -> None:
        self._chip = find_chip(settings.chip or DEFAULT_CHIP)
        self._constants = settings.constants or active_constants()
        self.target = Target(
            "emulator", self._chip.name, "emulator", settings.l2, constants=self._constants.id
        )
        try:
            with deadline(1800, "building the emulator"):
                emulator.build_library()
        except ValueError as error:
            raise MachineError(str(error)) from None

    def patience_s(self, problem: Problem) -> float:
        rows = problem.batch * round_up(problem.m, 16) + 16 * problem.groups
        return 15 + rows * round_up(problem.n, 16) * round_up(problem.k, 32) / _SLOWEST_MACS

    @contextmanager
    def load(
        self, problem: Problem, variant: Variant, binary: bytes | None = None
    ) -> Iterator[EmulatedKernel]:
        if not isinstance(variant, str):
            raise MachineError("The emulator runs Ascend C, and no Python kernel.")
        try:
            with deadline(_COMPILE_LIMIT_S, "compiling"):
                compiled = emulator.compile_kernel(variant, flags_need_replies=True)
        except emulator.CompileError as error:
            raise Failure("compile_error", str(error)) from None
        except MachineError as error:
            raise MachineError(str(error)) from None
        with compiled:
            yield EmulatedKernel(compiled, self._chip)

    def library(self, problem: Problem) -> None:
        return None

    def time(
        self,
        problem: Problem,
        kernels: Sequence[Kernel],
        operands: Sequence[Operand],
        give_up_above_us: float | None,
    ) -> list[Outcome]:
        estimates = [
            cast(EmulatedKernel, kernel).estimate(problem, self.target.l2, self._constants)
            for kernel in kernels
        ]
        return [Outcome(time_us=each.time_us, busy_us=each.busy_us) for each in estimates]


def _buffer(name: str, nbytes: int, data: Array | None = None) -> emulator.Buffer:
    if name == "workspace":
        return emulator.Buffer(name, nbytes, "workspace", data)
    return emulator.Buffer(name, nbytes, "output" if name == "c" else "input", data)


@contextmanager
def _blaming_the_kernel(status: Status = "wrong") -> Iterator[None]:
    try:
        yield
    except emulator.KernelError as error:
        raise Failure(status, str(error)) from None
