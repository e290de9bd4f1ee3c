"""Looks at the machine. Nothing here imports torch or TVM, since either may be what is broken."""

import os
import platform
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from autotune.cann import find_cann
from autotune.errors import UserError
from autotune.home import home_dir
from autotune.runner.device import bisheng
from autotune.runner.device.versions import KERNEL_PACKAGES, installed
from autotune.space import Problem, Schedule
from autotune.version import GENERATOR, VERSION

DISTRIBUTION = "ascend-autotune"
DRIVER_INFO = Path("/usr/local/Ascend/driver/version.info")


@dataclass(frozen=True)
class Finding:
    topic: str
    state: Literal["ok", "absent", "fix"]  # absent: not there, and not needed
    detail: str


def probe(topic: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(topic, "ok", look())
    except Exception as error:  # whatever it is, reporting it is this command's job
        return Finding(topic, "fix", str(error) or repr(error))


def examine(has_card: bool) -> Iterator[Finding]:
    system = f"Python {platform.python_version()}, {platform.platform()}"
    yield Finding("autotune", "ok", f"{VERSION}, generator {GENERATOR}, on {system}")
    yield probe("home", _home)
    yield probe("packages", _core_packages)
    yield probe("emulator", _emulator)
    extras = installed([*KERNEL_PACKAGES, "ray"])
    yield Finding("extras", "ok" if extras else "absent", _listed(extras) or "no torch and no ray")
    if has_card or "torch-npu" in extras:
        yield probe("torch-npu", lambda: _torch_npu(extras))
    if has_card or find_cann():
        yield probe("CANN", _cann)
    else:
        yield Finding("CANN", "absent", "not found; only a card needs it")
    if DRIVER_INFO.exists():
        yield probe("driver", lambda: DRIVER_INFO.read_text(encoding="utf-8").split()[0])


def _home() -> str:
    try:
        home_dir().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=home_dir()).close()
    except OSError as error:
        raise UserError(
            f"{home_dir()} cannot be written ({error.strerror}): set AUTOTUNE_HOME to a folder "
            "that can."
        ) from None
    return str(home_dir())


def _core_packages() -> str:
    required = [line for line in metadata.requires(DISTRIBUTION) or () if "extra ==" not in line]
    names = [re.split(r"[^\w-]", line)[0] for line in required]
    found = installed(names)
    if missing := [name for name in names if name not in found]:
        raise UserError(f"Look-up works, but a search needs more: pip install {' '.join(missing)}")
    return _listed(found)


def _emulator() -> str:
    from autotune.api import validate

    problem = Problem(m=17, n=40, k=100, dtype="int8")
    checked = validate(problem, Schedule(block_m=16, block_n=32, block_k=32, l1_k=64))
    if not checked.ok:
        raise UserError(checked.reason)
    return f"a kernel was generated, built with {os.environ.get('CXX') or 'c++'} and found right"


def _torch_npu(versions: dict[str, str]) -> str:
    if "torch-npu" not in versions:
        raise UserError("It is not installed: pip install the release that goes with your CANN.")
    wanted, found = (
        re.split(r"\.post|\.dev|rc|\+", versions.get(name, "none"))[0]
        for name in ("torch-npu", "torch")
    )
    if wanted != found:
        raise UserError(
            f"torch-npu {versions['torch-npu']} needs torch {wanted}, not {found}: "
            f"pip install torch=={wanted}"
        )
    if not os.environ.get("ASCEND_HOME_PATH"):
        raise UserError(
            "Without CANN's environment it makes `import torch` fail: run `source set_env.sh`, "
            "or set TORCH_DEVICE_BACKEND_AUTOLOAD=0."
        )
    return f"{versions['torch-npu']} matches torch"


def _cann() -> str:
    bisheng.check_compiler()
    cann = bisheng.require_cann()
    return f"{cann.version} in {cann.root}; {cann.bisheng} builds a kernel"


def _listed(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
