"""`autotune.matmul` and `swap_linear`: from a call's tensors to a launch, decided once for each."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from autotune.cache.files import memo
from autotune.errors import UserError
from autotune.ops import watch
from autotune.ops.inference import (
    Gemm,
    Operands,
    Options,
    Shape,
    describe,
    is_invariant,
    output_dtype,
    output_shape,
    switches,
)
from autotune.ops.kernels import NotPrepared, chip_of, is_capturing, is_tuned, kernel_for, parse_use
from autotune.ops.loading import Launch
from autotune.runtime.library import plain_library_call
from autotune.runtime.tensors import TORCH_DTYPES, packing_of
from autotune.space import Problem, find_chip
from autotune.space.options import Real
from autotune.space.problem import FIELDS

_PLAIN = {Tensor, torch.nn.Parameter}

Route = Callable[..., Tensor]  # takes the six of `Operands`

Model = TypeVar("Model", bound=nn.Module)

_SCALE = Real("One scale for the whole tensor.", -math.inf, math.inf)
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
    swiglu: bool = False,
    swiglu_limit: float = 0.0,
    perm_y: Sequence[int] | None = None,
    batch_invariant: bool | None = None,
    precision: str | None = None,
    use: str | None = None,
    chip: str | None = None,
) -> Tensor:
    """`a @ b` with the problem's epilogue, through the best kernel. See docs/torch.md.

    On a card `use="auto"` launches a kernel only where it was measured faster than the library;
    "kernel" and "library" insist. CPU tensors run in the emulator, with the winners of `chip`.
    """
    if type(relu) is not bool or type(swiglu) is not bool:  # or "no" would count as true
        relu, swiglu = _spelt("relu", relu or False), _spelt("swiglu", swiglu or False)
    if batch_invariant is not None and type(batch_invariant) is not bool:
        batch_invariant = _spelt("batch_invariant", batch_invariant)
    if out_dtype is not None and not isinstance(out_dtype, torch.dtype):
        out_dtype = TORCH_DTYPES[_spelt("out_dtype", out_dtype)]
    if scale is not None and not isinstance(scale, Tensor):
        number = scale if isinstance(scale, (float, int)) else _SCALE.parse("scale", scale)
        scale = torch.full((1,), number, dtype=torch.float32, device=a.device)
    interleaves = perm_y is not None and _interleaves(perm_y)
    if torch._C._is_any_autocast_enabled() and out_dtype is None:
        a, b, bias = _autocast(a, b, bias)
    tensors = a, b, bias, scale, token_scale, group_ends
    refuse_tangents(tensors)
    call = _OP if torch.compiler.is_compiling() or is_observed(tensors) else run
    fused = swiglu, swiglu_limit, interleaves
    return call(*tensors, out_dtype, relu, use, chip, *fused, batch_invariant, precision)


def _interleaves(perm_y: Sequence[int]) -> bool:
    order = tuple(perm_y) if isinstance(perm_y, Iterable) else None
    if order not in ((0, 1, 2), (1, 0, 2)):
        raise UserError(f"perm_y: expected (1, 0, 2), got {perm_y}")
    return order == (1, 0, 2)


def _spelt(name: str, value: object) -> Any:
    return FIELDS[name].parse(name, value)


def _autocast(a: Tensor, b: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    kind = a.device.type
    is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    if not (is_on and a.dtype in _DTYPES and b.dtype in _DTYPES):
        return a, b, bias
    dtype = torch.get_autocast_dtype(kind)
    return a.to(dtype), b.to(dtype), None if bias is None else bias.to(dtype)


def refuse_tangents(tensors: Sequence[Tensor | None]) -> None:
    """torch would give a custom op a derivative of zero, without a word."""
    if forward_ad._current_level >= 0 and (
        torch._C._are_functorch_transforms_active()
        or any(x is not None and forward_ad.unpack_dual(x).tangent is not None for x in tensors)
    ):
        raise NotImplementedError(
            "autotune's ops have no forward-mode derivative (jvp, jacfwd); use torch.matmul there"
        )


def check_scales(problem: Problem, scales: Sequence[Tensor]) -> None:
    """Reading them makes the host wait for a card, so there only a sign that matters is checked."""
    for x in scales:
        if x.is_cpu or (problem.needs_positive_scales and not is_capturing()):
            x = x.cpu()
            if is_packed := x.dtype == torch.int64:
                problem.check_packed_scales(x)
            problem.check_scales(x.int().view(torch.float32) if is_packed else x.float())


def is_observed(tensors: tuple[Tensor | None, ...]) -> bool:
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
    x, options = Operands(*arguments[:6]), Options(*arguments[6:])
    return x.a.new_empty(output_shape(x, options), dtype=output_dtype(x, options.out_dtype))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.options = Operands(*inputs[:6]), Options(*inputs[6:])
    ctx.is_plain = x.scale is None and x.group_ends is None and not ctx.options.swiglu
    ctx.save_for_backward(x.a, x.b, x.bias, output if ctx.options.relu else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Through torch's own matmul: these products are other problems, which nobody has tuned."""
    if not ctx.is_plain:
        raise NotImplementedError(
            "autotune.matmul has no gradient with scale, group_ends or swiglu"
        )
    a, b, bias, output = ctx.saved_tensors
    grad = grad if output is None else grad * (output > 0)
    grad = grad.transpose(0, 1) if ctx.options.interleaves else grad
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


