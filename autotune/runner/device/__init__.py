"""Running and timing kernels on real hardware.

Importing this loads only the standard library. `bisheng` and `launch` also serve the torch op,
so they may need nothing beyond that and torch.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from autotune.cann import card_nodes
from autotune.errors import Failure, MachineError, UserError
from autotune.runner.device import bisheng
from autotune.runner.job import Settings, Target

if TYPE_CHECKING:
    from autotune.runner.backend import Backend

_ASK_TORCH_NPU = "import torch, torch_npu; raise SystemExit(not torch.npu.is_available())"
# The clock needs every launch to reach the device at once, and none to wait for it.
_DIRECT_LAUNCHES = dict.fromkeys(
    ("TASK_QUEUE_ENABLE", "ASCEND_LAUNCH_BLOCKING", "CUDA_LAUNCH_BLOCKING"), "0"
)


def card_present() -> bool:
    """Whether this machine has an Ascend card, be its software in order or not."""
    if card_nodes():
        return True
    if not find_spec("torch_npu"):
        return False
    # In a process of its own: without CANN, importing torch_npu fails and takes torch with it.
    asked = subprocess.run([sys.executable, "-c", _ASK_TORCH_NPU], capture_output=True)
    return asked.returncode == 0


def open_backend(settings: Settings, index: int) -> "Backend":
    """Takes card `index` for this process."""
    os.environ.update(_DIRECT_LAUNCHES)  # before torch, which may load torch_npu
    try:
        import torch  # noqa: F401
    except (ImportError, RuntimeError) as error:
        raise MachineError(
            f"torch cannot be imported ({error}). Install torch, and for an Ascend card the "
            "torch-npu that matches it and CANN; then run `source set_env.sh` from CANN."
        ) from None
    from autotune.runner.device.backend import DeviceBackend

    return DeviceBackend(settings, index)


def compile_binary(source: str, target: Target) -> bytes:
    """Needs CANN but no card, so it runs ahead of the card on the CPUs."""
    try:
        if (version := bisheng.require_cann().version) != target.toolchain:
            raise UserError(f"This machine has CANN {version}, and the card {target.toolchain}.")
        try:
            return bisheng.build(source).read_bytes()
        except bisheng.BuildError as error:
            bisheng.check_compiler()  # or a broken one would have every variant blamed
            raise Failure("compile_error", str(error)) from None
    except (UserError, OSError) as error:
        raise MachineError(str(error)) from None
