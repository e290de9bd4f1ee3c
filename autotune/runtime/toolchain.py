"""Finds CANN, the cards and the other compilers. Look-up calls this, so it imports little."""

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass

# Where the 9.x and the 8.x installers put it, for root and for other users.
_DEFAULT_ROOTS = (
    "/usr/local/Ascend/cann",
    "/usr/local/Ascend/ascend-toolkit/latest",
    "~/Ascend/cann",
    "~/Ascend/ascend-toolkit/latest",
)
KERNEL_PACKAGES = ("torch", "torch-npu", "triton", "triton-ascend", "tilelang")
_ASK_TORCH_NPU = "import torch, torch_npu; raise SystemExit(not torch.npu.is_available())"
DRIVER_INFO = "/usr/local/Ascend/driver/version.info"
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
_COMPILER_DIRS = ("bin", "compiler/ccec_compiler/bin")


@dataclass(frozen=True)
class Cann:
    root: str
    version: str  # as the vendor spells it: 8.3.RC1, 9.1.0

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:2]))

    @property
    def bisheng(self) -> str | None:
        """This install's own compiler before the PATH's, which may be another version's."""
        folders = [*(f"{self.root}/{name}" for name in _COMPILER_DIRS), *os.get_exec_path()]
        found = (os.path.join(folder, "bisheng") for folder in folders)
        return next((path for path in found if os.access(path, os.X_OK)), None)


def find_cann() -> Cann | None:
    """The install that set_env.sh selected; without that, the one in a default place."""
    selected = os.environ.get("ASCEND_HOME_PATH") or os.environ.get("ASCEND_TOOLKIT_HOME")
    for name in [selected] if selected else _DEFAULT_ROOTS:
        root = os.path.expanduser(name)
        info = f"{root}/{os.uname().machine}-linux/ascend_toolkit_install.info"
        try:
            with open(info, encoding="utf-8-sig", errors="replace") as file:
                version = re.search(r"^version=(\S+)", file.read(), re.M)
        except OSError:
            continue
        if version:
            return Cann(root, version[1])
    return None


def card_nodes() -> list[str]:
    """The driver's device files, which show a card even where CANN or torch_npu is broken."""
    return sorted(f"/dev/{name}" for name in os.listdir("/dev") if re.match(r"davinci\d", name))


def machine_identity() -> list[str]:
    """It changes with the machine, its driver and each boot, but not with the container."""
    found = []
    for name in filter(os.path.exists, (_BOOT_ID, DRIVER_INFO)):
        with open(name, encoding="utf-8", errors="replace") as file:
            found.append(file.read())
    return found


def card_present() -> bool:
    """Whether this machine has an Ascend card, be its software in order or not."""
    import subprocess
    from importlib.util import find_spec

    if card_nodes():
        return True
    if not find_spec("torch_npu"):
        return False
    # In a process of its own: without CANN, importing torch_npu fails and takes torch with it.
    asked = subprocess.run([sys.executable, "-c", _ASK_TORCH_NPU], capture_output=True)
    return asked.returncode == 0


def installed(packages: Iterable[str]) -> dict[str, str]:
    from importlib import metadata

    found = {name: next(iter(metadata.distributions(name=name)), None) for name in packages}
    return {name: package.version for name, package in found.items() if package}


def listed(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def user_toolchain() -> str:
    """All that may compile a user's kernel. After an upgrade of any, its times are stale."""
    cann = find_cann()
    return listed(({"CANN": cann.version} if cann else {}) | installed(KERNEL_PACKAGES))
