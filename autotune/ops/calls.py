"""Reads torch_npu's calls for experts and quantised weights as problems.

A reader takes a call's own arguments, and says why if no kernel of ours can mean the same.
It looks only at types and ranks, so torch.compile can trace it.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune.errors import UserError
from autotune.ops.inference import is_invariant, placement
from autotune.runtime.library import output_type
from autotune.runtime.tensors import TORCH_DTYPES, nz_layout, packing_of
from autotune.space import Problem
from autotune.space.problem import OUTPUTS
from autotune.space.tensor import ceil_div

Tensors = Sequence[Tensor]

_FLOATS = (torch.float16, torch.bfloat16)
_GROUP_LISTS = ("ends", "counts")


class Call(NamedTuple):
    # By a problem's names for them: the call's own name, and one tensor or one for each expert.
    operands: dict[str, tuple[str, Tensors]]
    out_dtype: torch.dtype
    fields: dict[str, Any]  # those of the problem that the tensors do not show

    def tensors(self, name: str) -> Tensors:
        return self.operands[name][1] if name in self.operands else ()

    @property
    def n(self) -> int:
        b = self.tensors("b")[0]
        width = b.shape[-1] * (b.shape[1] if b.dim() == 5 else 1)  # five dimensions spell NZ out
        return width * (8 if b.dtype == torch.int32 else 1)

    def new_outputs(self) -> list[Tensor]:
        a, is_gated = self.tensors("a")[0], "swiglu" in self.fields
        # A kernel leaves the rows past the last group alone. Zeros cost a launch only on a card.
        new = a.new_zeros if a.device.type == "cpu" else a.new_empty
        c = new((a.shape[0], self.n // (1 + is_gated)), dtype=self.out_dtype)
        return [c, new((a.shape[0],), dtype=torch.float32)] if is_gated else [c]


def expect_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise UserError(f"{name}: expected a tensor, got {type(value).__name__}")


def _call(out_dtype: Any, fields: dict[str, Any], **operands: tuple[str, Any]) -> Call | str:
    given = {}
    for name, (own, value) in operands.items():
        if tensors := [value] if isinstance(value, Tensor) else value:
            given[name] = own, tensors
    if (out := output_type(out_dtype)) is None:
        return "output_dtype: a kernel cannot write that type"
    if "a" not in given or len(given["a"][1]) != 1 or given["a"][1][0].dim() != 2:
        return f"{operands['a'][0]}: a kernel takes one matrix"
    if "b" not in given or given["b"][1][0].dim() not in (2, 3, 5):
        return f"{operands['b'][0]}: a kernel takes a matrix, or one for each expert"
    return Call(given, out, fields)


def _refused_option(others: dict[str, Any], **switches: int | None) -> str:
    for name in others:
        return f"{name}: no kernel takes it"
    for name, mode in switches.items():
        if mode not in (None, 0, 1):
            return f"{name}: a kernel takes 0 or 1"
    return ""


def _groups(group_list: Any, kind: int | None) -> dict[str, tuple[str, Any]]:
    return {f"group_{_GROUP_LISTS[kind or 0]}": ("group_list", group_list)}


def read_grouped(
    x: Tensors,
    weight: Tensors,
    *,
    bias: Tensors | None = None,
    scale: Tensors | None = None,
    antiquant_scale: Tensors | None = None,
    antiquant_offset: Tensors | None = None,
    per_token_scale: Tensors | None = None,
    group_list: Tensor | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: torch.dtype | int | None = None,
    **others: Any,
) -> Call | str:
    if why := _refused_option(others, group_list_type=group_list_type, act_type=act_type):
        return why
    if split_item not in (2, 3):
        return "split_item: a kernel writes one output, which is 2 or 3"
    if group_type != 0:
        return "group_type: a kernel cuts the rows into groups, which is 0"
    if not isinstance(group_list, Tensor):
        return "group_list: a kernel takes a tensor"
    if not (x and weight):
        return "x and weight: neither list may be empty"
    is_int8, out = x[0].dtype == torch.int8, x[0].dtype if output_dtype is None else output_dtype
    if antiquant_scale if is_int8 else scale:
        return "scale is for an int8 x, and antiquant_scale for a float one"
    is_w4a8 = is_int8 and weight[0].dtype == torch.int32
    return _call(
        out,
        {"relu": bool(act_type)},
        a=("x", x),
        b=("weight", weight),
        scale=("scale", scale) if is_int8 else ("antiquant_scale", antiquant_scale),
        weight_offset=("antiquant_offset", antiquant_offset),
        token_scale=("per_token_scale", per_token_scale),
        **{"assist" if is_w4a8 else "bias": ("bias", bias)},
        **_groups(group_list, group_list_type),
    )


def read_swiglu(
    x: Tensor,
    weight: Tensors,
    weight_scale: Tensors,
    x_scale: Tensor,
    group_list: Tensor,
    *,
    weight_assist_matrix: Tensors | None = None,
    dequant_mode: int | None = 0,
    group_list_type: int | None = 0,
    tuning_config: Sequence[int] | None = None,
    swiglu_limit: float = 0.0,
    **others: Any,
) -> Call | str:
    if why := _refused_option(others, dequant_mode=dequant_mode, group_list_type=group_list_type):
        return why
    if x.dtype != torch.int8:
        return "x: a kernel takes int8"
    expect_tensor("group_list", group_list)
    return _call(
        torch.int8,
        {"swiglu": True, "token_quant": True, "swiglu_limit": max(swiglu_limit, 0)},
        a=("x", x),
        b=("weight", weight),
        scale=("weight_scale", weight_scale),
        token_scale=("x_scale", x_scale),
        assist=("weight_assist_matrix", weight_assist_matrix),
        **_groups(group_list, group_list_type),
    )


def read_weight_quant(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
    **others: Any,
) -> Call | str:
    if why := _refused_option(others):
        return why
    if quant_scale is not None or quant_offset is not None:
        return "quant_scale and quant_offset: a kernel's output has the type of x"
    if x.dtype not in _FLOATS:
        return "x: a kernel takes fp16 or bf16"
    if antiquant_scale.dtype != x.dtype:
        return "antiquant_scale: a kernel takes the type of x"
    is_by_k = weight.dim() == 2 and weight.shape[:1] == x.shape[-1:]  # not int4 packed along K
    if not is_by_k or weight.dtype not in (torch.int8, torch.int32):
        return "weight: a kernel takes (K, N) in int8, or (K, N / 8) in int32"
    return _call(
        x.dtype,
        {"scale_k": antiquant_group_size},
        a=("x", x),
        b=("weight", weight),
        scale=("antiquant_scale", antiquant_scale),
        weight_offset=("antiquant_offset", antiquant_offset),
        bias=("bias", bias),
    )


def read_w4a8(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    output_dtype: torch.dtype | int | None = None,
    group_sizes: Sequence[int] | None = None,
    **others: Any,
) -> Call | str:
    """Of npu_quant_matmul."""
    if why := _refused_option(others):
        return why
    if x1.dtype != torch.int8 or x2.dtype != torch.int32 or x2.dim() != 2:
        return "x1 and x2: a kernel takes int8, and one matrix of int4 in int32"
    return _call(
        output_dtype,
        {"scale_k": group_sizes[-1]} if group_sizes and group_sizes[-1] else {},
        a=("x1", x1),
        b=("x2", x2),
        scale=("scale", scale),
        assist=("offset", offset),
        token_scale=("pertoken_scale", pertoken_scale),
    )


def problem_of(call: Call) -> tuple[Problem, set[str]]:
    """And the operands that a kernel needs a copy of. Reads no data."""
    (m, k), weights, n = call.tensors("a")[0].shape, call.tensors("b"), call.n
    a, b, listed = (
        call.tensors("a")[0],
        weights[0],
        next((kind for kind in _GROUP_LISTS if f"group_{kind}" in call.operands), None),
    )
    groups = (len(weights) if b.dim() == 2 else len(b)) if listed else 0
    layout_b, is_in_place = _weight_layout(call, k)
    types = {name: str(tensors[0].dtype) for name, (_, tensors) in call.operands.items()}
    scales = sum(x.numel() for x in call.tensors("scale")) // max(groups, 1)
    fields = dict(call.fields)
    scale_k = _scale_k(k, max(scales // max(n, 1), 1), fields.pop("scale_k", None))
    problem = Problem(
        m=m,
        n=n,
        k=k,
        dtype=types["a"],
        weight_dtype="int4"
        if b.dtype == torch.int32
        else types["b"]
        if b.dtype != a.dtype
        else None,
        out_dtype=str(call.out_dtype),
        layout_b=layout_b,
        groups=groups,
        group_list=listed or "ends",
        weight_list=groups > 0
        and (b.dim() == 2 or any(len(x) > 1 for _, x in call.operands.values())),
        bias=types.get("bias"),
        scale=None
        if not scales
        else "channel"
        if scales > 1 or "weight_offset" in types
        else "tensor",
        scale_dtype=types.get("scale", "fp32"),
        scale_k=scale_k if scales > n else None,
        weight_offset="weight_offset" in types,
        token_scale="token_scale" in types,
        batch_invariant=is_invariant(None, a.device),
        **fields,
    )
    _check(call, problem)
    scattered = {
        name
        for name, (_, tensors) in call.operands.items()
        if name != "b" and not all(x.is_contiguous() and packing_of(x) is None for x in tensors)
    }
    scattered |= {name for name in ("scale", "weight_offset") if is_spread(call, problem, name)}
    return problem, scattered if is_in_place else scattered | {"b"}


def _scale_k(k: int, rows: int, stated: int | None) -> int:
    """Some calls state their group size, with 0 for all of K. The others leave it to the scales."""
    if k and stated is not None and (wanted := ceil_div(k, stated or k)) != rows:
        raise UserError(
            f"a group size of {stated} at K = {k} takes {wanted} rows of scales, and got {rows}"
        )
    return stated or ceil_div(k, rows)


def is_spread(call: Call, problem: Problem, name: str) -> bool:
    """One scale and offset for all channels, which a kernel takes as one for each."""
    is_single = [x.numel() for x in call.tensors(name)] == [1]
    return is_single and problem.weight_offset and not problem.groups and problem.n > 1


def _weight_layout(call: Call, k: int) -> tuple[str, bool]:
    """And whether the weights can be read where they lie."""
    name, (b, *others) = call.operands["b"]
    looks = b.shape, b.stride(), packing_of(b)
    if any((x.shape, x.stride(), packing_of(x)) != looks for x in others) or (
        others and b.dim() > 2
    ):
        raise UserError(f"{name}: a list holds one matrix for each expert, all of one layout")
    fractals = ceil_div(k, 16), 16, 32 // b.element_size()
    if b.shape[2:] != fractals if b.dim() == 5 else b.shape[-2] != k:
        raise UserError(f"{name}: its shape {tuple(b.shape)} does not fit K = {k}")
    if b.dim() == 5:
        return "nz", b.is_contiguous()
    if (packed := looks[2]) is None:
        layout, gap = placement(b, tuple(b.shape[:-2]))
        return ("row", False) if layout == "col" and b.dtype == torch.int32 else (layout, gap == 0)
    if (found := nz_layout(b, packed)) is None:
        raise UserError(f"{name}: a part of a FRACTAL_NZ tensor cannot be read")
    return found, True


def _check(call: Call, problem: Problem) -> None:
    device = call.tensors("a")[0].device
    expected = {x.name: x for x in problem.tensors() if x.name not in (*OUTPUTS, "group_offsets")}
    if "assist" in expected.keys() - call.operands.keys():
        raise UserError("int4 weights for int8 need their assist matrix, 8 * sum(weight * scale)")
    if "scale" in expected.keys() - call.operands.keys():
        raise UserError("quantised weights need their scale")
    for name, (own, tensors) in call.operands.items():
        if name not in expected:
            raise UserError(f"{own}: it was given, but {problem} has none")
        tensor = expected[name]
        dtype = tensors[0].dtype if name == "b" else TORCH_DTYPES[tensor.dtype]
        for x in tensors:
            if x.device != device:
                raise UserError(f"{own} is on {x.device}, and the input on {device}")
            if x.dtype != dtype and (x.dtype, dtype) != (torch.uint64, torch.int64):
                raise UserError(f"{own}: expected {dtype}, got {x.dtype}")
        shape = tensor.shape[1:] if len(tensors) > 1 else tensor.shape
        fits = len(tensors) in (1, tensor.count) and all(
            x.numel() == math.prod(shape) and _extents(x.shape) == _extents(shape) for x in tensors
        )
        if not (fits or name == "b" or is_spread(call, problem, name)):
            raise UserError(f"{own}: expected the shape {shape}, got {tuple(tensors[0].shape)}")


def _extents(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
