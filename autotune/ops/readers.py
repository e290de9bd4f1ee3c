"""The GEMM ops of torch, torch_npu and vllm-ascend, each read as the call that could replace it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autotune.errors import UserError
from autotune.ops import calls
from autotune.ops.calls import Call
from autotune.ops.inference import Operands, Options
from autotune.runtime.library import is_packed_first, w8a8_output


class MatmulCall(NamedTuple):
    operands: Operands
    options: Options = Options()


Reader = Callable[..., MatmulCall | Call]


def _product(a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None, **_: Any) -> MatmulCall:
    return MatmulCall(Operands(a, b), Options(out_dtype))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, **_: Any) -> MatmulCall:
    return MatmulCall(Operands(x, weight.t(), bias))


def _added(
    addend: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1, **_: Any
) -> MatmulCall:
    """An addend that is no bias is left to a call of its own."""
    is_bias = b.dim() > 1 and addend.shape[-1:] == (addend.numel(),) == b.shape[-1:]
    return MatmulCall(Operands(a, b, addend if is_bias and beta == alpha == 1 else None))


def _grouped(a: Tensor, b: Tensor, ends: Tensor | None = None, *_: Any, **__: Any) -> MatmulCall:
    return MatmulCall(Operands(a, b, group_ends=None if ends is None else _as_int64(ends)))


def _ours(*arguments: Any) -> MatmulCall:
    return MatmulCall(Operands(*arguments[:6]), Options(*arguments[6:]))


def _npu_quantised(x1: Tensor, x2: Tensor, scale: Tensor, **keywords: Any) -> MatmulCall | Call:
    if x2.dtype == torch.int32:
        return _served("npu_quant_matmul", calls.read_w4a8)(x1, x2, scale, **keywords)
    names = "offset", "pertoken_scale", "bias", "output_dtype"
    offset, tokens, bias, output_dtype = (keywords.pop(name, None) for name in names)
    out = w8a8_output(x1, x2, scale, offset, tokens, bias, output_dtype)
    if out is None or keywords:
        raise UserError("npu_quant_matmul: only W8A8 and W4A8 are supported")
    if is_packed_first(scale, tokens, out):
        scale = _as_int64(scale if offset is None or len(offset) == 1 else offset)
    return MatmulCall(
        Operands(x1, x2, bias, None if out == torch.int32 else scale, tokens), Options(out)
    )


def _npu_transposed(a: Tensor, b: Tensor, perm_x1: Any = None, **keywords: Any) -> MatmulCall:
    b = b.permute(*keywords.pop("perm_x2", None) or (0, 1, 2))
    if tuple(keywords.pop("perm_y", None) or (1, 0, 2)) != (1, 0, 2) or keywords:
        raise UserError("npu_transpose_batchmatmul: only its permutations are supported")
    return MatmulCall(Operands(a.permute(*perm_x1 or (0, 1, 2)), b), Options(interleaves=True))


def _npu_swiglu(x: Tensor, weight: Tensor, ends: Tensor, *scales: Tensor, **more: Any) -> Any:
    return calls.read_swiglu(x, [weight], [scales[0]], scales[1], ends, **more)


def _vllm_swiglu(*args: Any, **keywords: Any) -> Call | str:
    """vllm-ascend's second version, whose options need no keywords."""
    schema = torch.ops._C_ascend.grouped_matmul_swiglu_quant_v2.default._schema
    for parameter, value in list(zip(schema.arguments, args, strict=False))[5:]:
        if (
            value is not None
            if parameter.default_value is None
            else value != parameter.default_value
        ):
            keywords[parameter.name] = value
    return calls.read_swiglu(*args[:5], **keywords)


def _served(name: str, read: Callable[..., Call | str]) -> Reader:
    def served(*args: Any, **keywords: Any) -> Call:
        if isinstance(call := read(*args, **keywords), str):
            raise UserError(f"{name}: {call}")
        return call

    return served


def _as_int64(tensor: Tensor) -> Tensor:
    """Only its looks count."""
    return torch.empty(tensor.shape, dtype=torch.int64, device=tensor.device)


_ADDING = ("addmm", "baddbmm", "addbmm", "addmv")  # these also work in place
# torch_npu has kernels for linear and matmul. Elsewhere they may arrive as the other ops.
_ATEN: dict[str, Callable[..., MatmulCall]] = {"linear": _linear}
_ATEN |= dict.fromkeys(("matmul", "mm", "bmm", "mv", "_int_mm"), _product)
_ATEN |= dict.fromkeys((*_ADDING, "_addmm_activation"), _added)
_SERVED: dict[str, Callable[..., Call | str]] = {
    "autotune::grouped_matmul": calls.read_grouped,
    "autotune::grouped_matmul_swiglu_quant": calls.read_swiglu,
    "autotune::weight_quant_matmul": calls.read_weight_quant,
    "autotune::w4a8_matmul": calls.read_w4a8,
    "npu::npu_grouped_matmul": calls.read_grouped,
    "npu::npu_grouped_matmul_swiglu_quant_v2": calls.read_swiglu,
    "npu::npu_grouped_matmul_swiglu_quant": _npu_swiglu,
    "npu::npu_weight_quant_batchmatmul": calls.read_weight_quant,
    "_C_ascend::grouped_matmul_swiglu_quant": calls.read_swiglu,
    "_C_ascend::grouped_matmul_swiglu_quant_weight_nz": calls.read_swiglu,
    "_C_ascend::grouped_matmul_swiglu_quant_weight_nz_tensor_list": calls.read_swiglu,
    "_C_ascend::grouped_matmul_swiglu_quant_v2": _vllm_swiglu,
}
# By overload. One that this torch lacks is never called.
GEMM_OPS: dict[str, Reader] = {
    **{f"aten::{name}{form}": read for name, read in _ATEN.items() for form in ("", ".out")},
    **{f"aten::{name}_": _added for name in _ADDING},
    "aten::mm.dtype": _product,
    "aten::bmm.dtype": _product,
    "aten::_grouped_mm": _grouped,
    "autotune::matmul": _ours,
    "npu::npu_linear": _linear,
    "npu::npu_quant_matmul": _npu_quantised,
    "npu::npu_transpose_batchmatmul": _npu_transposed,
    **{name: _served(name.partition("::")[2], read) for name, read in _SERVED.items()},
}
