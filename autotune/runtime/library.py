"""The vendor library's call for a problem: what a tuned kernel has to beat."""

import functools
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from autotune.runtime.tensors import FRACTAL_NZ, TORCH_DTYPES, unpack
from autotune.space import Problem
from autotune.space.combinations import most_library_groups
from autotune.space.tensor import MAX_STRIDE

Views = dict[str, torch.Tensor]  # as `named_views` gives them
LibraryCall = Callable[[], Any]  # it returns C, and with token_quant its rows' scales too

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
_NUMBERED = {None: torch.int8, 1: torch.int8, 3: torch.int32, 5: torch.float16, 15: torch.bfloat16}
_FUSED = {"bias", "scale", "assist", "token_scale", "relu"}  # the steps that these calls have
_WIDEST_GATED, _DEEPEST_W4A8 = 10240, 19999  # of the call with SwiGLU


def has_library_call(problem: Problem, device_type: str) -> bool:
    """Whether one call, and an activation after it, gives this result. A triangle gets more."""
    is_packed = problem.tensor("b").is_packed
    if problem.token_quant:
        return device_type == "npu" and _has_swiglu_call(problem)
    if problem.swiglu:
        is_plain = not (problem.swiglu_limit or problem.interleave_c) and problem.c_dtype.is_float
        return is_plain and has_library_call(_ungated(problem), device_type)
    if problem.interleave_c and (problem.dtype == "int8" or problem.epilogue or problem.accumulate):
        return False
    if any(step.name not in _FUSED for step in problem.epilogue):
        return False
    if problem.dtype != "int8" and problem.out_dtype != problem.dtype:
        return device_type == "npu" and _has_widening_call(problem)
    if device_type != "npu" and (problem.groups or problem.scale or is_packed):
        return False
    if problem.dtype != "int8" and not (problem.groups or problem.weight_dtype):
        return _has_float_call(problem, is_packed)
    if problem.accumulate or problem.layout_c != "row":
        return False
    if device_type != "npu":
        # torch._int_mm has these limits on CUDA.
        sizes = problem.m > 16 and problem.n % 8 == 0 and problem.k % 8 == 0
        return sizes and problem.batch == 1 and not problem.bias
    if any(tensor.stored_shape[1] > MAX_STRIDE for tensor in map(problem.tensor, "ab")):
        return False
    if problem.groups > most_library_groups(problem):
        return False
    if problem.weight_dtype:
        return _has_narrow_call(problem)
    return _has_grouped_call(problem) if problem.groups else _has_quantised_call(problem)


def _has_widening_call(problem: Problem) -> bool:
    """torch_npu 2.9 gained `mm` with an `out_dtype`, which routers call."""
    name, is_fused = (
        "aten::mm.dtype",
        problem.epilogue or problem.accumulate or problem.weight_dtype,
    )
    is_plain = not (is_fused or problem.groups or problem.batch > 1)
    is_known = hasattr(torch.ops.aten.mm, "dtype") and is_plain and problem.layout_c == "row"
    return is_known and torch._C._dispatch_has_kernel_for_dispatch_key(name, "PrivateUse1")


def _ungated(problem: Problem) -> Problem:
    return replace(problem, swiglu=False, ldc=None)


def _has_swiglu_call(problem: Problem) -> bool:
    needs_vllm = bool(problem.swiglu_limit) or problem.weight_list
    if problem.is_w4a8:
        fits = problem.scale_dtype == "uint64" and problem.k <= _DEEPEST_W4A8
        fits = fits and (problem.layout_b == "nz" or not needs_vllm)
    else:
        fits = (problem.dtype, problem.layout_b, problem.layout_a) == ("int8", "nz", "row")
    is_usual = problem.scale == "channel" and problem.token_scale and not problem.bias
    fits = (
        fits and 0 < problem.groups <= most_library_groups(problem) and problem.n <= _WIDEST_GATED
    )
    return fits and is_usual and bool(swiglu_op(needs_vllm))


def _has_narrow_call(problem: Problem) -> bool:
    if problem.groups and (problem.layout_a != "row" or problem.scale != "channel"):
        return False
    if problem.is_weight_only:
        by_k = not (problem.groups and problem.scale_k and problem.weight_dtype == "int8")
        return by_k and problem.bias in (None, _GROUPED_BIAS[problem.dtype])
    if not (problem.scale_dtype == "uint64" and problem.token_scale and problem.c_dtype.is_float):
        return False
    if problem.groups:
        return problem.group_list == "counts"
    return problem.scale_k == 256 and problem.layout_b == "row"


