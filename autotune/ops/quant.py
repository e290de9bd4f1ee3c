"""`torch_npu.npu_quant_matmul`'s signature and arithmetic, over `autotune.matmul`."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from autotune.errors import UserError
from autotune.ops.calls import expect_tensor
from autotune.ops.custom_op import matmul
from autotune.ops.served import W4A8
from autotune.runtime.library import QUANT_TYPES, is_packed_first, output_type, w8a8_output
from autotune.space.epilogue import SCALE_OFFSETS, pack_scale_bits


def quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | int | None = None,
    x1_dtype: torch.dtype | int | None = None,
    x2_dtype: torch.dtype | int | None = None,
    pertoken_scale_dtype: torch.dtype | int | None = None,
    scale_dtype: torch.dtype | int | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: Tensor | None = None,
) -> Tensor:
    """W8A8 and W4A8 have our kernels. On a card, any other call goes to the library as it came."""
    expect_tensor("x1", x1)
    expect_tensor("x2", x2)
    expect_tensor("scale", scale)
    optional = {"offset": offset, "pertoken_scale": pertoken_scale, "bias": bias}
    for name, x in optional.items():
        if x is not None:
            expect_tensor(name, x)
    out = w8a8_output(x1, x2, scale, offset, pertoken_scale, bias, output_dtype)
    no_types = x1_dtype is None and x2_dtype is None and scale_dtype is None
    is_ours = no_types and pertoken_scale_dtype is None and y_scale is None and not group_sizes
    has_one_bias = bias is None or bias.dim() == 1
    if out and is_ours and (has_one_bias or x1.device.type != "npu"):
        if is_packed_first(scale, pertoken_scale, out):
            scale = _packed_scale(scale, offset)
        used = None if out == torch.int32 else scale  # the sums come back unscaled
        if has_one_bias:
            return matmul(x1, x2, bias=bias, scale=used, token_scale=pertoken_scale, out_dtype=out)
        return _one_by_one(x1, x2, bias, scale=used, token_scale=pertoken_scale, out_dtype=out)
    keywords: dict[str, Any] = {
        **optional,
        "output_dtype": output_dtype,
        "x1_dtype": x1_dtype,
        "x2_dtype": x2_dtype,
        "pertoken_scale_dtype": pertoken_scale_dtype,
        "scale_dtype": scale_dtype,
        "group_sizes": group_sizes,
        "y_scale": y_scale,
    }
    if (x1.dtype, x2.dtype) == (torch.int8, torch.int32):
        return W4A8(x1, x2, scale, **keywords)[0]
    # Older releases lack the later keywords.
    return _library(x1, x2, scale, {name: x for name, x in keywords.items() if x is not None})


def _one_by_one(x1: Tensor, x2: Tensor, biases: Any, **keywords: Any) -> Tensor:
    """A batch in which each matrix has its own bias, where a kernel takes one for all."""
    batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    if len(batch) != 1 or biases.shape != (*batch, 1, x2.shape[-1]):
        shape = tuple(biases.shape)
        raise UserError(f"bias: expected (n,), or (batch, 1, n) for a 3-D output, got {shape}")
    triples = zip(x1.expand(*batch, -1, -1), x2.expand(*batch, -1, -1), biases, strict=True)
    return torch.stack([matmul(a, b, bias=bias, **keywords) for a, b, bias in triples])


def _library(x1: Tensor, x2: Tensor, scale: Tensor, keywords: dict[str, Any]) -> Tensor:
    if x1.device.type != "npu":
        raise UserError(
            f"{_refusal(x1, x2, scale, keywords)}. Without a card, quant_matmul takes only the "
            "int8 calls that npu_quant_matmul documents; autotune.matmul takes more types."
        )
    # By this name, because a program may have bound `torch_npu.npu_quant_matmul` to us.
    result: Tensor = torch.ops.npu.npu_quant_matmul(x1, x2, scale, **keywords)
    return result


def _refusal(x1: Tensor, x2: Tensor, scale: Tensor, keywords: dict[str, Any]) -> str:
    """Names the first argument that the vendor's table does not have."""
    for name, x in (("x1", x1), ("x2", x2)):
        if x.dtype != torch.int8 or x.dim() < 2:
            return f"{name}: expected int8 matrices, got {x.dtype}{list(x.shape)}"
    asked, has_tokens = keywords.get("output_dtype"), "pertoken_scale" in keywords
    if (out := output_type(asked)) is None:
        return f"output_dtype: expected a type such as torch.float16, got {asked!r}"
    if has_tokens and keywords["pertoken_scale"].dtype != torch.float32:
        return f"pertoken_scale: expected torch.float32, got {keywords['pertoken_scale'].dtype}"
    call = f"{out} output {'with' if has_tokens else 'without'} pertoken_scale"
    if (out, has_tokens) not in QUANT_TYPES:
        return f"output_dtype: there is no {call}"
    vectors = {"scale": scale, "bias": keywords.get("bias")}
    for (name, vector), types in zip(vectors.items(), QUANT_TYPES[out, has_tokens], strict=True):
        if vector is not None and vector.dtype not in types:
            listed = " or ".join(map(str, sorted(types, key=lambda x: x != torch.float32)))
            return f"{name}: {call} takes {listed}, not {vector.dtype}"
    if scale.dim() != 1:
        return f"scale: expected one dimension, got {list(scale.shape)}"
    if others := keywords.keys() - {"offset", "pertoken_scale", "bias", "output_dtype"}:
        return f"{min(others)}: it has no kernel"
    return "offset: it must be fp32, beside an fp32 scale and int8 output"


def _packed_scale(scale: Tensor, offset: Tensor | None) -> Tensor:
    if scale.device.type == "npu":
        packed: Tensor = torch.ops.npu.npu_trans_quant_param(scale, offset)
        return packed
    whole: Tensor | int = 0
    if offset is not None:
        if len({1, offset.numel(), scale.numel()}) > 2:
            raise UserError("offset: expected one number, or one for each scale")
        whole = offset.round().clamp(*SCALE_OFFSETS).long()  # as that does
        # A compiled graph cannot raise on a NaN here, but the op checks its scales.
        scale = torch.where(offset.isnan(), offset, scale)
    return cast(Tensor, pack_scale_bits(scale.view(torch.int32).long(), whole, is_signed=True))
