"""Which of a problem's fields go together, and why the others do not."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from autotune.space.problem import Problem

OUT_DTYPES = {
    "int8": ("int32",),
    "fp16": ("fp16", "fp32"),
    "bf16": ("bf16", "fp32"),
    "fp32": ("fp32",),
}
_SCALED_OUT_DTYPES = ("fp16", "bf16", "int8")
SUPPORTED = (
    "Supported: A and B of one type; int8 -> int32; int8 with a scale -> fp16, bf16 or int8; "
    "fp16 -> fp16 or fp32; bf16 -> bf16 or fp32; fp32 -> fp32; "
    "and with weight_dtype, a narrower B for int8, fp16 or bf16"
)
MOST_QUANTISED_COLUMNS = 12288  # UB holds a whole row; the library stops at 5120
MOST_SCALE_ROWS = 512  # a tile's sums for each of them pass through the workspace


def most_library_groups(problem: "Problem") -> int:
    """That the vendor's grouped calls take."""
    return 128 if problem.weight_list else 1024


def refusals(problem: "Problem") -> Iterator[str]:
    """Each family of checks may rely on those before it."""
    for family in (_types, _swiglu, _weights, _vectors, _groups, _strides):
        yield from family(problem)


def _types(problem: "Problem") -> Iterator[str]:
    is_scaled = problem.scale and problem.dtype == "int8"
    allowed = _SCALED_OUT_DTYPES if is_scaled else OUT_DTYPES[problem.dtype]
    is_stray = problem.scale and not (is_scaled or problem.weight_dtype)
    if problem.token_quant and problem.out_dtype != "int8":
        yield f"token_quant: the output is int8, not {problem.out_dtype}"
    if is_stray or not (problem.out_dtype in allowed or problem.token_quant):
        asked = f"{problem.dtype} -> {problem.out_dtype} {'with' if problem.scale else 'without'}"
        blamed = "scale" if is_stray else "out_dtype"
        yield f"{blamed}: {asked} a scale is not supported. {SUPPORTED}"
    if problem.layout_c == "nz" and problem.out_dtype == "int8":
        yield "layout_c: NZ output needs a 16- or 32-bit type"
    if problem.batch_invariant and (problem.triangle or problem.accumulate):
        yield "batch_invariant: with triangle or accumulate, a row does not depend on A alone"


def _swiglu(problem: "Problem") -> Iterator[str]:
    if not problem.swiglu:
        if problem.swiglu_limit or problem.token_quant:
            yield "swiglu_limit and token_quant need swiglu"
        return
    if problem.n % 2:
        yield f"swiglu: n is the width of both halves, so it cannot be {problem.n}"
    if problem.dtype == "int8" and not problem.scale:
        yield "swiglu: int8 sums need a scale first"
    if problem.relu or problem.accumulate or problem.triangle or problem.layout_c != "row":
        yield "swiglu: it takes no relu, accumulate or triangle, and C is row-major"
    if problem.layout_b == "nz" and problem.columns % (width := problem.b_dtype.c0):
        yield f"swiglu: each half of an NZ weight is whole blocks of {width}, not {problem.columns}"
    if problem.token_quant and problem.batch > 1:
        yield "token_quant: it takes no batch"
    if problem.token_quant and problem.columns > MOST_QUANTISED_COLUMNS:
        yield f"token_quant: n is at most {2 * MOST_QUANTISED_COLUMNS}"


