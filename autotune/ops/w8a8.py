"""Which calls of `torch_npu.npu_quant_matmul` are W8A8, and what it does to their scales."""

import torch
from torch import Tensor

from autotune.runner.device.library import QUANT_TYPES

SIGNED = 1 << 46  # in a packed scale
_KEPT_BITS = 0xFFFFE000
_OFFSET_SHIFT = 37

# torch_npu also takes a type as its number, and that is how its op receives one.
OUTPUTS = {None: torch.int8, 1: torch.int8, 3: torch.int32, 5: torch.float16, 15: torch.bfloat16}


def output_type(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | int | None = None,
) -> torch.dtype | None:
    """None unless the vendor's table has these types for int8 inputs."""
    out = output_dtype if isinstance(output_dtype, torch.dtype) else OUTPUTS.get(output_dtype)
    scales, biases = QUANT_TYPES.get((out, pertoken_scale is not None), ((), ()))
    is_listed = (
        x1.dtype == x2.dtype == torch.int8
        and x1.dim() > 1 < x2.dim()
        and scale.dim() == 1
        and scale.dtype in scales
        and (bias is None or bias.dtype in biases)
        and (offset is None or (out == torch.int8 and offset.dtype == scale.dtype == torch.float32))
    )
    return out if is_listed else None


def packed_scale(scale: Tensor, offset: Tensor | None) -> Tensor:
    if scale.device.type == "npu":
        packed: Tensor = torch.ops.npu.npu_trans_quant_param(scale, offset)
        return packed
    packed = scale.view(torch.int32).long() & _KEPT_BITS | SIGNED
    if offset is None:
        return packed
    return packed | (offset.round().clamp(-256, 255).long() & 0x1FF) << _OFFSET_SHIFT
