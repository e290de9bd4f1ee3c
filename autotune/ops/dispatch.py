"""From a call's tensors to a launch. All decisions are made once for each set of shapes."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from autotune.cache.memo import ENVIRON, memo
from autotune.ops.choice import is_tuned, parse_use
from autotune.ops.inference import Gemm, Operands, Shape, describe, output_dtype, output_shape
from autotune.ops.kernels import NotPrepared, chip_of, kernel_for
from autotune.ops.loading import Launch
from autotune.runtime.library import plain_library_call
from autotune.runtime.tensors import TORCH_DTYPES, packing_of
from autotune.space import Problem

Route = Callable[..., Tensor]  # takes the six of `Operands`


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