def run(*arguments: Any) -> Tensor:
    """Takes `Operands` and then `Options`. Every call passes here, so it only finds its route."""
    tensors: Any = (*arguments, None, None, None, None)[:6]
    options = arguments[6:]
    looks = [x is None or (x.shape, x.stride(), x.dtype, x.device) for x in tensors]
    key = (run, options, switches(), packing_of(tensors[0]), packing_of(tensors[1]), *looks)
    routes = memo.answers()
    route: Route | None = routes.get(key)
    if route is None:
        x, asked = Operands(*tensors), Options(*options)
        try:
            route = routes[key] = _route(x, asked)
        except NotPrepared as error:  # for this call only, so the route is not kept
            error.give_way()
            route = _route(x, asked._replace(use="library"))
    return route(*tensors)


def _route(x: Operands, options: Options) -> Route:
    use, shape, device = parse_use(options.use), output_shape(x, options), x.a.device
    dtype = output_dtype(x, options.out_dtype)
    if not math.prod(shape) or x.a.is_meta:
        return lambda *_: torch.empty(shape, dtype=dtype, device=device)
    if not x.a.shape[-1]:  # a sum of no terms still gets its bias
        return lambda *tensors: run(*_with_zero_term(Operands(*tensors)), *options)
    gemm, chip = describe(x, options), chip_of(device, options.chip)
    problem = as_tuned(gemm, chip)
    if launch := kernel_for(problem, device, use, chip):
        return kernel_route(launch, gemm, problem, shape, device)
    return _library_route(gemm, shape)


def as_tuned(gemm: Gemm, chip: str) -> Problem:
    """With the operands' gaps or without, whichever has a winner."""
    return next((each for each in (gemm.strided, gemm.problem) if is_tuned(each, chip)), gemm.usual)


def _with_zero_term(x: Operands) -> Operands:
    b_shape = (*x.b.shape[:-2], 1, *x.b.shape[1:][-1:])
    return x._replace(a=x.a.new_zeros(*x.a.shape[:-1], 1), b=x.b.new_zeros(b_shape))


def kernel_route(
    launch: Launch, gemm: Gemm, problem: Problem, shape: Shape, device: torch.device
) -> Route:
    m, dtype = problem.m, TORCH_DTYPES[problem.out_dtype]
    checks_ends = device.type == "cpu"  # on a card that would wait for it
    checks_scales = problem.scale and (checks_ends or problem.needs_positive_scales)

    def route(a: Tensor, b: Tensor, *vectors: Tensor | None) -> Tensor:
        if checks_ends and vectors[-1] is not None:
            problem.check_group_list("group_ends", vectors[-1].flatten().tolist())
        if checks_scales and vectors[1] is not None:
            check_scales(problem, [vectors[1]])
        c = torch.empty(size=shape, dtype=dtype, device=device)  # by keyword it parses faster
        if not launch(m, a, b, c, *[x for x in vectors if x is not None]):
            raise RuntimeError(f"the kernel for {problem} could not be launched")
        return c

    if names := gemm.to_copy(problem):
        return lambda *tensors: route(*gemm.with_copies(Operands(*tensors), names))
    return route


