"""Seeded inputs on which a wrong kernel cannot look right. docs/validation.md has the reasons."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from autotune.runner.declarations import Bounds
from autotune.runner.operand import (
    Array,
    Operand,
    blocks,
    fixpipe_precision,
    numpy_dtype,
    packed_for,
)
from autotune.space import Problem
from autotune.space.epilogue import SCALE_SIGNED, Step, add
from autotune.space.tensor import INT4, INT32, ceil_div, round_up

_BLOCK_ELEMENTS = 2**20
_SPARSE_TERMS = 64
_INT8_RMS = 74
_SCALED_RMS = 32  # of a scaled output: it fills int8, and now and then saturates it
_GATED_RMS = 2  # of SwiGLU's inputs: SiLU bends in that range
_LARGEST_ADDEND = 16  # of an integer-valued bias or initial C

# Per output type: the largest input, and how many terms of a sum may stay uncancelled. Eight
# standard deviations of that sum then lie within the integers that the type holds exactly.
_BUDGETS = {"bf16": (2, 128), "fp16": (4, 1024), "fp32": (64, 2**24)}

# Turns a block of random bytes, whose K runs along the given axis, into values.
_Decoder = Callable[[Array, int], Array]


@dataclass(frozen=True)
class Draw:
    """Which inputs to make."""

    values: Literal["integers", "reals", "extremes", "ordered"] = "integers"
    seed: int = 0
    mirrored: bool = False  # the same draw, with every result negated
    uneven_groups: bool = False
    sparse: bool = False  # reals in a few terms of each sum, and zeros in the others
    # Of A and of B, where the kernel has any. With floats only one of the two has.
    bounds: tuple[Bounds | None, Bounds | None] = (None, None)
    zeros: bool = True  # whether a bounded operand holds them, if its bounds allow
    short: bool = False  # fp32 reals with the 10 bits of mantissa that HF32 and TF32 keep
    ends: tuple[int, ...] = ()  # of the groups, in place of those that the problem gives

    def within(self, bounds: Mapping[str, Bounds]) -> list["Draw"]:
        """A packed zero can be decoded wrongly, and it hides a missing term. So both are drawn."""
        draw = replace(self, bounds=(bounds.get("a"), bounds.get("b")))
        has_zero = self.values == "integers" and any(lo <= 0 <= hi for lo, hi in bounds.values())
        return [draw, replace(draw, zeros=False)] if has_zero else [draw]

    def allowed(self, bounds: Bounds) -> Array:
        """The values of an operand with these bounds."""
        values = np.arange(bounds[0], bounds[1] + 1)
        if self.values == "extremes":  # the four that are furthest from zero, and of one sign
            values = values[values < 0][:4] if -bounds[0] > bounds[1] else values[values > 0][-4:]
        return values if self.zeros else values[values != 0]

    def rounded_terms(self, k: int) -> int:
        """How many terms of a sum may round when they are added."""
        return 0 if self.values != "reals" else min(k, _SPARSE_TERMS) if self.sparse else k


def group_ends(problem: Problem, uneven: bool = False) -> list[int]:
    """When `uneven`, a third of the groups are empty and an eighth of the rows belong to none."""
    if not (uneven and problem.groups):
        return problem.group_ends()
    rng = np.random.default_rng(problem.m)
    shares = rng.random(problem.groups)
    shares[rng.choice(problem.groups, (problem.groups + 1) // 3, replace=False)] = 0
    totals = np.cumsum(shares)
    return [round(end) for end in totals / totals[-1] * (problem.m - problem.m // 8)]


def shuffle_experts(operands: dict[str, Operand], rng: np.random.Generator) -> None:
    """Where they are listed, each operand's experts lie in an order of their own."""
    if offsets := operands.get("group_offsets"):
        offsets.read()[:] = rng.permuted(offsets.read(), axis=1)


