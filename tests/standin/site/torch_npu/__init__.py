"""The stand-in torch_npu. See tests/standin/__init__.py."""

import sys

from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from torch_npu import _C, npu, ops
from torch_npu.ops import get_npu_format

__all__ = ["_C", "get_npu_format", "npu"]
__version__ = "0+standin"

_setup_privateuseone_for_python_backend("npu", npu)
globals().update({name: op for name, op in vars(ops).items() if name.startswith("npu_")})

# This card has no noise, so more launches would only slow the tests. test_timing.py has noise.
if timing := sys.modules.get("autotune.runner.device.timing"):
    timing.BATCH, timing.SAMPLES, timing.FINAL_SAMPLES = 3, 3, 3
