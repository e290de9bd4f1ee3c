"""`autotune.matmul`, and `torch.ops.autotune.matmul`, which is how torch's machinery sees it."""

from typing import Any

import torch
from torch import Tensor

from autotune.ops import watch
from autotune.ops.dispatch import run
from autotune.ops.inference import Operands, output_dtype, output_shape

_PLAIN = {Tensor, torch.nn.Parameter}


def matmul(
    a: Tensor,
    b: Tensor,
    *,
    bias: Tensor | None = None,
    scale: Tensor | float | None = None,
    token_scale: Tensor | None = None,
    group_ends: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    relu: bool = False,
    use: str | None = None,
    chip: str | None = None,
) -> Tensor:
    """`a @ b` with the problem's epilogue, through the best kernel. See docs/torch.md.

    On a card `use="auto"` launches a kernel only where it was measured faster than the library;
    "kernel" and "library" insist. CPU tensors run in the emulator, with the winners of `chip`.
    """
    if isinstance(scale, (float, int)):
        scale = torch.full((1,), scale, dtype=torch.float32, device=a.device)
    tensors = a, b, bias, scale, token_scale, group_ends
    call = _OP if torch.compiler.is_compiling() or _is_observed(tensors) else run
    return call(*tensors, out_dtype, relu, use, chip)


def _is_observed(tensors: tuple[Tensor | None, ...]) -> bool:
    """Whether anything needs the call to pass torch's dispatcher, which adds to our host time."""
    has_grad = torch.is_grad_enabled()
    for x in tensors:
        if x is None:
            continue
        # A view with the negative bit, such as `z.conj().imag`, holds the opposite of its values.
        if type(x) not in _PLAIN or x.is_neg() or (has_grad and x.requires_grad):
            return True
    return bool(
        watch.listeners
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def _fake(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    token_scale: Tensor | None = None,
    group_ends: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *_: object,
) -> Tensor:
    x = Operands(a, b, bias, scale, token_scale, group_ends)
    return a.new_empty(output_shape(x), dtype=output_dtype(x, out_dtype))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, relu = Operands(*inputs[:6]), inputs[7]
    ctx.is_plain = x.scale is None and x.group_ends is None
    ctx.save_for_backward(x.a, x.b, x.bias, output if relu else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Through torch's own matmul: these products are other problems, which nobody has tuned."""
    if not ctx.is_plain:
        raise NotImplementedError("autotune.matmul has no gradient with scale or group_ends")
    a, b, bias, output = ctx.saved_tensors
    grad = grad if output is None else grad * (output > 0)
    right = b if b.dim() > 1 else b[:, None]
    left = a if a.dim() > 1 and right.dim() > 2 else a.reshape(a.shape[:-1].numel(), a.shape[-1])
    batch = torch.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    grad = grad.reshape(*batch, left.shape[-2], right.shape[-1])
    found: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
    if ctx.needs_input_grad[0]:
        found[0] = (grad.to(a.dtype) @ right.mT).sum_to_size(left.shape).reshape(a.shape)
    if ctx.needs_input_grad[1]:
        found[1] = (left.mT @ grad.to(b.dtype)).sum_to_size(right.shape).reshape(b.shape)
    if bias is not None:
        found[2] = grad.flatten(0, -2).sum(0, dtype=bias.dtype).reshape(bias.shape)
    return tuple(found)


_library = torch.library.Library("autotune", "DEF")
_library.define(
    "matmul(Tensor a, Tensor b, Tensor? bias=None, Tensor? scale=None, Tensor? token_scale=None, "
    "Tensor? group_ends=None, ScalarType? out_dtype=None, bool relu=False, str? use=None, "
    "str? chip=None) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)
_library.impl("matmul", run, "CompositeExplicitAutograd")
_OP = torch.ops.autotune.matmul.default
torch.library.register_fake(_OP, _fake, lib=_library)
torch.library.register_autograd(_OP, _backward, setup_context=_save, lib=_library)
