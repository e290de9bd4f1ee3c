"""The npu and torch backends, and what they run: a binary, the library, or a Python function."""

import contextlib
import functools
import inspect
import sys
import tempfile
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

import torch

from autotune.child import deadline
from autotune.errors import Failure, MachineError
from autotune.home import digest
from autotune.runner.device.card import NPU_TIMEOUT_S, Card, any_device_type
from autotune.runner.device.timing import Call, cache_filler, clock_for, time_call, time_interleaved
from autotune.runner.job import Code, Outcome, Settings, Target, UserKernel
from autotune.runner.operand import GUARD_BYTES, Operand
from autotune.runner.validation import Case, LoadedKernel
from autotune.runtime.bisheng import require_cann
from autotune.runtime.library import has_library_call, library_call
from autotune.runtime.tensors import named_views
from autotune.runtime.toolchain import user_toolchain
from autotune.space import Problem
from autotune.space.options import did_you_mean

if TYPE_CHECKING:
    from autotune.runtime.launch import Launcher


JIT_SECONDS = 300
LOCKED_SECONDS = 30  # for which a compiler may keep the interpreter's lock


def inside_guards(memories: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [memory[GUARD_BYTES:-GUARD_BYTES] for memory in memories]


class DeviceKernel(ABC):
    binary_hash: str | None = None

    def __init__(self, card: Card, problem: Problem) -> None:
        self.card, self.problem = card, problem

    def workspace_bytes(self, m: int) -> int | None:
        return None

    @abstractmethod
    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        """One launch on these operands, given as bytes, with all else done beforehand."""

    def launch(self, m: int, data: Sequence[torch.Tensor]) -> None:
        """Leaves the result in C."""
        self.bind(m, data)()

    def run(self, m: int, operands: Sequence[Operand]) -> None:
        memories = self.card.upload(operands)
        with self.card.blaming_the_variant():
            self.launch(m, inside_guards(memories))
            self.card.download(memories, operands)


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
        operands["c"].copy_(library_call(self.problem, operands)())


class FunctionKernel(DeviceKernel):
    def __init__(self, card: Card, problem: Problem, variant: UserKernel) -> None:
        super().__init__(card, problem)
        with deadline(JIT_SECONDS, f"importing {variant.file}"):
            self._function = _find_function(variant)
        self._config = variant.config
        fused = dict.fromkeys(tensor.name for tensor in problem.tensors() if tensor.is_vector)
        try:
            inspect.signature(self._function).bind("a", "b", "c", **fused, **self._config)
        except (TypeError, ValueError) as error:  # a native function may show no signature
            call = ", ".join(["a, b, c", *(f"{name}=..." for name in [*fused, *self._config])])
            raise MachineError(
                f"{variant.file}: cannot call {variant.function}({call}): {error}."
            ) from None

    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        fused = named_views(self.problem, m, data)
        matrices = [fused.pop(name) for name in "abc"]
        return functools.partial(self._function, *matrices, **fused, **self._config)

    def launch(self, m: int, data: Sequence[torch.Tensor]) -> None:
        with _time_to_compile(self.card.device):
            returned = self.bind(m, data)()
        # A new tensor could sit on freed memory that still holds another variant's right answer.
        if isinstance(returned, torch.Tensor) and returned.data_ptr() != data[2].data_ptr():
            raise Failure("wrong", "the function returned a new tensor; it has to write into c")
        self.binary_hash = self.binary_hash or _hash_of(returned)


@contextlib.contextmanager
def _time_to_compile(device: torch.device) -> Iterator[None]:
    """Holds back the worker's deadline while the device is idle.

    A call may take long because it compiles, or because it waits for a kernel that hangs. Only
    the device can tell which, and on the CPU nothing can.
    """
    if device.type == "cpu":
        yield
        return
    stream, returned = torch.get_device_module(device).current_stream(device), threading.Event()

    def watch() -> None:
        until = time.monotonic() + JIT_SECONDS
        with contextlib.suppress(RuntimeError):  # a fault, which the caller meets as well
            while not returned.wait(0.5) and time.monotonic() < until:
                if stream.query():
                    with deadline(LOCKED_SECONDS, "compiling"):  # leaving restarts the outer one
                        returned.wait(0.5)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        returned.set()
        watcher.join()


def _hash_of(compiled: object) -> str | None:
    if hasattr(compiled, "get_kernel_source"):  # TileLang's kernel
        code = compiled.get_kernel_source()
    else:  # Triton's, or the code itself
        code = getattr(compiled, "kernel", compiled)
    code = code.encode() if isinstance(code, str) else code
    return digest(code)[:16] if isinstance(code, bytes) else None


def _find_function(variant: UserKernel) -> Callable[..., object]:
    names = vars(_import(variant.file))
    functions = {name: value for name, value in names.items() if callable(value)}
    if variant.function not in functions:
        hint = did_you_mean(variant.function, functions) if functions else "it defines none"
        raise MachineError(f"{variant.file} has no function {variant.function!r}; {hint}")
    found: Callable[..., object] = functions[variant.function]
    return found


@functools.cache
def _import(file: Path) -> ModuleType:
    """As if run as a script, but under a name of its own, which can hide no installed module."""
    module = ModuleType(f"user_kernel_{digest(bytes(file))[:16]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    sys.path.append(str(file.parent))
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        reason = "".join(traceback.format_exception_only(error)).strip()
        raise MachineError(f"{file} cannot be imported: {reason}") from None
    return module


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
        self, case: Case, kernels: Sequence[LoadedKernel], give_up_above_us: float | None
    ) -> list[Outcome]:
        """Times the kernels interleaved, on the case's operands and workspaces of its own."""
        data = inside_guards(self._card.upload([*case.operands.values()]))
        clock = clock_for(self._filler, cold=self.target.l2 == "cold")
        with self._card.blaming_the_variant():
            calls = [cast(DeviceKernel, kernel).bind(case.problem.m, data) for kernel in kernels]
            if give_up_above_us is None:  # a time that counts: a finalist's, or a first trial's
                timings = time_interleaved(clock, calls)
            else:
                timings = [time_call(clock, call, give_up_above_us) for call in calls]
        pairs = zip(kernels, timings, strict=True)
        return [replace(timing, binary_hash=kernel.binary_hash) for kernel, timing in pairs]


def _chip_name(card: Card, settings: Settings) -> str:
    """`chip` chooses among Ascend cards. Any other device's times go under its own name."""
    if settings.backend != "npu" and not (card.device.type == "npu" and settings.chip):
        return card.name
    from autotune.runtime.launch import card_chip

    return card_chip(card.device.index, settings.chip)
