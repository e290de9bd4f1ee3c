"""The kinds of kernel that can be tuned, behind one interface. docs/extending.md adds one."""

from autotune.kernels.kinds import GENERATED, Kernel, PythonFunction, find_kernel, kernel_named

__all__ = ["GENERATED", "Kernel", "PythonFunction", "find_kernel", "kernel_named"]
