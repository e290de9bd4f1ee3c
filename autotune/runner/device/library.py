"""The vendor library's call for a problem: what a tuned kernel has to beat."""

import functools
from collections.abc import Callable

import torch

from autotune.runner.device.tensors import TORCH_DTYPES, unpack
from autotune.space import Problem

FRACTAL_NZ = 29

Operands = dict[str, torch.Tensor]  # as `named_views` gives them
Gemm = Callable[[], torch.Tensor]

_PACKABLE = (torch.int64, torch.float32)
_FLOATS = (torch.float32, torch.bfloat16)
# npu_quant_matmul on int8, by output type and whether there are per-token scales: the types that it
# takes as scale, and as bias. From its manual's table for Atlas A2, and its own argument checks.
QUANT_TYPES: dict[object, tuple[tuple[torch.dtype, ...], tuple[torch.dtype, ...]]] = {
    (torch.int8, False): (_PACKABLE, (torch.int32,)),
    (torch.int32, False): (_FLOATS, (torch.int32,)),
    (torch.float16, False): (_PACKABLE, (torch.int32,)),
    (torch.float16, True): ((torch.float32,), (torch.int32, torch.float16, *_FLOATS)),
    (torch.bfloat16, False): (_FLOATS, (torch.int32, *_FLOATS)),
    (torch.bfloat16, True): (_FLOATS, (torch.int32, *_FLOATS)),
}


def has_library_call(problem: Problem, device_type: str) -> bool:
    if problem.accumulate or problem.triangle or problem.layout_c != "row":
        return False
    if problem.dtype != "int8" and problem.out_dtype != problem.dtype:
        return False
    if device_type == "npu" and problem.dtype == "int8" and not problem.groups:
        output = TORCH_DTYPES[problem.out_dtype], problem.token_scale
        scales, biases = QUANT_TYPES.get(output, ((), ()))
        takes_bias = not problem.bias or TORCH_DTYPES[problem.bias] in biases
        return takes_bias and TORCH_DTYPES[problem.scale_dtype] in scales
    if device_type == "npu":
        return problem.bias in (None, problem.dtype) or problem.groups > 0
    if problem.groups or problem.scale or problem.tensors()[1].is_packed:
        return False
    if problem.dtype == "int8":
        # torch._int_mm has these limits on CUDA.
        sizes = problem.m > 16 and problem.n % 8 == 0 and problem.k % 8 == 0
        return sizes and problem.batch == 1 and not problem.bias
    return problem.bias in (None, problem.dtype)


def library_call(problem: Problem, operands: Operands) -> Gemm:
    """The call returns its result. Weights are brought into their format beforehand."""
    if problem.tensors()[1].is_packed:
        operands = operands | {"b": _as_fractal_nz(problem, operands["b"])}
    if problem.groups:
        call = _grouped(problem, operands)
    elif problem.dtype != "int8":
        call = _float(problem, operands)
    elif operands["a"].device.type == "npu":
        call = _quantised(problem, operands)
    else:
        call = functools.partial(torch._int_mm, operands["a"], operands["b"])
    return (lambda: call().relu_()) if problem.relu else call


def _as_fractal_nz(problem: Problem, packed: torch.Tensor) -> torch.Tensor:
    """The library knows an NZ weight by a mark on its storage, which only its own cast sets."""
    import torch_npu

    torch_npu.npu.config.allow_internal_format = True
    stored = unpack(problem.tensors()[1], packed.cpu()).to(packed.device)
    weight: torch.Tensor = torch_npu.npu_format_cast(stored, FRACTAL_NZ)
    if torch_npu.get_npu_format(weight) != FRACTAL_NZ:
        raise RuntimeError("npu_format_cast did not give a FRACTAL_NZ tensor")
    return weight.mT if problem.layout_b == "nz_col" else weight


def _float(problem: Problem, operands: Operands) -> Gemm:
    if not problem.bias:
        return functools.partial(torch.matmul, operands["a"], operands["b"])
    fused = torch.addmm if problem.batch == 1 else torch.baddbmm
    return functools.partial(fused, operands["bias"], operands["a"], operands["b"])


def _quantised(problem: Problem, operands: Operands) -> Gemm:
    # The call wants a scale even for int32 output, which it leaves unscaled.
    scale = operands["scale"] if problem.scale else torch.ones(1, device=operands["a"].device)
    if scale.dtype == torch.float32 and problem.scale and problem.fixpipe_limit is None:
        scale = torch.ops.npu.npu_trans_quant_param(scale)  # or every call would pack it again
    return functools.partial(
        torch.ops.npu.npu_quant_matmul,  # a program may have bound torch_npu's name to ours
        operands["a"],
        operands["b"],
        scale,
        pertoken_scale=operands.get("token_scale"),
        bias=operands.get("bias"),
        output_dtype=TORCH_DTYPES[problem.out_dtype],
    )


def _grouped(problem: Problem, operands: Operands) -> Gemm:
    import torch_npu

    names = {"bias": "bias", "scale": "scale", "token_scale": "per_token_scale"}
    fused = {theirs: [operands[ours]] for ours, theirs in names.items() if ours in operands}
    return lambda: torch_npu.npu_grouped_matmul(
        [operands["a"]],
        [operands["b"]],
        group_list=operands["group_ends"],
        split_item=2,  # one output tensor
        group_type=0,  # along M
        output_dtype=TORCH_DTYPES[problem.out_dtype],
        **fused,
    )[0]
