"""What happens to a GEMM's sums before they are stored, as one ordered list of steps.

The generator, the reference and the torch op all read this list. Only the last two call a step's
formula: the generator has instructions of its own for each, so the reference can catch it out.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from autotune.space.tensor import DTYPES, FP32, DType

if TYPE_CHECKING:
    from autotune.space.problem import Problem

# A packed scale holds an fp32's sign, exponent and 10 bits of mantissa, and int8 output's offset.
SCALE_KEPT_BITS = 0xFFFFE000
SCALE_SIGNED = 1 << 46  # asks for signed 8-bit output
SCALE_OFFSETS = (-256, 255)
_OFFSET_SHIFT = 37

# Takes the values so far and the step's operand, as NumPy arrays or as torch tensors.
Formula = Callable[[Any, Any], Any]


def add(x: Any, operand: Any) -> Any:
    return x + operand


def multiply(x: Any, operand: Any) -> Any:
    return x * operand


def relu(x: Any, _: None) -> Any:
    return x.clip(min=0)


def gate_and_up(x: Any, limit: float) -> tuple[Any, Any]:
    """The left and right halves of x, within SwiGLU's limit if it has one."""
    half = x.shape[-1] // 2
    gate, up = x[..., :half], x[..., half:]
    return (gate.clip(max=limit), up.clip(-limit, limit)) if limit else (gate, up)


def silu(x: Any) -> Any:
    return x / (1 + math.e ** -x.clip(min=-700))  # fp64 holds that power


def swiglu(x: Any, limit: float) -> Any:
    gate, up = gate_and_up(x, limit)
    return silu(gate) * up


class Step(NamedTuple):
    """A step with an operand is linear in it. One without is an activation, and but for SwiGLU
    it is monotonic."""

    name: str  # the problem's field that asks for it, and its operand's name
    formula: Formula
    dtype: DType | None = None  # of its operand
    along: str = ""  # its operand has a value for each of "m" or "n", or else one for all
    fixpipe_limit: str | None = "Fixpipe has no such step"  # None: the cube core can do it


@functools.lru_cache(maxsize=256)
def steps_of(problem: "Problem") -> tuple[Step, ...]:
    """In the order of torch_npu's calls. Rounding or quantising to C's type follows the last."""
    steps = []
    if problem.scale and not problem.scale_k:
        along = "n" if problem.scale == "channel" else ""
        dtype = DTYPES[problem.scale_dtype]
        steps.append(Step("scale", multiply, dtype, along, _scale_limit(problem)))
    if problem.is_w4a8:
        steps.append(Step("assist", add, FP32, "n", "Fixpipe cannot join the halves of A"))
    if problem.token_scale:
        steps.append(Step("token_scale", multiply, FP32, "m", "Fixpipe has no per-token scales"))
    if problem.bias:  # an int32 one comes before the scales
        bias = Step("bias", add, DTYPES[problem.bias], "n", _bias_limit(problem))
        steps.insert(0 if problem.bias == "int32" else len(steps), bias)
    if problem.relu:
        steps.append(Step("relu", relu, fixpipe_limit=None))
    if problem.swiglu:
        steps.append(Step("swiglu", swiglu))
    return tuple(steps)


def weight_steps_of(problem: "Problem") -> tuple[Step, ...]:
    """What happens to quantised weights before they are multiplied.

    A scale that does not change along K is left to the epilogue, where it costs less.
    """
    dtype = DTYPES[problem.scale_dtype]
    asked = {
        Step("weight_offset", add, dtype, "n"): problem.weight_offset,
        Step("scale", multiply, dtype, "n"): problem.scale_k,
    }
    return tuple(step for step, is_asked in asked.items() if is_asked)


def packing_limit(problem: "Problem") -> str | None:
    """Why a kernel cannot pack the scales itself and then leave every step to the cube core."""
    if (problem.scale, problem.scale_dtype, problem.out_dtype) != ("channel", "fp32", "fp16"):
        return "only fp32 scales for each channel of an fp16 output can be packed"
    if problem.weight_list:
        return "the scales are a list"
    others = (step.fixpipe_limit for step in problem.epilogue if step.name != "scale")
    return next(filter(None, others), _column_limit(problem))


def _scale_limit(problem: "Problem") -> str | None:
    if problem.weight_dtype:
        return "Fixpipe scales only the sums of int8 by int8"
    if problem.out_dtype == "bf16":
        return "Fixpipe cannot turn int32 into bf16"
    if problem.scale == "channel" and problem.scale_dtype != "uint64":
        return "Fixpipe reads per-channel scales only when packed in 64 bits"
    if problem.scale_dtype in ("bf16", "fp16"):
        return f"Fixpipe reads no {problem.scale_dtype} scales"
    return _column_limit(problem) if problem.scale == "channel" else None


def _bias_limit(problem: "Problem") -> str | None:
    if problem.scale and problem.bias != "int32":
        return "Fixpipe cannot add a bias after scaling"
    if problem.bias == "bf16":
        return "the cube's bias table takes no bf16"
    return _column_limit(problem)


def _column_limit(problem: "Problem") -> str | None:
    reason = "a column-major output turns channels into rows, which the cube cannot scale"
    return reason if problem.layout_c == "col" else None


def pack_scale_bits(bits: Any, offset: Any, is_signed: bool) -> Any:
    """`bits` are fp32 scales' own and `offset` is whole, both as int64 in NumPy or in torch."""
    return bits & SCALE_KEPT_BITS | (offset & 0x1FF) << _OFFSET_SHIFT | SCALE_SIGNED * is_signed
