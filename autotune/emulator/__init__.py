"""Runs Ascend C text on the host: its values, its checks and an estimate of its time."""

from autotune.emulator.build import CompileError, build_library
from autotune.emulator.kernel import Buffer, Kernel, KernelError, LaunchRefused, compile_kernel
from autotune.emulator.timing import Estimate

__all__ = [
    "Buffer",
    "CompileError",
    "Estimate",
    "Kernel",
    "KernelError",
    "LaunchRefused",
    "build_library",
    "compile_kernel",
]
