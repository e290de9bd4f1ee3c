"""How an NPU tensor is really stored, which its strides do not show."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune.runner.device.library import FRACTAL_NZ

_PLAIN = frozenset((0, 1, 2, 30))  # NCHW, NHWC, ND and NCDHW: the strides say it all


class Fractals(NamedTuple):
    """For A and B: None if plain; else the shape that was packed, or () for a part of it."""

    a: tuple[int, ...] | None = None
    b: tuple[int, ...] | None = None


def fractals_of(a: Tensor, b: Tensor) -> Fractals:
    if a.device.type != "npu" or b.device.type != "npu":
        return Fractals()
    import torch_npu

    return Fractals(_packed_shape(torch_npu, "a", a), _packed_shape(torch_npu, "b", b))


def _packed_shape(torch_npu: Any, name: str, tensor: Tensor) -> tuple[int, ...] | None:
    found = torch_npu.get_npu_format(tensor)
    if found in _PLAIN:
        return None
    if found != FRACTAL_NZ:
        raise ValueError(
            f"{name} is stored in NPU format {found}, and only ND and FRACTAL_NZ can be read. "
            "Convert it with torch_npu.npu_format_cast."
        )
    if tensor.storage_offset():
        return ()
    return tuple(torch_npu._C._tensor_construct_from_storage(tensor.untyped_storage()).shape)


def nz_layout(b: Tensor, packed_shape: tuple[int, ...]) -> str | None:
    """The layout in which a kernel reads this view of an NZ tensor, if there is one."""
    if b.dtype == torch.float32:  # torch_npu packs it 16 wide, and the cube reads it 8 wide
        return None
    views = {"nz": b, "nz_col": b.mT}
    whole = (name for name, view in views.items() if view.shape == packed_shape)
    return next((name for name in whole if views[name].is_contiguous()), None)
