"""The stand-in torch_npu. See tests/standin/__init__.py."""

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from torch_npu import _C, npu, ops
from torch_npu.ops import (
    get_npu_format,
    npu_format_cast,
    npu_grouped_matmul,
    npu_quant_matmul,
    npu_trans_quant_param,
)

__all__ = [
    "_C",
    "get_npu_format",
    "npu",
    "npu_format_cast",
    "npu_grouped_matmul",
    "npu_quant_matmul",
    "npu_trans_quant_param",
]
__version__ = "0+standin"

_setup_privateuseone_for_python_backend("npu", npu)
for name in dir(ops):
    if name.startswith("npu_"):
        setattr(torch.ops.npu, name, getattr(ops, name))
