"""The host compiler, and what it builds once: the emulator's library, and precompiled headers."""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from filelock import FileLock

from autotune.emulator.dialect import as_cpp
from autotune.errors import Failure, MachineError
from autotune.home import build_dir, digest
from autotune.model.constants import Constants
from autotune.space import Chip

INCLUDE_DIR = Path(__file__).parent / "include"
SOURCE_DIR = Path(__file__).parent / "src"
COMPILE_LIMIT_S = 300  # template libraries are slow to compile

_NATIVE = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
_MEMORIES = ("l1", "l0a", "l0b", "l0c", "bias_table", "fixpipe_buffer", "ub")
_LIBRARY_FLAGS = (
    *("-std=c++17", "-O2", "-ftree-vectorize", _NATIVE, "-fPIC", "-fvisibility=hidden"),
    *("-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing"),
    *(f"-D{name.upper()}_BYTES={getattr(Chip, f'{name}_bytes')}" for name in _MEMORIES),
    f"-DTIMING_CONSTANTS={','.join(each.name for each in fields(Constants))}",
)
# Parsing the standard headers for each file would double the build, so files are compiled together.
# Their private names must therefore differ.
_UNITS = 2
_KEPT_HEADERS = 16  # CATLASS's take 20 MB or more each
_EMPTY = ("-x", "c++", os.devnull)


def compiler(default: str = "c++") -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get("CXX") or default))
    except ValueError as error:
        raise MachineError(f"CXX cannot be read: {error}") from None


def run_compiler(arguments: Sequence[str | Path], command: tuple[str, ...] = ()) -> str:
    """Returns what the compiler printed."""
    command = command or compiler()
    try:
        done = subprocess.run(
            [*command, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "LC_ALL": "C"},
        )
    except OSError as error:
        raise MachineError(
            f"The emulator needs a C++17 compiler, and {shlex.join(command)!r} cannot be run "
            f"({error.strerror}). Install g++ or clang++, or name one in CXX."
        ) from None
    if done.returncode < 0 or "No space left on device" in done.stderr:
        raise MachineError(f"The C++ compiler could not finish: {done.stderr or 'it was killed'}")
    if done.returncode:
        raise Failure("compile_error", done.stderr.strip())
    return done.stdout


def build_library() -> Path:
    """Builds the library unless that is done. Safe to call from many processes at once."""
    folder = build_dir()
    try:
        library = folder / f"emulator-{_fingerprint(compiler())}.so"
        if not library.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "emulator.lock"):
                if not library.exists():
                    _build(library)
    except Failure as error:
        raise MachineError(
            f"{shlex.join(compiler())} cannot build the emulator, which needs C++17:\n{error}"
        ) from None
    except MachineError:
        raise
    except OSError as error:
        raise MachineError(
            f"Cannot build the emulator in {folder} ({error.strerror}). "
            "Set AUTOTUNE_BUILD_DIR to a folder that can be written."
        ) from None
    return library


@functools.cache
def load_library() -> ctypes.CDLL:
    # Global, because kernels are linked against nothing and find its symbols when loaded.
    return ctypes.CDLL(str(build_library()), ctypes.RTLD_GLOBAL)


def precompiled(text: str, command: tuple[str, ...], flags: Sequence[str]) -> Path | None:
    """A header to `-include` in place of `text`, or None if there is none.

    It is made when the text comes again, since headers that use a knob differ for each variant.
    """
    # clang refuses a precompiled header once a file in it has been touched.
    times = [path.stat().st_mtime_ns for path in sorted(INCLUDE_DIR.rglob("*.h"))]
    key = digest([_fingerprint(command), flags, times, digest(text.encode(errors="replace"))])
    folder = build_dir() / "precompiled" / key[:16]
    header, compiled, draft = (folder / name for name in ("all.h", "all.h.gch", "draft"))
    # The folder may be read-only. A fault in the text shows when it is compiled whole.
    with suppress(OSError, Failure):
        if not folder.exists():
            folder.mkdir(parents=True)
            _drop_old_headers(folder.parent)
            return None
        os.utime(folder)
        with FileLock(folder / "lock"):
            if not compiled.exists():
                header.write_text(as_cpp(text), "utf-8", "backslashreplace")
                run_compiler([*flags, "-x", "c++-header", header, "-o", draft], command)
                draft.replace(compiled)
        return header
    return None


def _drop_old_headers(parent: Path) -> None:
    used = sorted((folder.stat().st_mtime, folder) for folder in parent.iterdir())
    for when, folder in used[:-_KEPT_HEADERS]:
        if when < time.time() - COMPILE_LIMIT_S:  # else a compiler may be reading it
            shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _fingerprint(command: tuple[str, ...]) -> str:
    """The predefined macros name the compiler and this CPU's features: hosts may share a home."""
    macros = run_compiler([*_LIBRARY_FLAGS, "-dM", "-E", *_EMPTY], command).splitlines()
    paths = sorted([*INCLUDE_DIR.rglob("*.h"), *SOURCE_DIR.rglob("*.h"), *_sources()])
    texts = [digest(path.read_bytes()) for path in paths]
    return digest([command, _LIBRARY_FLAGS, sorted(macros), texts])[:16]


def _sources() -> list[Path]:
    return sorted(SOURCE_DIR.rglob("*.cpp"), key=lambda path: (-path.stat().st_size, path))


def _build(library: Path) -> None:
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:

        def compile_unit(index: int) -> Path:
            output = Path(scratch, f"{index}.o")
            included = [f"-include{source}" for source in _sources()[index::_UNITS]]
            flags = [*_LIBRARY_FLAGS, f"-I{INCLUDE_DIR}", *included]
            run_compiler([*flags, *_EMPTY, "-c", "-o", output])
            return output

        with ThreadPoolExecutor(_UNITS) as threads:
            objects = list(threads.map(compile_unit, range(_UNITS)))
        linked = Path(scratch, library.name)
        run_compiler(["-shared", "-Wl,-Bsymbolic", *objects, "-o", linked])
        linked.replace(library)
