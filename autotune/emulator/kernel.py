"""The one way to launch Ascend C in the emulator: loads a text, and calls its launcher."""

import _ctypes
import ctypes
import mmap
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from autotune.emulator.build import load_library
from autotune.emulator.compile import Source, binaries, first_line
from autotune.errors import Failure, Status
from autotune.model.replay import Trace
from autotune.space.chip import Chip

__all__ = ["Buffer", "EmulatedKernel", "Source"]

_INPUT, _ROLES = 0, {"c": 1, "out_scale": 1, "workspace": 2}
_RUN, _CHECK, _TRACE = range(3)


@dataclass(eq=False)
class Buffer:
    """One pointer argument of the launcher. Without an `address` it reads as zeros."""

    name: str  # any but those of _ROLES is an input
    nbytes: int
    address: int | None = None
    data: Any = None  # what lies there, so that it stays alive
    live_bytes: int | None = None  # where the op before has written only its start
    # Of an input, as (first byte, bytes, runs, stride). A run computes only what these give.
    sample: Sequence[tuple[int, int, int, int]] = ()


class _BufferArgument(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_int64),
        ("role", ctypes.c_int32),
        ("sample_count", ctypes.c_int32),
        ("sample", ctypes.POINTER(ctypes.c_int64)),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        ("launchers", ctypes.c_void_p * 2),
        ("m", ctypes.c_int64),
        ("buffers", ctypes.POINTER(_BufferArgument)),
        ("buffer_count", ctypes.c_int32),
        ("cores", ctypes.c_int32),
        ("mode", ctypes.c_int32),
        ("is_strict", ctypes.c_int32),
        ("keeps_going", ctypes.c_int32),
        ("launcher_status", ctypes.c_int32),
        ("trace", ctypes.c_void_p),
        ("error", ctypes.c_char * 4096),
        ("hazards", ctypes.c_char * 16384),
        ("signal", ctypes.c_int32),
        ("crashed_half", ctypes.c_int32),
        ("frame_count", ctypes.c_int32),
        ("frames", ctypes.c_int64 * 32),
    )


