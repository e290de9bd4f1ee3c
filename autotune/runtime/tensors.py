"""Torch's view of the operands: their types, their strides, and how an NPU really stores them."""

import functools
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch

from autotune.errors import UserError
from autotune.space import Problem
from autotune.space.tensor import DTYPES, Tensor, ceil_div

TORCH_DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, dtype.array_type) for name, dtype in DTYPES.items()
} | {"uint64": torch.int64}  # as torch_npu holds packed scales
FRACTAL_NZ = 29

# None for a plain tensor; for an NZ one the shape that was packed, or () for a later part of that.
Packing = tuple[int, ...] | None

_PLAIN = frozenset((0, 1, 2, 30))  # NCHW, NHWC, ND and NCDHW: the strides say it all


def named_views(problem: Problem, m: int, data: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    pairs = zip(problem.tensors(m), data, strict=True)
    return {tensor.name: _view(tensor, own) for tensor, own in pairs}


def _view(tensor: Tensor, data: torch.Tensor) -> torch.Tensor:
    """The operand in the shape a torch user expects, its layout shown by its strides.

    An NZ matrix cannot be shown so: it comes as (column blocks, padded rows, block width).
    int4 comes as int8, with two columns in each byte.
    """
    tensor = tensor.in_bytes()
    flat = data.view(TORCH_DTYPES[tensor.dtype])
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    if tensor.is_vector and tensor.rows == 1:
        shape, strides = (tensor.cols,), (1,)
    elif tensor.is_packed:
        width = tensor.nz_width
        shape = (ceil_div(tensor.stored_shape[1], width), tensor.pitch, width)
        strides = (tensor.pitch * width, width, 1)
    else:
        shape = (tensor.rows, tensor.cols)
        strides = (tensor.pitch, 1) if tensor.layout == "row" else (1, tensor.pitch)
    if tensor.count > 1 or tensor.is_per_group:
        shape, strides = (tensor.count, *shape), (tensor.matrix_stride, *strides)
    return flat.as_strided(shape, strides)


def unpack(tensor: Tensor, packed: torch.Tensor) -> torch.Tensor:
    """The plain matrix, of the tensor's `stored_shape`, that an NZ view holds."""
    rows, cols = tensor.in_bytes().stored_shape
    return packed.transpose(-3, -2).flatten(-2)[..., :rows, :cols].contiguous()


def packing_of(tensor: torch.Tensor) -> Packing:
    torch_npu = _torch_npu_for(tensor.device)
    if torch_npu is None or (found := torch_npu.get_npu_format(tensor)) in _PLAIN:
        return None
    if found != FRACTAL_NZ:
        raise UserError(
            f"an operand is stored in NPU format {found}, and only ND and FRACTAL_NZ can be read. "
            "Convert it with torch_npu.npu_format_cast."
        )
    if tensor.storage_offset():
        return ()
    whole: torch.Tensor = torch_npu._C._tensor_construct_from_storage(tensor.untyped_storage())
    return whole.shape


@functools.cache  # a device's type is slow to read
def _torch_npu_for(device: torch.device) -> Any:
    return import_module("torch_npu") if device.type == "npu" else None


def nz_layout(b: torch.Tensor, packed_shape: tuple[int, ...]) -> str | None:
    """The layout in which a kernel reads this view of an NZ tensor, if there is one."""
    if b.dtype == torch.float32:  # torch_npu packs it 16 wide, and the cube reads it 8 wide
        return None
    if b.dtype == torch.int32:  # int4, which may have been packed as bytes and then viewed so
        shapes = b.shape, (*b.shape[:-1], 4 * b.shape[-1])
        return "nz" if packed_shape in shapes and b.is_contiguous() else None
    if b.shape == packed_shape and b.is_contiguous():
        return "nz"
    return "nz_col" if b.mT.shape == packed_shape and b.mT.is_contiguous() else None