def draw_operands(problem: Problem, draw: Draw) -> tuple[dict[str, Operand], Array | None]:
    """The launcher's operands by name, and what C holds at first if the problem accumulates."""
    rng = np.random.default_rng([draw.seed, problem.m, problem.n, problem.k])
    sign = -1 if draw.mirrored else 1
    operands = {tensor.name: Operand(tensor) for tensor in problem.tensors()}
    decode_a, decode_b = _decoders(problem, draw, rng)
    _fill(operands["a"], 1, decode_a, rng)
    _fill(operands["b"], 0, decode_b, rng)
    for step in (*problem.weight_steps, *problem.epilogue):
        if operand := operands.get(step.name):
            values = _vector(problem, draw, step, operand.tensor.elements, rng)
            is_addend = step.formula is add and step not in problem.weight_steps
            operand.data.view(operand.dtype)[:] = sign * values if is_addend else values
    for name in "ab" if draw.short else ():
        operands[name].data.view(np.uint32)[:] &= np.uint32(0xFFFFE000)
    set_groups(problem, operands, [*draw.ends] or group_ends(problem, draw.uneven_groups))
    shuffle_experts(operands, rng)
    if not problem.accumulate:
        return operands, None
    start = sign * _addends(draw, (problem.batch, problem.m, problem.n), rng)
    return operands, start.astype(operands["c"].dtype)


def set_groups(problem: Problem, operands: Mapping[str, Operand], ends: list[int]) -> None:
    for name, values in problem.group_tables(ends).items():
        if name in operands:
            operands[name].data.view(np.int64)[:] = values


def _fill(operand: Operand, k_axis: int, decode: _Decoder, rng: np.random.Generator) -> None:
    """Draws A or B in blocks that span K, each in the order in which it is stored."""
    shape = operand.tensor.rows, operand.tensor.cols
    k, lines = shape[k_axis], shape[1 - k_axis]
    stored_k_axis = k_axis ^ operand.tensor.is_transposed
    for index in range(operand.tensor.count):
        for span in blocks(0, lines, round_up(ceil_div(_BLOCK_ELEMENTS, k), 128)):
            size = (span.stop - span.start) * k
            raw = rng.bit_generator.random_raw(ceil_div(size, 8)).view(np.uint8)[:size]
            block = decode(raw.reshape((-1, k) if stored_k_axis else (k, -1)), stored_k_axis)
            where = {"rows" if k_axis else "cols": span}
            operand.write(block.T if operand.tensor.is_transposed else block, index, **where)


def _decoders(problem: Problem, draw: Draw, rng: np.random.Generator) -> tuple[_Decoder, _Decoder]:
    if draw.values == "ordered":
        return _absorbing(problem.k, rng)
    if problem.weight_dtype:
        return _activations(problem, draw, rng), _any_of(_weights(problem, draw).astype(np.int8))
    if problem.dtype == "int8":
        # Mirroring negates the operand whose bounds leave the most room for that.
        room_a, room_b = (min(-each[0], each[1]) if each else 128 for each in draw.bounds)
        return (
            _int8(draw, draw.bounds[0], draw.mirrored and room_a >= room_b),
            _int8(draw, draw.bounds[1], draw.mirrored and room_a < room_b),
        )
    bounds = draw.bounds[0] or draw.bounds[1]
    allowed = draw.allowed(bounds).astype(numpy_dtype(problem.dtype)) if bounds else None
    peak = max(-bounds[0], bounds[1]) if bounds else 0
    if draw.values == "reals":
        kept = rng.permutation(problem.k) < draw.rounded_terms(problem.k)
        free = _reals(kept / np.float32(peak or 1), rng)  # so that no sum overflows fp16
        other = free if allowed is None else _any_of(allowed)
    else:
        other, free = _cancelling_integers(problem, draw, rng, allowed, peak)
    if problem.swiglu:
        free = _times(_unit(problem, draw), free)
    is_first = draw.bounds[0] or (allowed is None and draw.values != "reals")
    return (other, free) if is_first else (free, other)


def _unit(problem: Problem, draw: Draw) -> float:
    """A power of two that brings a float product's sums into SwiGLU's range."""
    if not problem.swiglu:
        return 1
    terms, size = min(problem.k, _BUDGETS["bf16"][1]), 2.5
    if draw.values == "reals":
        terms, size = draw.rounded_terms(problem.k), 1 / 3
    return 2.0 ** min(round(math.log2(_scaled_rms(problem) / size / math.sqrt(terms))), 0)


