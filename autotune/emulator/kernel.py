"""The one way to launch Ascend C in the emulator: compiles a text, and calls its launcher."""

import _ctypes
import ctypes
import json
import mmap
import re
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.child import deadline
from autotune.emulator.build import INCLUDE_DIR, load_library, run_compiler
from autotune.errors import Failure, Status
from autotune.model.replay import Trace
from autotune.space.chip import Chip

_COMPILE_LIMIT_S = 300  # template libraries are slow to compile
_INPUT, _ROLES = 0, {"c": 1, "workspace": 2}
_RUN, _CHECK, _TRACE = range(3)
_KERNEL_FLAGS = (
    *("-std=c++17", "-O0", "-w", "-Wno-narrowing", "-fPIC", "-shared", "-nostdlib", "-pipe"),
    *("-fno-exceptions", "-funwind-tables", "-fno-threadsafe-statics", "-fno-stack-protector"),
)
# Comments and strings are matched too, so that a launch quoted in one is left alone.
_LAUNCH = re.compile(
    r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"
    |(?<![\w:])(?P<kernel>[\w:]+\s*(?:<[^;{}]*?>\s*)?)<<<(?P<grid>[^;]*?)>>>(?P<arguments>[^;]*);""",
    re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class Source:
    """Ascend C, with what its compiler needs. `name` is what messages call it."""

    text: str
    name: str = "kernel.cpp"
    include_dirs: Sequence[Path] = ()
    defines: Mapping[str, object] = field(default_factory=dict)
    flags_need_replies: bool = True  # the vendor's code repeats a set and its wait with no reply
    keeps_going: bool = False  # after a hazard, which is then listed in the kernel's `hazards`


@dataclass(eq=False)
class Buffer:
    """One pointer argument of the launcher. Without an `address` it reads as zeros."""

    name: str  # any but "c" and "workspace" is an input
    nbytes: int
    address: int | None = None
    data: Any = None  # what lies there, so that it stays alive


class _BufferArgument(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_int64),
        ("role", ctypes.c_int32),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        ("launcher", ctypes.c_void_p),
        ("m", ctypes.c_int64),
        ("buffers", ctypes.POINTER(_BufferArgument)),
        ("buffer_count", ctypes.c_int32),
        ("cores", ctypes.c_int32),
        ("mode", ctypes.c_int32),
        ("flags_need_replies", ctypes.c_int32),
        ("keeps_going", ctypes.c_int32),
        ("launcher_status", ctypes.c_int32),
        ("trace", ctypes.c_void_p),
        ("error", ctypes.c_char * 4096),
        ("hazards", ctypes.c_char * 16384),
    )


class EmulatedKernel(AbstractContextManager["EmulatedKernel"]):
    """Its faults are raised as Failures. Leaving its `with` block unloads it."""

    binary_hash = None

    def __init__(self, source: Source | str, chip: Chip) -> None:
        self.source = source = Source(source) if isinstance(source, str) else source
        self._chip, self._module = chip, _compile(source)
        self.hazards: dict[str, str] = {}  # the first at each place in the text
        self.has_fixed_m = False
        self._unload = weakref.finalize(self, _ctypes.dlclose, self._module._handle)

    def __exit__(self, *_: object) -> None:
        self._unload()

    def workspace_bytes(self, m: int) -> int | None:
        """None if the launcher takes no workspace."""
        address = self._address_of("gemm_workspace_bytes")
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)(m) if address else None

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
        sizes = {buffer.name: buffer.nbytes for buffer in buffers}
        return Trace(load_library(), self._call(_TRACE, m, buffers).trace, sizes)

    def _address_of(self, name: str) -> int | None:
        if not self._unload.alive:
            raise ValueError("This kernel has been unloaded.")
        return ctypes.cast(getattr(self._module, name, None), ctypes.c_void_p).value  # type: ignore[arg-type]

    def _call(self, mode: int, m: int, buffers: Sequence[Buffer]) -> _Call:
        buffers = [_zeros(buffer) if buffer.address is None else buffer for buffer in buffers]
        arguments = (_BufferArgument * len(buffers))()
        for i, buffer in enumerate(buffers):
            role = _ROLES.get(buffer.name, _INPUT)
            arguments[i] = _BufferArgument(
                buffer.name.encode(), buffer.address, buffer.nbytes, role
            )
        launcher = self._address_of("gemm_launch")
        call = _Call(launcher, m, arguments, len(buffers), self._chip.cores, mode)
        call.flags_need_replies = self.source.flags_need_replies
        call.keeps_going = self.source.keeps_going
        load_library().autotune_execute(ctypes.byref(call))
        for line in call.hazards.decode(errors="replace").splitlines():
            self.hazards.setdefault(line.partition(": ")[0], line)
        # A kernel that is right may still be too long to trace.
        status: Status = "timing_error" if mode == _TRACE else "wrong"
        if call.error:
            raise Failure(status, call.error.decode(errors="replace"))
        if call.launcher_status:
            raise Failure(status, f"gemm_launch refused m = {m} with status {call.launcher_status}")
        return call


@deadline(_COMPILE_LIMIT_S, "compiling")
def _compile(source: Source) -> ctypes.CDLL:
    """Nothing stays on disk."""
    load_library()
    name, include_dirs = source.name, source.include_dirs
    flags = [*_KERNEL_FLAGS, *(f"-I{folder}" for folder in (INCLUDE_DIR, *include_dirs))]
    flags += [f"-D{macro}={value}" for macro, value in source.defines.items()]
    text = f"#line 1 {json.dumps(name, ensure_ascii=False)}\n{source.text}\n"
    with tempfile.TemporaryDirectory(prefix="autotune-") as scratch:
        # From standard input, the text would find its headers in the current folder first.
        file, exports, binary = (Path(scratch, each) for each in ("k.cpp", "exports", "k.so"))
        if include_dirs:  # a launch may be in a header, and CATLASS's expect ours to come first
            file.write_text(text, "utf-8", "backslashreplace")
            text = run_compiler([*flags, "-include", INCLUDE_DIR / "kernel_operator.h", "-E", file])
            file = file.with_suffix(".ii")
        file.write_text(_LAUNCH.sub(_as_call, text), "utf-8", "backslashreplace")
        # With all other symbols local, kernels that use the same names cannot see each other's.
        exports.write_text("{ global: gemm_launch; gemm_workspace_bytes; local: *; };")
        run_compiler([*flags, "-Xlinker", f"--version-script={exports}", file, "-o", binary])
        try:
            module = ctypes.CDLL(str(binary))
        except OSError as error:
            reason = str(error).removeprefix(f"{binary}: ")
            raise Failure(
                "compile_error", f"{name}: uses something the emulator lacks: {reason}"
            ) from None
    if not hasattr(module, "gemm_launch"):
        _ctypes.dlclose(module._handle)
        raise Failure("compile_error", f'{name}: there is no extern "C" function named gemm_launch')
    return module


def _as_call(match: re.Match[str]) -> str:
    if not match["kernel"]:
        return match[0]
    return f"emu::launch({match['grid']}, [&] {{ {match['kernel']}{match['arguments']}; }});"


def _zeros(buffer: Buffer) -> Buffer:
    """Addresses only: pages that are never touched cost nothing."""
    from numpy import frombuffer  # ctypes gives no address of read-only memory

    pages = mmap.mmap(-1, max(buffer.nbytes, 1), mmap.MAP_PRIVATE, mmap.PROT_READ)
    return Buffer(buffer.name, buffer.nbytes, frombuffer(pages, "uint8").ctypes.data, pages)