def _weights(problem: "Problem") -> Iterator[str]:
    if problem.weight_offset and not problem.is_weight_only:
        yield "weight_offset: it needs a float dtype, and a weight_dtype"
    if not problem.weight_dtype:
        if problem.scale_k:
            yield "scale_k: it needs a weight_dtype"
        return
    if problem.dtype == "fp32":
        yield f"weight_dtype: fp32 takes no quantised weights. {SUPPORTED}"
    if problem.batch > 1:
        yield "weight_dtype: quantised weights take groups, but no batch"
    if (problem.weight_offset or problem.scale_k) and problem.scale != "channel":
        yield "weight_offset and scale_k need scale: channel"
    if (problem.scale_k or 0) % (step := 64 if problem.is_w4a8 else 32):
        yield f"scale_k: {problem.scale_k} is not a multiple of {step}"
    if problem.scale_rows > MOST_SCALE_ROWS:
        yield f"scale_k: it cuts K into {problem.scale_rows} parts, of {MOST_SCALE_ROWS} at most"
    if problem.weight_dtype == "int4":
        if problem.layout_b not in ("row", "nz"):
            yield "layout_b: int4 weights are packed along N, as row or nz"
        if problem.n % 8 or (problem.ldb or 0) % 8:
            yield "n: int4 weights come eight to an int32, so n and ldb are multiples of 8"
    if problem.is_weight_only and (problem.token_scale or problem.scale_dtype != problem.dtype):
        yield f"scale_dtype: weights for {problem.dtype} have scales of that type, and no others"
    if problem.is_w4a8:
        if problem.k % 2:
            yield f"k: the cube takes int4 in pairs, so it cannot be {problem.k}"
        if problem.layout_a == "col" or problem.layout_c == "col":
            yield "weight_dtype: the cube cannot transpose int4 for a column-major A or C"
        if problem.bias:
            yield "bias: int4 weights for int8 take the assist matrix, and no bias"
        if problem.scale != "channel":
            yield "scale: int4 weights for int8 have a scale for each channel"


def _vectors(problem: "Problem") -> Iterator[str]:
    if not problem.scale and (problem.token_scale or problem.scale_dtype != "fp32"):
        yield "token_scale and scale_dtype need scale: tensor or channel"
    if problem.dtype != "int8":
        biases: tuple[str, ...] = (problem.dtype, "fp32")
    else:
        biases = ("int32", "fp32", "fp16", "bf16") if problem.scale else ("int32",)
    if problem.bias and problem.bias not in biases:
        yield (
            f"bias: {problem.dtype} -> {problem.out_dtype} takes a bias of "
            f"{' or '.join(dict.fromkeys(biases))}, not {problem.bias}"
        )
    is_for_fixpipe = problem.scale_dtype == "uint64" and not problem.is_w4a8
    if is_for_fixpipe and (reason := problem.fixpipe_limit):
        yield f"scale_dtype: only Fixpipe reads packed scales, and {reason}"


def _groups(problem: "Problem") -> Iterator[str]:
    live, active = problem.live_rows or problem.m, problem.active_groups or 0
    if not problem.groups:
        is_listed = problem.group_list != "ends" or problem.weight_list
        if is_listed or problem.live_rows or active or problem.imbalance > 1:
            yield "group_list, weight_list, live_rows, active_groups and imbalance need groups"
    elif problem.batch > 1 or problem.triangle:
        yield "groups: a grouped GEMM has no batch and no diagonal"
    elif live > problem.m:
        yield f"live_rows: {live} is more than the buffer's m of {problem.m}"
    elif active > min(problem.groups, live):
        yield f"active_groups: {live} rows in {problem.groups} groups cannot fill {active}"


def _strides(problem: "Problem") -> Iterator[str]:
    for tensor in problem.matrices(problem.m):
        name, row = tensor.name, tensor.stored_shape[1]
        if tensor.stride and tensor.layout != "row":
            yield f"interleave_{name}: only row-major matrices can lie side by side"
        if tensor.stride and tensor.stride < row:
            yield f"interleave_{name}: {tensor.stride} is shorter than a row of {row}"
        if tensor.ld and tensor.is_packed:
            yield f"ld{name}: an NZ matrix has no leading dimension"
        row += (tensor.count - 1) * (tensor.stride or 0)
        if (tensor.ld or tensor.stride) and tensor.pitch < row:
            yield f"ld{name}: {tensor.pitch} is shorter than a row of {row}"
