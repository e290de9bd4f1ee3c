"""Which compilers are installed, read without importing any."""

from collections.abc import Iterable
from importlib import metadata

from autotune.cann import find_cann

KERNEL_PACKAGES = ("torch", "torch-npu", "triton", "triton-ascend", "tilelang")


def installed(packages: Iterable[str]) -> dict[str, str]:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in packages}
    return {name: package.version for name, package in found.items() if package}


def user_toolchain() -> str:
    """All that may compile a user's kernel. After an upgrade of any, its times are stale."""
    cann = find_cann()
    versions = ({"CANN": cann.version} if cann else {}) | installed(KERNEL_PACKAGES)
    return ", ".join(f"{name} {version}" for name, version in versions.items())
