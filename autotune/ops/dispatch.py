"""From a call's tensors to a launch. All decisions are made once for each set of shapes."""

import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from autotune.cache.memo import ENVIRON, memo
from autotune.ops.choice import is_tuned, parse_use
from autotune.ops.formats import packing_of
from autotune.ops.gemm import Gemm, Operands, Shape
from autotune.ops.inference import describe, output_dtype, output_shape
from autotune.ops.kernels import Launch, NotPrepared, chip_of, kernel_for
from autotune.runner.device.library import plain_library_call
from autotune.runner.device.tensors import TORCH_DTYPES
from autotune.space import Problem

Plan = Callable[..., Tensor]  # takes the six of `Operands`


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
    """Every call passes here, so it does no more than find its plan."""
    tensors = a, b, bias, scale, token_scale, group_ends
    looks = [x is None or (x.shape, x.stride(), x.dtype, x.device) for x in tensors]
    asked = use or ENVIRON.get(b"AUTOTUNE_USE")
    key = (run, out_dtype, relu, asked, chip, packing_of(a), packing_of(b), *looks)
    plans = memo.answers()
    plan: Plan | None = plans.get(key)
    if plan is None:
        x, use = Operands(*tensors), parse_use(use)
        try:
            plan = plans[key] = _plan(x, out_dtype, relu, use, chip)
        except NotPrepared as error:  # for this capture only, so the plan is not kept
            if not error.has_library:
                raise
            warnings.warn(f"{error}. The graph calls the library instead.", stacklevel=1)
            plan = _plan(x, out_dtype, relu, "library", chip)
    return plan(*tensors)


def _plan(
    x: Operands, out_dtype: torch.dtype | None, relu: bool, use: str, chip: str | None
) -> Plan:
    shape, dtype, device = output_shape(x), output_dtype(x, out_dtype), x.a.device
    if not math.prod(shape) or x.a.is_meta:
        return lambda *_: torch.empty(shape, dtype=dtype, device=device)
    if not x.a.shape[-1]:  # a sum of no terms still gets its bias
        return lambda *tensors: run(*_with_zero_term(Operands(*tensors)), dtype, relu, use, chip)
    gemm, chip = describe(x, dtype, relu), chip_of(device, chip)
    problem = gemm.strided if is_tuned(gemm.strided, chip) else gemm.problem
    launch = kernel_for(problem, device, use, chip)
    if launch is None:
        return _library_plan(gemm, shape)
    plan = _kernel_plan(launch, problem, shape, device)
    if names := gemm.to_copy(problem):
        return lambda *tensors: plan(*gemm.with_copies(Operands(*tensors), names))
    return plan


def _with_zero_term(x: Operands) -> Operands:
    b_shape = (*x.b.shape[:-2], 1, *x.b.shape[1:][-1:])
    return x._replace(a=x.a.new_zeros(*x.a.shape[:-1], 1), b=x.b.new_zeros(b_shape))


def _kernel_plan(launch: Launch, problem: Problem, shape: Shape, device: torch.device) -> Plan:
    m, dtype = problem.m, TORCH_DTYPES[problem.out_dtype]

    def plan(a: Tensor, b: Tensor, *vectors: Tensor | None) -> Tensor:
        c = torch.empty(size=shape, dtype=dtype, device=device)  # by keyword it parses faster
        if not launch(m, a, b, c, *[x for x in vectors if x is not None]):
            raise RuntimeError(f"the kernel for {problem} could not be launched")
        return c

    return plan


def _library_plan(gemm: Gemm, shape: Shape) -> Plan:
    def plan(*tensors: Tensor | None) -> Tensor:
        c = plain_library_call(gemm.problem, gemm.folded(tensors))()
        return c if c.shape == shape else c.view(shape)

    return plan
