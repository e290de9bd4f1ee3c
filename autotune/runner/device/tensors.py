"""Torch views of operands that lie in device memory as bytes."""

from collections.abc import Sequence

import torch

from autotune.space import Problem
from autotune.space.tensor import Tensor, ceil_div

TORCH_DTYPES = {
    "int8": torch.int8,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "int32": torch.int32,
    "int64": torch.int64,
    "uint64": torch.int64,  # as torch_npu holds packed scales
}


def named_views(problem: Problem, m: int, data: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    pairs = zip(problem.tensors(m), data, strict=True)
    return {tensor.name: _view(problem, tensor, own) for tensor, own in pairs}


def _view(problem: Problem, tensor: Tensor, data: torch.Tensor) -> torch.Tensor:
    """The operand in the shape a torch user expects, its layout shown by its strides.

    An NZ matrix cannot be shown so: it comes as (column blocks, padded rows, block width).
    """
    flat = data.view(TORCH_DTYPES[tensor.dtype])
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    if tensor.name not in ("a", "b", "c"):
        shape, strides = (tensor.cols,), (1,)
    elif tensor.is_packed:
        width = tensor.nz_width
        shape = (ceil_div(tensor.stored_shape[1], width), tensor.pitch, width)
        strides = (tensor.pitch * width, width, 1)
    else:
        shape = (tensor.rows, tensor.cols)
        strides = (tensor.pitch, 1) if tensor.layout == "row" else (1, tensor.pitch)
    if tensor.count > 1 or (problem.groups and tensor.name in ("b", "bias", "scale")):
        shape, strides = (tensor.count, *shape), (tensor.matrix_stride, *strides)
    return flat.as_strided(shape, strides)


def unpack(tensor: Tensor, packed: torch.Tensor) -> torch.Tensor:
    """The plain matrix, of the tensor's `stored_shape`, that an NZ view holds."""
    rows, cols = tensor.stored_shape
    return packed.transpose(-3, -2).flatten(-2)[..., :rows, :cols].contiguous()
