"""The vendor library's call for a problem: what a tuned kernel has to beat."""

import functools
from collections.abc import Callable

import torch

from autotune.runtime.tensors import FRACTAL_NZ, TORCH_DTYPES, unpack
from autotune.space import Problem

Views = dict[str, torch.Tensor]  # as `named_views` gives them
LibraryCall = Callable[[], torch.Tensor]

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
# npu_grouped_matmul, from its manual: the bias for each input type, the scale for each output type.
_GROUPED_BIAS = {"fp16": "fp16", "bf16": "fp32", "fp32": "fp32", "int8": "int32"}
_GROUPED_SCALE = {"int8": "uint64", "bf16": "bf16", "fp16": "fp32"}
# torch_npu also takes a type as its number, and that is how its op receives one.
OUTPUTS = {None: torch.int8, 1: torch.int8, 3: torch.int32, 5: torch.float16, 15: torch.bfloat16}
_FUSED = {"bias", "scale", "token_scale", "relu"}  # the epilogue's steps that these calls have
_MOST_GROUPS = 1024
_LONGEST_ROW = 65535  # of both calls


def has_library_call(problem: Problem, device_type: str) -> bool:
    """Whether one call, and a ReLU after it, gives this result. For a triangle it gives more."""
    is_packed = problem.tensor("b").is_packed
    if any(step.name not in _FUSED for step in problem.epilogue):
        return False
    if problem.dtype != "int8" and problem.out_dtype != problem.dtype:
        return False
    if device_type != "npu" and (problem.groups or problem.scale or is_packed):
        return False
    if problem.dtype != "int8" and not problem.groups:
        return _has_float_call(problem, is_packed)
    if problem.accumulate or problem.layout_c != "row":
        return False
    if device_type != "npu":
        # torch._int_mm has these limits on CUDA.
        sizes = problem.m > 16 and problem.n % 8 == 0 and problem.k % 8 == 0
        return sizes and problem.batch == 1 and not problem.bias
    if any(tensor.stored_shape[1] > _LONGEST_ROW for tensor in map(problem.tensor, "ab")):
        return False
    return _has_grouped_call(problem) if problem.groups else _has_quantised_call(problem)


def _has_float_call(problem: Problem, is_packed: bool) -> bool:
    if problem.layout_c != "row":  # the product of the transposes is column-major
        return problem.layout_c == "col" and not (problem.accumulate or problem.bias or is_packed)
    if problem.accumulate:
        return problem.accumulate == "add" and not (problem.bias or problem.relu)
    return problem.bias in (None, problem.dtype)


def _has_quantised_call(problem: Problem) -> bool:
    output = TORCH_DTYPES[problem.out_dtype], problem.token_scale
    scales, biases = QUANT_TYPES.get(output, ((), ()))
    takes_bias = not problem.bias or TORCH_DTYPES[problem.bias] in biases
    return takes_bias and TORCH_DTYPES[problem.scale_dtype] in scales


def _has_grouped_call(problem: Problem) -> bool:
    if problem.groups > _MOST_GROUPS or problem.layout_a != "row":
        return False
    scale = problem.scale, problem.scale_dtype
    if problem.scale and scale != ("channel", _GROUPED_SCALE[problem.out_dtype]):
        return False
    return problem.bias in (None, _GROUPED_BIAS[problem.dtype])


def w8a8_output(
    x1: torch.Tensor,
    x2: torch.Tensor,
    scale: torch.Tensor,
    offset: torch.Tensor | None = None,
    pertoken_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    output_dtype: torch.dtype | int | None = None,
) -> torch.dtype | None:
    """None unless the vendor's table has these types for int8 inputs."""
    out = output_dtype if isinstance(output_dtype, torch.dtype) else OUTPUTS.get(output_dtype)
    scales, biases = QUANT_TYPES.get((out, pertoken_scale is not None), ((), ()))
    is_listed = (
        x1.dtype == x2.dtype == torch.int8
        and x1.dim() > 1 < x2.dim()
        and scale.dim() == 1
        and scale.dtype in scales
        and (bias is None or bias.dtype in biases)
        and (offset is None or (out == torch.int8 and offset.dtype == scale.dtype == torch.float32))
    )
    return out if is_listed else None


def is_packed_first(
    scale: torch.Tensor, token_scale: torch.Tensor | None, out: torch.dtype
) -> bool:
    """Whether the library hands this scale to Fixpipe, which keeps 10 bits of its mantissa."""
    is_fixpipe = token_scale is None and out in (torch.float16, torch.int8)
    return is_fixpipe and scale.dtype == torch.float32


def library_call(problem: Problem, operands: Views) -> LibraryCall:
    """The call returns its result. Weights are brought into their format beforehand."""
    if problem.tensor("b").is_packed:
        operands = operands | {"b": _as_fractal_nz(problem, operands["b"])}
    return plain_library_call(problem, operands)


def plain_library_call(problem: Problem, operands: Views) -> LibraryCall:
    """For tensors as torch code holds them, where an NZ weight looks like any other."""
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
    stored = unpack(problem.tensor("b"), packed.cpu()).to(packed.device)
    weight: torch.Tensor = torch_npu.npu_format_cast(stored, FRACTAL_NZ)
    if torch_npu.get_npu_format(weight) != FRACTAL_NZ:
        raise RuntimeError("npu_format_cast did not give a FRACTAL_NZ tensor")
    return weight.mT if problem.layout_b == "nz_col" else weight


def _float(problem: Problem, operands: Views) -> LibraryCall:
    a, b = operands["a"], operands["b"]
    if problem.layout_c == "col":
        return lambda: torch.matmul(b.mT, a.mT).mT
    if not (problem.bias or problem.accumulate):
        return functools.partial(torch.matmul, a, b)
    fused = torch.addmm if problem.batch == 1 else torch.baddbmm
    return functools.partial(fused, operands["bias" if problem.bias else "c"], a, b)


def _quantised(problem: Problem, operands: Views) -> LibraryCall:
    # The call wants a scale even for int32 output, which it leaves unscaled.
    scale = operands["scale"] if problem.scale else torch.ones(1, device=operands["a"].device)
    tokens, out = operands.get("token_scale"), TORCH_DTYPES[problem.out_dtype]
    if is_packed_first(scale, tokens, out):
        scale = torch.ops.npu.npu_trans_quant_param(scale)  # or every call would pack it again
    return functools.partial(
        torch.ops.npu.npu_quant_matmul,  # a program may have bound torch_npu's name to ours
        operands["a"],
        operands["b"],
        scale,
        pertoken_scale=tokens,
        bias=operands.get("bias"),
        output_dtype=out,
    )


def _grouped(problem: Problem, operands: Views) -> LibraryCall:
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
