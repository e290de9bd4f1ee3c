"""`autotune.matmul` and `swap_linear`: from a call's tensors to a launch, decided once for each."""

import math
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from autotune.cache.files import ENVIRON, memo
from autotune.ops import watch
from autotune.ops.inference import Gemm, Operands, Shape, describe, output_dtype, output_shape
from autotune.ops.kernels import NotPrepared, chip_of, is_tuned, kernel_for, parse_use
from autotune.ops.loading import Launch
from autotune.runtime.library import plain_library_call
from autotune.runtime.tensors import TORCH_DTYPES, packing_of
from autotune.space import Problem, find_chip

_PLAIN = {Tensor, torch.nn.Parameter}

Route = Callable[..., Tensor]  # takes the six of `Operands`

Model = TypeVar("Model", bound=nn.Module)

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)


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


def _fake(*arguments: Any) -> Tensor:
    """torch leaves out the last arguments where they have their defaults."""
    x, out_dtype = Operands(*arguments[:6]), arguments[6] if arguments[6:] else None
    return x.a.new_empty(output_shape(x), dtype=output_dtype(x, out_dtype))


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


def run(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    token_scale: Tensor | None = None,
    group_ends: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    relu: bool = False,
    use: str | None = None,
    chip: str | None = None,
) -> Tensor:
    """Every call passes here, so it does no more than find its route."""
    tensors = a, b, bias, scale, token_scale, group_ends
    looks = [x is None or (x.shape, x.stride(), x.dtype, x.device) for x in tensors]
    asked = use or ENVIRON.get(b"AUTOTUNE_USE")
    key = (run, out_dtype, relu, asked, chip, packing_of(a), packing_of(b), *looks)
    routes = memo.answers()
    route: Route | None = routes.get(key)
    if route is None:
        x, use = Operands(*tensors), parse_use(use)
        try:
            route = routes[key] = _route(x, out_dtype, relu, use, chip)
        except NotPrepared as error:  # for this capture only, so the route is not kept
            if not error.has_library:
                raise
            warnings.warn(f"{error}. The graph calls the library instead.", stacklevel=1)
            route = _route(x, out_dtype, relu, "library", chip)
    return route(*tensors)


def _route(
    x: Operands, out_dtype: torch.dtype | None, relu: bool, use: str, chip: str | None
) -> Route:
    shape, dtype, device = output_shape(x), output_dtype(x, out_dtype), x.a.device
    if not math.prod(shape) or x.a.is_meta:
        return lambda *_: torch.empty(shape, dtype=dtype, device=device)
    if not x.a.shape[-1]:  # a sum of no terms still gets its bias
        return lambda *tensors: run(*_with_zero_term(Operands(*tensors)), dtype, relu, use, chip)
    gemm, chip = describe(x, dtype, relu), chip_of(device, chip)
    problem = gemm.strided if is_tuned(gemm.strided, chip) else gemm.problem
    launch = kernel_for(problem, device, use, chip)
    if launch is None:
        return _library_route(gemm, shape)
    route = _kernel_route(launch, problem, shape, device)
    if names := gemm.to_copy(problem):
        return lambda *tensors: route(*gemm.with_copies(Operands(*tensors), names))
    return route


def _with_zero_term(x: Operands) -> Operands:
    b_shape = (*x.b.shape[:-2], 1, *x.b.shape[1:][-1:])
    return x._replace(a=x.a.new_zeros(*x.a.shape[:-1], 1), b=x.b.new_zeros(b_shape))


def _kernel_route(launch: Launch, problem: Problem, shape: Shape, device: torch.device) -> Route:
    m, dtype = problem.m, TORCH_DTYPES[problem.out_dtype]

    def route(a: Tensor, b: Tensor, *vectors: Tensor | None) -> Tensor:
        c = torch.empty(size=shape, dtype=dtype, device=device)  # by keyword it parses faster
        if not launch(m, a, b, c, *[x for x in vectors if x is not None]):
            raise RuntimeError(f"the kernel for {problem} could not be launched")
        return c

    return route


def _library_route(gemm: Gemm, shape: Shape) -> Route:
    def route(*tensors: Tensor | None) -> Tensor:
        c = plain_library_call(gemm.problem, gemm.folded(tensors))()
        return c if c.shape == shape else c.view(shape)

    return route


# How torch's machinery sees it.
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


class TunedLinear(nn.Linear):
    use: str | None = None
    chip: str | None = None

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        is_ours = input.dtype == weight.dtype and weight.dtype in _DTYPES and not input.is_nested
        if not is_ours or torch._C._is_any_autocast_enabled():
            return super().forward(input)
        return matmul(input, weight.t(), bias=self.bias, use=self.use, chip=self.chip)


def swap_linear(model: Model, *, use: str | None = None, chip: str | None = None) -> Model:
    """Makes every `nn.Linear` of `model` call `matmul`, in place, and returns the model.

    Only the layers' class changes, so hooks, tied weights and the state dict stay as they are.
    Subclasses, and sharded or quantised weights, multiply in their own way and are left alone.
    """
    options = {"use": use and parse_use(use), "chip": chip and find_chip(chip).name}
    for layer in model.modules():
        if type(layer) in (nn.Linear, TunedLinear) and type(layer.weight) is nn.Parameter:
            layer.__class__ = TunedLinear
            vars(layer).update(options)
    return model