def _times(factor: float, decode: _Decoder) -> _Decoder:
    return lambda raw, k_axis: decode(raw, k_axis).astype(np.float32) * np.float32(factor)


def _weights(problem: Problem, draw: Draw) -> Array:
    """The values of an integer B that is narrower than A."""
    low, high = (-8, 7) if problem.b_dtype == INT4 else (-128, 127)
    if draw.bounds[1]:
        return draw.allowed(draw.bounds[1]).clip(low, high)
    return np.concatenate([np.arange(low, 0), np.arange(1, high + 1)])


def _activations(problem: Problem, draw: Draw, rng: np.random.Generator) -> _Decoder:
    """For such a B."""
    if problem.is_w4a8:
        return _int8(draw, draw.bounds[0], draw.mirrored)
    if draw.bounds[0]:
        return _any_of(draw.allowed(draw.bounds[0]))
    if draw.values == "reals":
        return _reals(np.full(problem.k, 2, np.float32), rng)
    return _any_of(np.array([1, 2, -1, -2], np.int8) * np.int8(-1 if draw.mirrored else 1))


def _absorbing(k: int, rng: np.random.Generator) -> tuple[_Decoder, _Decoder]:
    """Each sum has three terms, in three fractals along K: x, -x, and one that x would absorb.

    So it is right if they are added in that order, however the hardware rounds, and else zero.
    """
    sizes = np.resize(np.array([2.0**15, 2.0**-8, *[0] * 14], np.float32), k)

    def decode_b(raw: Array, k_axis: int) -> Array:
        block, lines = np.zeros(raw.shape, np.int8), np.arange(raw.shape[1 - k_axis])
        fractals = np.sort(rng.integers(0, ceil_div(k - 1, 16) - 2, (3, len(lines))), axis=0)
        for places, start, value in zip(16 * fractals, (0, 16, 33), (7, -7, 1), strict=True):
            np.moveaxis(block, k_axis, 0)[places + start, lines] = value
        return block

    return lambda raw, axis: np.broadcast_to(np.expand_dims(sizes, 1 - axis), raw.shape), decode_b


def _reals(sizes: Array, rng: np.random.Generator) -> _Decoder:
    """Uniform in -1..1, times the size of each place along K."""
    return lambda raw, k_axis: (
        (2 * rng.random(raw.shape, np.float32) - 1) * np.expand_dims(sizes, 1 - k_axis)
    )


def _any_of(values: Array) -> _Decoder:
    table = np.resize(values, 256)
    return lambda raw, _: table.take(raw)


def _int8(draw: Draw, bounds: Bounds | None, negated: bool) -> _Decoder:
    if bounds:
        values = draw.allowed(bounds)
        return _any_of((-values if negated else values).clip(*bounds).astype(np.int8))
    if draw.values == "extremes":
        return _near_minimum
    return _negated_int8 if negated else _nonzero_int8


def _nonzero_int8(raw: Array, _: int) -> Array:
    """The whole range but zero, which would hide a missing term."""
    raw |= raw == 0
    return raw.view(np.int8)


def _negated_int8(raw: Array, k_axis: int) -> Array:
    return -np.maximum(_nonzero_int8(raw, k_axis), np.int8(-127))


def _near_minimum(raw: Array, _: int) -> Array:
    """-128 to -125: no term cancels another, so the sums are as large as they get."""
    return (raw & np.uint8(3) | np.uint8(128)).view(np.int8)


