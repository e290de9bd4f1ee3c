"""The npu and torch backends, and what they run: a binary, the library, or a Python function."""

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

import torch

from autotune.child import deadline
from autotune.errors import Failure, MachineError
from autotune.home import digest
from autotune.runner.case import LoadedKernel, borrowed_case
from autotune.runner.device.card import (
    NPU_TIMEOUT_S,
    Card,
    DeviceKernel,
    any_device_type,
    inside_guards,
)
from autotune.runner.device.function import JIT_SECONDS, FunctionKernel, is_interpreted
from autotune.runner.device.timing import Call, cache_filler, clock_for, time_call, time_interleaved
from autotune.runner.inputs import Draw
from autotune.runner.job import HOST_TIME, Code, Outcome, Settings, Target, UserKernel
from autotune.runner.validation import bounds_of
from autotune.runtime.bisheng import require_cann
from autotune.runtime.library import cast_to_nz, has_library_call, library_call
from autotune.runtime.tensors import named_views
from autotune.runtime.toolchain import user_toolchain
from autotune.space import Problem
from autotune.space.problem import ACTIVATIONS, OUTPUTS

if TYPE_CHECKING:
    from autotune.runtime.launch import Launcher

CAST_SECONDS = 600


class BinaryKernel(DeviceKernel):
    def __init__(self, card: Card, problem: Problem, binary: bytes) -> None:
        super().__init__(card, problem)
        self.binary_hash = digest(binary)[:16]
        self._operands = len(problem.tensors())
        self._launcher = _load(binary, self._operands)

    def workspace_bytes(self, m: int) -> int | None:
        return self._launcher.workspace_bytes(m)

    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        operands = data[: self._operands]
        workspace = data[-1] if len(data) > self._operands else None

        def call() -> None:
            if not self._launcher(m, *operands, workspace=workspace):
                raise Failure("wrong", f"the launcher refused m = {m}")

        return call


@functools.cache  # it stays loaded, and loading it again would register its kernel's name twice
def _load(binary: bytes, operands: int) -> "Launcher":
    from autotune.runtime.launch import Launcher

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"{digest(binary)[:16]}.so")
        path.write_bytes(binary)
        try:
            return Launcher(path, operands)
        except OSError as error:
            raise MachineError(
                f"A compiled kernel cannot be loaded ({error}). Run `source set_env.sh` from CANN, "
                "and check that programs may run from TMPDIR."
            ) from None


class LibraryKernel(DeviceKernel):
    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        return library_call(self.problem, named_views(self.problem, m, data))

    def launch(self, m: int, data: Sequence[torch.Tensor]) -> None:
        operands = named_views(self.problem, m, data)
        result = library_call(self.problem, operands)()
        for name, x in zip(OUTPUTS, result if self.problem.token_quant else [result], strict=False):
            operands[name].copy_(x)


class DeviceBackend:
    def __init__(self, settings: Settings, index: int) -> None:
        generated = settings.backend == "npu"
        backend = "interpreter" if not generated and is_interpreted() else settings.backend
        try:
            toolchain = require_cann().version if generated else user_toolchain()
            kind = {"npu": "npu", "interpreter": "cpu"}.get(backend) or any_device_type()
            self._card = Card(kind, index)
            chip = _chip_name(self._card, settings)
            self._filler = cache_filler(self._card.device)
        except RuntimeError as error:
            raise MachineError(f"Device {index} does not work: {error}") from None
        self.target = Target(backend, chip, toolchain, settings.l2, self._card.device.type)

    def timeout_s(self, problem: Problem) -> float:
        if not self.target.is_timed:  # the interpreter takes milliseconds for each tile's K step
            return JIT_SECONDS + problem.flops / 1e6
        # Past the card's own time-out, which ends a hang more cleanly than a kill does.
        flops_per_s = 1e8 if self.target.device == "cpu" else 1e11
        return 3 * NPU_TIMEOUT_S + problem.flops / flops_per_s + problem.operand_bytes / 1e8

    def load(
        self, problem: Problem, code: Code, binary: bytes | None
    ) -> contextlib.nullcontext[LoadedKernel]:
        """`binary` is the text as compiled ahead of the card, on the npu backend."""
        if isinstance(code, UserKernel):
            kernel = FunctionKernel(self._card, problem, code)
            if self.target.is_timed and is_interpreted():
                raise MachineError(
                    f"{code.file} sets TRITON_INTERPRET, and an interpreter's times mean nothing. "
                    "Set it in the shell instead: the search then checks, and does not time."
                )
            return contextlib.nullcontext(kernel)
        if binary is None:
            raise MachineError("Ascend C runs only on the npu backend or the emulator.")
        return contextlib.nullcontext(BinaryKernel(self._card, problem, binary))

    def library(self, problem: Problem) -> LoadedKernel | None:
        found = has_library_call(problem, self.target.device)
        if found and problem.tensor("b").is_packed:
            with self._card.blaming_the_variant(), deadline(CAST_SECONDS, "casting to NZ"):
                _start_cann_compiler(self._card.device)
        return LibraryKernel(self._card, problem) if found else None

    def time(
        self, problem: Problem, kernels: Sequence[LoadedKernel], give_up_above_us: float | None
    ) -> list[Outcome]:
        """Times the kernels interleaved, on a trial's operands and workspaces of its own."""
        # The library, which has no bounds, runs on the inputs of those that it is compared with.
        with borrowed_case(
            problem, Draw().within(max(map(bounds_of, kernels), key=len))[0]
        ) as case:
            data = inside_guards(self._card.upload([*case.operands.values()]))
        live = zip(problem.tensors(problem.live_rows), data, strict=True)
        fresh = [at[: tensor.nbytes] for tensor, at in live if tensor.name in ACTIVATIONS]
        clock = clock_for(self._filler, self.target.l2, fresh)
        with self._card.blaming_the_variant():
            calls = [cast(DeviceKernel, kernel).bind(problem.m, data) for kernel in kernels]
            if give_up_above_us is None:  # a time that counts: a finalist's, or a first trial's
                timings = time_interleaved(clock, calls)
            else:
                timings = [time_call(clock, call, give_up_above_us) for call in calls]
        pairs = zip(kernels, timings, strict=True)
        caveat = HOST_TIME if clock.counts_host else ""
        return [replace(x, binary_hash=kernel.binary_hash, reason=caveat) for kernel, x in pairs]


@functools.cache
def _start_cann_compiler(device: torch.device) -> None:
    """The first cast to NZ starts it, which takes longer than any kernel may."""
    try:
        cast_to_nz(torch.zeros(32, 32, dtype=torch.int8).to(device)).cpu()
    except RuntimeError as error:
        raise RuntimeError(
            "npu_format_cast fails. It starts CANN's Python compiler, whose packages come with "
            f'`pip install "ascend-autotune[npu]"`. {error}'
        ) from None


def _chip_name(card: Card, settings: Settings) -> str:
    """`chip` chooses among Ascend cards. Any other device's times go under its own name."""
    if settings.backend != "npu" and not (card.device.type == "npu" and settings.chip):
        return card.name
    from autotune.runtime.launch import card_chip

    return card_chip(card.device.index, settings.chip)
