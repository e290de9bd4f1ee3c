"""The emulator as a Backend."""

from collections.abc import Sequence
from typing import Any

from autotune import emulator
from autotune.child import deadline
from autotune.errors import MachineError
from autotune.model.constants import active_constants
from autotune.runner.job import Code, Outcome, Settings, Target, UserKernel
from autotune.runner.operand import Operand
from autotune.runtime.emulated import EmulatedKernel
from autotune.space import DEFAULT_CHIP, Problem, find_chip
from autotune.space.tensor import round_up

_SLOWEST_MACS = 2e8  # a second; the smallest tiles are emulated at several times that


class EmulatorBackend:
    def __init__(self, settings: Settings) -> None:
        self._chip = find_chip(settings.chip or DEFAULT_CHIP)
        self._constants = settings.constants or active_constants()
        self.target = Target(
            "emulator", self._chip.name, "emulator", settings.l2, constants=self._constants.id
        )
        with deadline(1800, "building the emulator"):
            emulator.build_library()

    def timeout_s(self, problem: Problem) -> float:
        rows = problem.batch * round_up(problem.m, 16) + 16 * problem.groups
        return 15 + rows * round_up(problem.n, 16) * round_up(problem.k, 32) / _SLOWEST_MACS

    def load(self, problem: Problem, code: Code, binary: bytes | None = None) -> EmulatedKernel:
        if isinstance(code, UserKernel):
            raise MachineError("The emulator runs Ascend C, and no Python kernel.")
        return EmulatedKernel(code, self._chip)

    def library(self, problem: Problem) -> None:
        return None

    def time(
        self,
        problem: Problem,
        kernels: Sequence[Any],
        operands: Sequence[Operand],
        give_up_above_us: float | None,
    ) -> list[Outcome]:
        traces = (kernel.trace(problem) for kernel in kernels)
        estimates = (each.estimate(self._chip, self.target.l2, self._constants) for each in traces)
        return [Outcome(time_us=each.time_us, busy_us=each.busy_us) for each in estimates]
