"""The npu backend, for generated kernels, and the torch backend, for the user's own."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from autotune.errors import MachineError, UserError
from autotune.runner.device.card import NPU_TIMEOUT_S, Card, any_device_type
from autotune.runner.device.kernels import (
    BinaryKernel,
    DeviceKernel,
    FunctionKernel,
    LibraryKernel,
    inside_guards,
)
from autotune.runner.device.timing import cache_filler, clock_for, time_call, time_interleaved
from autotune.runner.job import Code, Outcome, Settings, Target, UserKernel
from autotune.runner.operand import Operand
from autotune.runner.validation import LoadedKernel
from autotune.runtime.bisheng import require_cann
from autotune.runtime.library import has_library_call
from autotune.runtime.toolchain import user_toolchain
from autotune.space import Problem


class DeviceBackend:
    def __init__(self, settings: Settings, index: int) -> None:
        generated = settings.backend == "npu"
        try:
            toolchain = require_cann().version if generated else user_toolchain()
            self._card = Card("npu" if generated else any_device_type(), index)
            chip = _chip_name(self._card, settings)
            self._filler = cache_filler(self._card.device)
        except RuntimeError as error:
            raise MachineError(f"Device {index} does not work: {error}") from None
        self.target = Target(settings.backend, chip, toolchain, settings.l2, self._card.device.type)

    def timeout_s(self, problem: Problem) -> float:
        # Past the card's own time-out, which ends a hang more cleanly than a kill does.
        flops_per_s = 1e8 if self.target.device == "cpu" else 1e11
        return 3 * NPU_TIMEOUT_S + problem.flops / flops_per_s + problem.operand_bytes / 1e8

    def load(
        self, problem: Problem, code: Code, binary: bytes | None
    ) -> contextlib.nullcontext[LoadedKernel]:
        """`binary` is the text as compiled ahead of the card, on the npu backend."""
        if isinstance(code, UserKernel):
            return contextlib.nullcontext(FunctionKernel(self._card, problem, code))
        if binary is None:
            raise MachineError("Ascend C runs only on the npu backend or the emulator.")
        return contextlib.nullcontext(BinaryKernel(self._card, problem, binary))

    def library(self, problem: Problem) -> LoadedKernel | None:
        found = has_library_call(problem, self.target.device)
        return LibraryKernel(self._card, problem) if found else None

    def time(
        self,
        problem: Problem,
        kernels: Sequence[LoadedKernel],
        operands: Sequence[Operand],
        give_up_above_us: float | None,
    ) -> list[Outcome]:
        """Times the kernels interleaved, on `problem.tensors()` and workspaces of its own."""
        data = inside_guards(self._card.upload(operands))
        clock = clock_for(self._filler, cold=self.target.l2 == "cold")
        with self._card.blaming_the_variant():
            calls = [cast(DeviceKernel, kernel).bind(problem.m, data) for kernel in kernels]
            if give_up_above_us is None:  # a time that counts: a finalist's, or a first trial's
                timings = time_interleaved(clock, calls)
            else:
                timings = [time_call(clock, call, give_up_above_us) for call in calls]
        pairs = zip(kernels, timings, strict=True)
        return [replace(timing, binary_hash=kernel.binary_hash) for kernel, timing in pairs]


def _chip_name(card: Card, settings: Settings) -> str:
    """`chip` chooses among Ascend cards. Any other device's times go under its own name."""
    if card.device.type == "npu" and settings.chip not in (None, card.name):
        raise UserError(
            f"chip: {settings.chip} was asked for, but the card is an {card.name}. "
            "Leave `chip` out to use that card."
        )
    if settings.backend == "npu":
        from autotune.runtime.launch import card_chip

        return card_chip(card.device.index).name
    return card.name