def _library_route(gemm: Gemm, shape: Shape) -> Route:
    def route(*tensors: Tensor | None) -> Tensor:
        c: Tensor = plain_library_call(gemm.problem, gemm.folded(tensors))()
        c = c.transpose(0, 1) if gemm.problem.interleave_c else c
        return c if c.shape == shape else c.view(shape)

    return route


# How torch's machinery sees it.
library = torch.library.Library("autotune", "DEF")
# Without a tag for strides, torch 2.6's Inductor copies each weight. It has only the weaker one.
_TAG_NAMES = "pt2_compliant_tag", "needs_exact_strides", "needs_fixed_stride_order"
TAGS = [getattr(torch.Tag, name) for name in _TAG_NAMES if hasattr(torch.Tag, name)]
library.define(
    "matmul(Tensor a, Tensor b, Tensor? bias=None, Tensor? scale=None, Tensor? token_scale=None, "
    "Tensor? group_ends=None, ScalarType? out_dtype=None, bool relu=False, str? use=None, "
    "str? chip=None, bool swiglu=False, float swiglu_limit=0., bool interleaves=False, "
    "bool? batch_invariant=None, str? precision=None) -> Tensor",
    tags=TAGS,
)
library.impl("matmul", run, "CompositeExplicitAutograd")
_OP = torch.ops.autotune.matmul.default
torch.library.register_fake(_OP, _fake, lib=library)
torch.library.register_autograd(_OP, _backward, setup_context=_save, lib=library)


class TunedLinear(nn.Linear):
    use: str | None = None
    chip: str | None = None
    batch_invariant: bool | None = None

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if torch._C._is_any_autocast_enabled():
            if not (self.use == "kernel" or is_invariant(self.batch_invariant, input.device)):
                return super().forward(input)
            input, weight, bias = _autocast(input, weight, bias)  # type: ignore[assignment]
        is_ours = input.dtype == weight.dtype and weight.dtype in _DTYPES and not input.is_nested
        if not is_ours or forward_ad._current_level >= 0:
            return super().forward(input)
        return matmul(
            input,
            weight.t(),
            bias=bias,
            use=self.use,
            chip=self.chip,
            batch_invariant=self.batch_invariant,
        )


def swap_linear(
    model: Model,
    *,
    use: str | None = None,
    chip: str | None = None,
    batch_invariant: bool | None = None,
) -> Model:
    """Makes every `nn.Linear` of `model` call `matmul`, in place, and returns the model.

    Only the layers' class changes, so hooks, tied weights and the state dict stay as they are.
    Subclasses, and sharded or quantised weights, multiply in their own way and are left alone.
    """
    if not isinstance(model, nn.Module):
        raise UserError(f"model: expected a torch.nn.Module, got {type(model).__name__}")
    options = {
        "use": use and parse_use(use),
        "chip": chip and find_chip(chip).name,
        "batch_invariant": batch_invariant,
    }
    plain = [
        layer
        for layer in model.modules()
        if type(layer) in (nn.Linear, TunedLinear) and type(layer.weight) is nn.Parameter
    ]
    for layer in plain:
        layer.__class__ = TunedLinear
        vars(layer).update(options)
    if not plain:
        matrices = (x for x in model.modules() if getattr(getattr(x, "weight", 0), "ndim", 0) == 2)
        kinds = ", ".join(sorted({type(layer).__name__ for layer in matrices})) or "none"
        warnings.warn(
            f"swap_linear swapped nothing: {type(model).__name__} has no plain nn.Linear (its "
            f"layers with a matrix: {kinds}). In vLLM, set AUTOTUNE_VLLM=1 instead.",
            stacklevel=2,
        )
    return model
