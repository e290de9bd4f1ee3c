"""Tells listeners of every GEMM that torch runs here, as the `matmul` call that would replace it.

A dispatch mode would see one thread, slow every other op and switch torch.compile off. So the
GEMM ops alone get a kernel at BackendSelect, the last stop before any device's own.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from autotune.errors import UserError
from autotune.ops.inference import Operands, describe, output_shape
from autotune.runtime.library import OUTPUTS, is_packed_first, w8a8_output
from autotune.space import Problem

Listener = Callable[[Problem | str], object]  # text says why a GEMM is no Problem

listeners: tuple[Listener, ...] = ()
_libraries: list[torch.library.Library] = []
_lock = threading.Lock()
_thread = threading.local()


class MatmulCall(NamedTuple):
    operands: Operands
    out_dtype: torch.dtype | None = None
    relu: bool = False


def _product(a: Tensor, b: Tensor, **_: Any) -> MatmulCall:
    return MatmulCall(Operands(a, b))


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
    return MatmulCall(Operands(*arguments[:6]), *arguments[6:8])


def _npu_quantised(x1: Tensor, x2: Tensor, scale: Tensor, **keywords: Any) -> MatmulCall:
    names = "offset", "pertoken_scale", "bias", "output_dtype"
    offset, tokens, bias, output_dtype = (keywords.pop(name, None) for name in names)
    out = w8a8_output(x1, x2, scale, offset, tokens, bias, output_dtype)
    if out is None or keywords:
        raise UserError("npu_quant_matmul: only W8A8 is supported")
    if is_packed_first(scale, tokens, out):
        scale = _as_int64(scale if offset is None or len(offset) == 1 else offset)
    return MatmulCall(Operands(x1, x2, bias, None if out == torch.int32 else scale, tokens), out)


def _npu_grouped(x: list[Tensor], weight: list[Tensor], **keywords: Any) -> MatmulCall:
    if len(x) != 1 or len(weight) != 1 or keywords.get("group_type") != 0:
        raise UserError("npu_grouped_matmul: only one x and one weight, cut along M, is supported")
    vectors = [(keywords.get(name) or [None])[0] for name in ("bias", "scale", "per_token_scale")]
    out = OUTPUTS.get(keywords.get("output_dtype")) if x[0].dtype == torch.int8 else None
    return MatmulCall(Operands(x[0], weight[0], *vectors, keywords.get("group_list")), out)  # type: ignore[call-arg]


def _as_int64(tensor: Tensor) -> Tensor:
    """Only its looks count."""
    return torch.empty(tensor.shape, dtype=torch.int64, device=tensor.device)


_ADDING = ("addmm", "baddbmm", "addbmm", "addmv")  # these also work in place
# torch_npu has kernels for linear and matmul. Elsewhere they may arrive as the other ops.
_ATEN: dict[str, Callable[..., MatmulCall]] = {"linear": _linear}
_ATEN |= dict.fromkeys(("matmul", "mm", "bmm", "mv", "_int_mm"), _product)
_ATEN |= dict.fromkeys((*_ADDING, "_addmm_activation"), _added)
# By overload. One that this torch lacks is never called.
GEMM_OPS: dict[str, Callable[..., MatmulCall]] = {
    **{f"aten::{name}{form}": read for name, read in _ATEN.items() for form in ("", ".out")},
    **{f"aten::{name}_": _added for name in _ADDING},
    "aten::_grouped_mm": _grouped,
    "autotune::matmul": _ours,
    "npu::npu_linear": _linear,
    "npu::npu_quant_matmul": _npu_quantised,
    "npu::npu_grouped_matmul": _npu_grouped,
}


def add(listener: Listener) -> None:
    global listeners
    with _lock:
        if not listeners:
            _libraries.extend(map(_hook, GEMM_OPS))
        listeners = (*listeners, listener)


def remove(listener: Listener) -> None:
    global listeners
    with _lock:
        listeners = tuple(other for other in listeners if other != listener)
        while _libraries and not listeners:
            _libraries.pop()._destroy()


def _hook(qualified: str) -> torch.library.Library:
    namespace, _, name = qualified.partition("::")
    library = torch.library.Library(namespace, "IMPL")
    kernel = functools.partial(torch.compiler.disable(_pass_on), qualified)  # or it gets traced
    library.impl(name, kernel, "BackendSelect", with_keyset=True)
    return library


def _pass_on(qualified: str, keys: Any, *args: Any, **kwargs: Any) -> Any:
    is_nested = getattr(_thread, "is_inside", False)  # an op that is made of others counts once
    _thread.is_inside = True
    try:
        op = torch._library.utils.lookup_op(qualified)
        result = op.redispatch(keys.remove(torch.DispatchKey.BackendSelect), *args, **kwargs)
        if not is_nested and (found := _problem(qualified, args, kwargs)):
            for listener in listeners:
                listener(found)
        return result
    finally:
        _thread.is_inside = is_nested


def _problem(qualified: str, args: Any, kwargs: Any) -> Problem | str | None:
    """None if nothing is multiplied, as when torch.compile only traces the call."""
    try:
        x, out_dtype, relu = GEMM_OPS[qualified](*args, **kwargs)
        if any(each.layout != torch.strided or each.is_nested for each in x.given().values()):
            return "an operand is not a dense tensor"
        if isinstance(x.a, FakeTensor) or 0 in (*output_shape(x), x.a.shape[-1]):
            return None
        return describe(x, out_dtype, relu).problem
    except UserError as error:
        return str(error)
