"""How an NPU tensor is really stored, which its strides do not show."""

import functools
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from autotune.errors import UserError
from autotune.runner.device.library import FRACTAL_NZ

# None for a plain tensor; for an NZ one the shape that was packed, or () for a later part of that.
Packing = tuple[int, ...] | None

_PLAIN = frozenset((0, 1, 2, 30))  # NCHW, NHWC, ND and NCDHW: the strides say it all


def packing_of(tensor: Tensor) -> Packing:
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
    whole: Tensor = torch_npu._C._tensor_construct_from_storage(tensor.untyped_storage())
    return whole.shape


@functools.cache  # a device's type is slow to read
def _torch_npu_for(device: torch.device) -> Any:
    return import_module("torch_npu") if device.type == "npu" else None


def nz_layout(b: Tensor, packed_shape: tuple[int, ...]) -> str | None:
    """The layout in which a kernel reads this view of an NZ tensor, if there is one."""
    if b.dtype == torch.float32:  # torch_npu packs it 16 wide, and the cube reads it 8 wide
        return None
    if b.shape == packed_shape and b.is_contiguous():
        return "nz"
    return "nz_col" if b.mT.shape == packed_shape and b.mT.is_contiguous() else None
