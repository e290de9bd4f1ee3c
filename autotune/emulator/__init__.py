"""Runs Ascend C text on the host: its values, its checks and a trace for the timing model."""

from autotune.emulator.build import CompileError, build_library
from autotune.emulator.kernel import (
    Buffer,
    CompiledKernel,
    KernelError,
    LaunchRefused,
    compile_kernel,
)

__all__ = [
    "Buffer",
    "CompileError",
    "CompiledKernel",
    "KernelError",
    "LaunchRefused",
    "build_library",
    "compile_kernel",
]
