"""Compiles Ascend C with the vendor's compiler, once for each text, set of flags and version."""

import contextlib
import fcntl
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from autotune.errors import Failure, MachineError
from autotune.home import build_dir, digest
from autotune.runtime.toolchain import Cann, find_cann

OLDEST_CANN = (8, 3)  # the first whose bisheng takes -xasc
NEWEST_CANN = 9
COMPILE_SECONDS = 300
KEPT_BINARIES = 2000

# CANN 9 finds these by itself and 8.x does not; naming a folder that is absent does no harm.
_INCLUDES = (
    "include",
    "include/experiment/msprof",
    "include/experiment/runtime",
    "pkg_inc",
    "pkg_inc/runtime",
    "pkg_inc/profiling",
)
_LIBRARIES = ("runtime", "ascendcl", "m", "tiling_api", "platform", "c_sec", "dl")
_EMPTY_KERNEL = """#include "kernel_operator.h"
extern "C" __global__ __aicore__ void empty(GM_ADDR a, GM_ADDR b, GM_ADDR c, int64_t m)
{
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
}
extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c)
{
    empty<<<1, nullptr, stream>>>(a, b, c, m);
    return 0;
}
"""
_SOURCE_IT = "run `source set_env.sh` from the CANN toolkit that you want to use"


def require_cann() -> Cann:
    """The CANN to build with. Raises a MachineError that says what to fix."""
    cann = find_cann()
    if cann is None:
        raise MachineError(f"No CANN toolkit was found: install 8.3 to 9.x, and {_SOURCE_IT}.")
    if cann.release < OLDEST_CANN or cann.release[0] > NEWEST_CANN:
        raise MachineError(
            f"{cann.root} is CANN {cann.version}, and 8.3 to 9.x is needed: "
            f"install one of those, and {_SOURCE_IT}."
        )
    if cann.bisheng is None:
        raise MachineError(
            f"There is no bisheng compiler in {cann.root} or on the PATH: "
            f"install the whole CANN toolkit, and {_SOURCE_IT}."
        )
    return cann


def check_compiler() -> None:
    """Raises a MachineError unless bisheng can build an empty kernel."""
    cann = require_cann()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            _compile(cann, _EMPTY_KERNEL, Path(scratch, "empty.so"))
        except Failure as error:
            raise MachineError(
                f"{cann.bisheng} cannot build even an empty kernel: check that g++ is installed, "
                f"and {_SOURCE_IT}. {error}"
            ) from None


def flags(cann: Cann) -> list[str]:
    return [
        *("--npu-arch=dav-2201", "-O3", "-std=c++17", "-xasc"),
        *("-Wno-macro-redefined", "-Wno-ignored-attributes"),
        *(f"-I{cann.root}/{folder}" for folder in _INCLUDES),
        f"-L{cann.root}/lib64",
        *(f"-l{name}" for name in _LIBRARIES),
        *("-fPIC", "--shared"),
    ]


def build(source: str, options: Sequence[str] = ()) -> Path:
    """The shared library for `source`. Of processes that ask at once, one compiles.

    A folder in `options` must be named for its contents, which are not looked at here.
    """
    cann = require_cann()
    key = digest([source, cann.version, *flags(cann), *options])
    folder = build_dir() / "npu"
    binary = folder / f"{key[:32]}.so"
    if binary.exists():
        with contextlib.suppress(OSError):  # a read-only folder is never pruned either
            os.utime(binary)
        return binary
    folder.mkdir(parents=True, exist_ok=True)
    # A fixed set of lock files, since deleting one that another process waits on is a race.
    with (folder / f"{key[:2]}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not binary.exists():
            _compile(cann, source, binary, options)
            _prune(folder)
    return binary


def _compile(cann: Cann, source: str, binary: Path, options: Sequence[str] = ()) -> None:
    with tempfile.TemporaryDirectory(dir=binary.parent) as scratch:
        Path(scratch, "kernel.cpp").write_text(source, "utf-8", "backslashreplace")
        try:
            done = subprocess.run(
                [str(cann.bisheng), *flags(cann), *options, "kernel.cpp", "-o", "kernel.so"],
                cwd=scratch,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=COMPILE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Failure(
                "compile_error", f"bisheng did not finish in {COMPILE_SECONDS} s"
            ) from None
        if done.returncode:
            output = (done.stderr + done.stdout).strip()[:4000]
            raise Failure("compile_error", f"bisheng exited with {done.returncode}:\n{output}")
        Path(scratch, "kernel.so").replace(binary)


def _prune(folder: Path) -> None:
    """Drops the binaries that have gone unused for longest, and the marks beside them."""
    with contextlib.suppress(FileNotFoundError):  # another process is pruning too
        binaries = sorted(folder.glob("*.so"), key=lambda path: path.stat().st_mtime)
        for binary in binaries[:-KEPT_BINARIES]:
            for path in folder.glob(f"{binary.stem}.*"):
                path.unlink()