def _cancelling_integers(
    problem: Problem,
    draw: Draw,
    rng: np.random.Generator,
    allowed: Array | None = None,
    peak: int = 0,
) -> tuple[_Decoder, _Decoder]:
    """Small non-zero integers. Where K is too long for the output type, the surplus terms cancel
    in pairs at random places along K: the sum stays exact, and still needs every term.

    The first operand may be held to the `allowed` values, whose largest magnitude is `peak`. The
    second then shrinks to make room for them, and carries all the signs.
    """
    largest, uncancelled = _BUDGETS["bf16" if problem.swiglu else problem.out_dtype]
    if peak > largest:
        term, largest = largest**2, max(largest**2 // peak, 1)
        uncancelled = max(uncancelled * term**2 // (largest * peak) ** 2, 1)
    # No partial sum may round in fp32.
    while largest > 1 and problem.k * largest * (peak or largest) > 2**23:
        largest //= 2
    magnitudes = np.arange(128) % largest + 1
    table = np.concatenate([magnitudes, -magnitudes]).astype(numpy_dtype(problem.dtype))

    pairs = max(problem.k - uncancelled, 0) // 2
    firsts, twins = rng.choice(problem.k, (2, pairs), replace=False)
    source = np.arange(problem.k)
    source[twins] = firsts
    twin_signs = np.zeros(problem.k, np.uint8)
    twin_signs[twins] = 128  # the top bit of a byte picks the table's negative half

    def decoder(signs: Array, table: Array = table) -> _Decoder:
        return lambda raw, k_axis: table.take(
            raw.take(source, k_axis) ^ np.expand_dims(signs, 1 - k_axis)
        )

    mirror = np.full(problem.k, 128 * draw.mirrored, np.uint8)
    if allowed is None:
        return decoder(mirror), decoder(twin_signs)
    return decoder(np.zeros_like(mirror), np.resize(allowed, 256)), decoder(twin_signs ^ mirror)


def _addends(draw: Draw, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if draw.values == "reals":
        return 8 * rng.random(shape, np.float32) - 4
    values = rng.integers(-_LARGEST_ADDEND, _LARGEST_ADDEND, shape, np.int8)
    values += values >= 0
    return values


def _sum_rms(problem: Problem, draw: Draw) -> float:
    """Of an integer product. Where both operands lean to one side, the terms do not cancel."""
    values = [draw.allowed(each) if each else np.array([-1, 1]) * _INT8_RMS for each in draw.bounds]
    if problem.weight_dtype:
        a = values[0] - 8 * problem.is_w4a8
        values = [
            a if problem.is_w4a8 or draw.bounds[0] else np.array([-1.5, 1.5]),
            _weights(problem, draw),
        ]
    mean, square = (math.prod(np.mean(each**power) for each in values) for power in (1, 2))
    return max(math.hypot(math.sqrt(square) * math.sqrt(problem.k), mean * problem.k), 1)


def _scaled_rms(problem: Problem) -> float:
    if not problem.swiglu:
        return _SCALED_RMS
    if problem.swiglu_limit:  # a few values pass it
        return min(problem.swiglu_limit, _SCALED_RMS) / 2
    is_rounded = problem.out_dtype == "int8" and not problem.token_quant
    return math.sqrt(2 * _SCALED_RMS) if is_rounded else _GATED_RMS


def _vector(problem: Problem, draw: Draw, step: Step, size: int, rng: np.random.Generator) -> Array:
    sum_rms, rms = _sum_rms(problem, draw), _scaled_rms(problem)
    if draw.values == "ordered":
        return np.full(size, float(step.formula is not add))
    if step.dtype == INT32:
        return rng.integers(-int(sum_rms), int(sum_rms), size)
    if step.name == "weight_offset":  # whole and small, so that bf16 holds each shifted weight
        return rng.choice([-3, -2, -1, 1, 2, 3], size)
    if step.formula is add and not problem.scale:
        return _addends(draw, (size,), rng) * _unit(problem, draw)
    if step.formula is add:
        return rng.normal(0, rms / (1 + problem.swiglu), size)
    if step in problem.weight_steps and problem.is_weight_only:  # so that sums stay exact
        return rng.integers(1, 8, size) * 2.0 ** max(round(math.log2(rms / sum_rms / 4)), -14)
    factors = rng.uniform(0.5, 1.5, size).astype(np.float32)
    if step.name != "scale":
        return factors
    scales = factors * np.float32(rms / sum_rms)
    if problem.scale_dtype == "uint64":  # that bit is set as the library's own packing sets it
        return packed_for(problem, scales) | np.uint64(SCALE_SIGNED * problem.is_w4a8)
    # Such a scale gives one answer whether or not the kernel sends it through Fixpipe.
    return fixpipe_precision(scales) if problem.may_scale_in_fixpipe else scales
