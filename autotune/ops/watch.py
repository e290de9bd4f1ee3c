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
from autotune.ops import calls
from autotune.ops.calls import Call, problem_of
from autotune.ops.inference import Operands, Options, describe, output_shape
from autotune.runtime.library import is_packed_first, w8a8_output
from autotune.space import Problem

Listener = Callable[[Problem | str], object]  # text says why a GEMM is no Problem

listeners: tuple[Listener, ...] = ()
_libraries: list[torch.library.Library] = []
_lock = threading.Lock()
_thread = threading.local()


class MatmulCall(NamedTuple):
    operands: Operands
    options: Options = Options()


Reader = Callable[..., MatmulCall | Call]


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
    if keywords.get("scale") is not None or keywords.get("batch_split_factor", 1) != 1:
        raise UserError("npu_transpose_batchmatmul: scale and batch_split_factor are not supported")
    return MatmulCall(Operands(a.permute(*perm_x1 or (0, 1, 2)), b), Options(interleaves=True))


def _served(name: str, read: Callable[..., Call | None]) -> Reader:
    def served(*args: Any, **keywords: Any) -> Call:
        if (call := read(*args, **keywords)) is None:
            raise UserError(f"{name}: no kernel takes such arguments")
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
_SERVED: dict[str, Callable[..., Call | None]] = {
    "autotune::grouped_matmul": calls.read_grouped,
    "autotune::grouped_matmul_swiglu_quant": calls.read_swiglu,
    "autotune::weight_quant_matmul": calls.read_weight_quant,
    "autotune::w4a8_matmul": calls.read_w4a8,
    "npu::npu_grouped_matmul": calls.read_grouped,
    "npu::npu_grouped_matmul_swiglu_quant_v2": calls.read_swiglu,
    "npu::npu_weight_quant_batchmatmul": calls.read_weight_quant,
}
# By overload. One that this torch lacks is never called.
GEMM_OPS: dict[str, Reader] = {
    **{f"aten::{name}{form}": read for name, read in _ATEN.items() for form in ("", ".out")},
    **{f"aten::{name}_": _added for name in _ADDING},
    "aten::_grouped_mm": _grouped,
    "autotune::matmul": _ours,
    "npu::npu_linear": _linear,
    "npu::npu_quant_matmul": _npu_quantised,
    "npu::npu_transpose_batchmatmul": _npu_transposed,
    **{name: _served(name.partition("::")[2], read) for name, read in _SERVED.items()},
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
        found = GEMM_OPS[qualified](*args, **kwargs)
        if isinstance(found, Call):
            a = found.tensors("a")[0]
            if isinstance(a, FakeTensor) or not a.numel():
                return None
            return problem_of(found)[0]
        x, options = found
        if any(each.layout != torch.strided or each.is_nested for each in x.given().values()):
            return "an operand is not a dense tensor"
        if isinstance(x.a, FakeTensor) or 0 in (*output_shape(x, options), x.a.shape[-1]):
            return None
        return describe(x, options).usual
    except UserError as error:
        return str(error)