class EmulatedKernel(AbstractContextManager["EmulatedKernel"]):
    """Its faults are raised as Failures. Leaving its `with` block unloads it."""

    binary_hash = None

    def __init__(self, source: Source | str, chip: Chip) -> None:
        self.source = source = Source(source) if isinstance(source, str) else source
        self.hazards: dict[str, str] = {}  # the first at each place in the text
        self._chip, (_, self._pointers, self.has_fixed_m) = chip, source.entry
        load_library()  # first, so that a missing compiler is not blamed on the text
        with binaries(source) as built:
            self._modules = _Modules(built, source.name)

    def __exit__(self, *_: object) -> None:
        self._modules.unload()

    def workspace_bytes(self, m: int) -> int | None:
        """None if the launcher takes no workspace."""
        address = self._modules.addresses("gemm_workspace_bytes")[0]
        if not address:
            return None
        size = ctypes.c_int64()
        arguments = ctypes.c_void_p(address), ctypes.c_int64(m), ctypes.byref(size)
        if load_library().autotune_size_workspace(*arguments):
            raise Failure("crash", f"{self.source.name}: gemm_workspace_bytes crashed at m = {m}")
        return size.value

    def run(self, m: int, buffers: Sequence[Buffer]) -> None:
        """Computes the outputs in place, with every check."""
        if missing := [buffer.name for buffer in buffers if buffer.address is None]:
            raise ValueError(f"Running a kernel needs data for {', '.join(missing)}.")
        self._call(_RUN, m, buffers)

    def check(self, m: int, buffers: Sequence[Buffer]) -> None:
        """Synchronisation, bounds and ranges, with no arithmetic."""
        self._call(_CHECK, m, buffers)

    def trace(self, m: int, buffers: Sequence[Buffer]) -> Trace:
        """Records the instructions. Races and unwritten data are not looked for."""
        sizes = {buffer.name: buffer.live_bytes or buffer.nbytes for buffer in buffers}
        return Trace(load_library(), self._call(_TRACE, m, buffers).trace, sizes)

    def _call(self, mode: int, m: int, buffers: Sequence[Buffer]) -> _Call:
        if self._pointers not in (None, len(buffers)):
            names = ", ".join(buffer.name for buffer in buffers)
            raise Failure(
                "compile_error",
                f"{self.source.name}: call takes {self._pointers} tensors, and the problem has "
                f"{names}. If one is a workspace, define WORKSPACE_BYTES as its size.",
            )
        buffers = [_zeros(buffer) if buffer.address is None else buffer for buffer in buffers]
        call = self._execute(self._modules, mode, m, buffers)
        for line in call.hazards.decode(errors="replace").splitlines():
            self.hazards.setdefault(line.partition(": ")[0], line)
        if call.signal:
            place = self._place_of_crash(mode, m, buffers) or self.source.name
            raise Failure("crash", f"{place}: {call.error.decode(errors='replace')}")
        # A kernel that is right may still be too long to trace.
        status: Status = "timing_error" if mode == _TRACE else "wrong"
        if call.error:
            raise Failure(status, call.error.decode(errors="replace"))
        if call.launcher_status:
            raise Failure(status, f"gemm_launch refused m = {m} with status {call.launcher_status}")
        return call

    def _execute(self, modules: "_Modules", mode: int, m: int, buffers: Sequence[Buffer]) -> _Call:
        arguments = (_BufferArgument * len(buffers))()
        for i, buffer in enumerate(buffers):
            role = _ROLES.get(buffer.name, _INPUT)
            sample = (ctypes.c_int64 * (4 * len(buffer.sample)))(*chain(*buffer.sample))
            arguments[i] = _BufferArgument(
                buffer.name.encode(),
                buffer.address,
                buffer.nbytes,
                role,
                len(buffer.sample),
                sample,
            )
        launchers = tuple(modules.addresses("gemm_launch"))
        call = _Call(launchers, m, arguments, len(buffers), self._chip.cores, mode)
        call.is_strict = self.source.is_strict
        call.keeps_going = self.source.keeps_going
        load_library().autotune_execute(ctypes.byref(call))
        return call

    def _place_of_crash(self, mode: int, m: int, buffers: Sequence[Buffer]) -> str | None:
        """Runs it again with line numbers, which would slow every other compile."""
        with binaries(self.source, has_lines=True) as built:
            call = self._execute(modules := _Modules(built, self.source.name), mode, m, buffers)
            modules.unload()
            frames = call.frames[: call.frame_count]
            return first_line(built[call.crashed_half], frames) if frames else None


class _Modules:
    """A text's binaries, loaded."""

    def __init__(self, files: Sequence[Path], name: str) -> None:
        self._loaded: list[ctypes.CDLL] = []
        self.unload = weakref.finalize(self, _close, self._loaded)
        for file in files:
            try:
                self._loaded.append(ctypes.CDLL(str(file)))
            except OSError as error:
                reason = str(error).removeprefix(f"{file}: ")
                raise Failure(
                    "compile_error", f"{name}: uses something the emulator lacks: {reason}"
                ) from None
        if not all(self.addresses("gemm_launch")):
            raise Failure(
                "compile_error",
                f'{name}: there is no extern "C" function named gemm_launch, nor TileLang\'s call',
            )

    def addresses(self, symbol: str) -> list[int | None]:
        if not self.unload.alive:
            raise ValueError("This kernel has been unloaded.")
        functions: list[Any] = [getattr(module, symbol, None) for module in self._loaded]
        return [ctypes.cast(function, ctypes.c_void_p).value for function in functions]


def _close(modules: Sequence[ctypes.CDLL]) -> None:
    for module in modules:
        _ctypes.dlclose(module._handle)


def _zeros(buffer: Buffer) -> Buffer:
    """Addresses only: pages that are never touched cost nothing."""
    from numpy import frombuffer  # ctypes gives no address of read-only memory

    pages = mmap.mmap(-1, max(buffer.nbytes, 1), mmap.MAP_PRIVATE, mmap.PROT_READ)
    return Buffer(buffer.name, buffer.nbytes, frombuffer(pages, "uint8").ctypes.data, pages)