def swiglu_op(needs_vllm: bool) -> Callable[..., Any] | None:
    """Only vllm-ascend's own op takes a limit, or a list of weights."""
    if not needs_vllm:  # the torch_npu of CANN 8.3 lacks it
        return getattr(torch.ops.npu, "npu_grouped_matmul_swiglu_quant_v2", None)
    name = "grouped_matmul_swiglu_quant_v2"
    if not hasattr(torch.ops._C_ascend, name) and find_spec("vllm_ascend"):
        import_module("vllm_ascend.utils").enable_custom_op()
    return getattr(torch.ops._C_ascend, name, None)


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
    if problem.layout_a != "row":
        return False
    scale = problem.scale, problem.scale_dtype
    if problem.scale and scale != ("channel", _GROUPED_SCALE[problem.out_dtype]):
        return False
    return problem.bias in (None, _GROUPED_BIAS[problem.dtype])


def output_type(asked: Any) -> torch.dtype | None:
    return asked if isinstance(asked, torch.dtype) else _NUMBERED.get(asked)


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
    out = output_type(output_dtype)
    scales, biases = QUANT_TYPES.get((out, pertoken_scale is not None), ((), ()))
    is_listed = (
        x1.dtype == x2.dtype == torch.int8
        and x1.dim() > 1 < x2.dim()
        and scale.dim() == 1
        and scale.dtype in scales
        and (bias is None or bias.dtype in biases)
        and (pertoken_scale is None or pertoken_scale.dtype == torch.float32)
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
    given: dict[str, Any] = dict(operands)
    for tensor in problem.tensors():
        if tensor.name == "b" or tensor.is_per_group:
            listed = _listed(problem, operands, tensor.name)
            listed = [_as_weight(problem, x) for x in listed] if tensor.name == "b" else listed
            given[tensor.name] = listed if problem.weight_list else listed[0]
    return plain_library_call(problem, given)


def _listed(problem: Problem, operands: Views, name: str) -> list[torch.Tensor]:
    """Each expert's own, where the problem has lists."""
    if not problem.weight_list:
        return [operands[name]]
    table = operands["group_offsets"].reshape(-1, problem.groups)
    offsets = table[problem.offsets_row(name)].cpu().tolist()
    return [operands[name][offset // problem.tensor(name).matrix_stride] for offset in offsets]


def _as_weight(problem: Problem, b: torch.Tensor) -> torch.Tensor:
    b = _as_fractal_nz(problem, b) if problem.tensor("b").is_packed else b
    return b.view(torch.int32) if problem.weight_dtype == "int4" else b


def plain_library_call(problem: Problem, operands: dict[str, Any]) -> LibraryCall:
    """For tensors as torch code holds them, where an NZ weight looks like any other."""
    if problem.token_quant:
        return _swiglu_quant(problem, operands)
    if problem.swiglu:
        product = plain_library_call(_ungated(problem), operands)
        return lambda: _swiglu(product())
    if problem.groups:
        call = _grouped(problem, operands)
    elif problem.weight_dtype:
        call = _narrow(problem, operands)
    elif problem.dtype != "int8":
        call = _float(problem, operands)
    elif operands["a"].device.type == "npu":
        call = _quantised(problem, operands)
    else:
        call = functools.partial(torch._int_mm, operands["a"], operands["b"])
    if problem.precision and operands["a"].device.type in ("npu", "cuda"):
        call = functools.partial(_reduced, call, operands["a"].device.type)
    return (lambda: call().relu_()) if problem.relu else call


def _reduced(call: LibraryCall, device_type: str) -> Any:
    """With HF32 or TF32 allowed, for this call alone."""
    is_npu = device_type == "npu"
    settings = torch.get_device_module("npu").matmul if is_npu else torch.backends.cuda.matmul
    before = getattr(settings, name := "allow_hf32" if is_npu else "allow_tf32")
    setattr(settings, name, True)
    try:
        return call()
    finally:
        setattr(settings, name, before)


def _swiglu(x: torch.Tensor) -> Any:
    if x.device.type == "npu":
        return torch.ops.npu.npu_swiglu(x)
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def _as_fractal_nz(problem: Problem, packed: torch.Tensor) -> torch.Tensor:
    weight = cast_to_nz(unpack(problem.tensor("b"), packed.cpu()).to(packed.device))
    return weight.mT if problem.layout_b == "nz_col" else weight


def cast_to_nz(plain: torch.Tensor) -> torch.Tensor:
    """The library knows an NZ weight by a mark on its storage, which only its own cast sets."""
    import torch_npu

    torch_npu.npu.config.allow_internal_format = True
    weight: torch.Tensor = torch_npu.npu_format_cast(plain, FRACTAL_NZ)
    if torch_npu.get_npu_format(weight) != FRACTAL_NZ:
        raise RuntimeError("npu_format_cast did not give a FRACTAL_NZ tensor")
    return weight


def _float(problem: Problem, operands: Views) -> LibraryCall:
    a, b = operands["a"], operands["b"]
    if problem.layout_c == "col":
        return lambda: torch.matmul(b.mT, a.mT).mT
    if problem.out_dtype != problem.dtype:
        return lambda: torch.mm(a, b, TORCH_DTYPES[problem.out_dtype])
    if problem.interleave_c:
        return _interleaving(problem, a, b)
    if not (problem.bias or problem.accumulate):
        return functools.partial(torch.matmul, a, b)
    fused = torch.addmm if problem.batch == 1 else torch.baddbmm
    return functools.partial(fused, operands["bias" if problem.bias else "c"], a, b)


def _interleaving(problem: Problem, a: torch.Tensor, b: torch.Tensor) -> LibraryCall:
    is_turned = a.transpose(0, 1).is_contiguous() and problem.batch * problem.k <= MAX_STRIDE
    fits = not (problem.n % 16 or problem.k % 16) and max(problem.n, problem.k) <= MAX_STRIDE
    if a.device.type != "npu" or not fits or problem.tensor("b").is_packed:
        return lambda: torch.bmm(a, b).transpose(0, 1).contiguous().transpose(0, 1)
    a, order = (a.transpose(0, 1), (1, 0, 2)) if is_turned else (a, (0, 1, 2))
    fused = torch.ops.npu.npu_transpose_batchmatmul
    return lambda: fused(a, b, perm_x1=order, perm_y=(1, 0, 2)).transpose(0, 1)


def _narrow(problem: Problem, x: Views) -> LibraryCall:
    if problem.is_weight_only:
        return functools.partial(
            torch.ops.npu.npu_weight_quant_batchmatmul,
            *(x[name] for name in ("a", "b", "scale")),
            antiquant_offset=x.get("weight_offset"),
            bias=x.get("bias"),
            antiquant_group_size=problem.scale_k or 0,
        )
    return functools.partial(
        torch.ops.npu.npu_quant_matmul,
        *(x[name] for name in ("a", "b", "scale")),
        offset=x["assist"],
        pertoken_scale=x["token_scale"][:, None],
        output_dtype=TORCH_DTYPES[problem.out_dtype],
        group_sizes=[0, 0, problem.scale_k],
    )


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


def _lists(operands: dict[str, Any], **names: str) -> dict[str, list[torch.Tensor]]:
    """For each of the call's keywords, the operand of that name."""
    given = {theirs: operands[ours] for theirs, ours in names.items() if ours in operands}
    return {name: x if isinstance(x, list) else [x] for name, x in given.items()}


def _group_list(problem: Problem, operands: dict[str, Any]) -> dict[str, Any]:
    listed = operands[f"group_{problem.group_list}"]
    return {"group_list": listed, "group_list_type": int(problem.group_list == "counts")}


def _grouped(problem: Problem, operands: dict[str, Any]) -> LibraryCall:
    scale = "antiquant_scale" if problem.is_weight_only else "scale"
    names = {scale: "scale", "antiquant_offset": "weight_offset", "per_token_scale": "token_scale"}
    given = _lists(
        operands, x="a", weight="b", bias="assist" if problem.is_w4a8 else "bias", **names
    )
    if problem.is_w4a8 and not problem.scale_k:  # this call wants the axis along K even so
        given[scale] = [x.unsqueeze(-2) for x in given[scale]]
    call = functools.partial(
        torch.ops.npu.npu_grouped_matmul,
        split_item=2,  # one output tensor
        group_type=0,  # along M
        output_dtype=TORCH_DTYPES[problem.out_dtype],
        **given,
        **_group_list(problem, operands),
    )
    return lambda: call()[0]


def _swiglu_quant(problem: Problem, operands: dict[str, Any]) -> LibraryCall:
    op = swiglu_op(bool(problem.swiglu_limit) or problem.weight_list)
    assert op
    return functools.partial(
        op,
        x=operands["a"],
        x_scale=operands["token_scale"],
        dequant_mode=int(bool(problem.scale_k)),
        **_lists(operands, weight="b", weight_scale="scale", weight_assist_matrix="assist"),
        **_group_list(problem, operands),
        **({"swiglu_limit": problem.swiglu_limit} if problem.swiglu_limit else {}),
    )
