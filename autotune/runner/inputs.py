"""Seeded inputs on which a wrong kernel cannot look right. docs/validation.md has the reasons."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from autotune.runner.operand import (
    NUMPY_DTYPES,
    Array,
    Operand,
    blocks,
    fixpipe_precision,
    pack_scale,
)
from autotune.space import Problem
from autotune.space.epilogue import Step, add
from autotune.space.tensor import INT32, ceil_div, round_up

_BLOCK_ELEMENTS = 2**20
_SPARSE_TERMS = 64
_INT8_RMS = 74
_SCALED_RMS = 32  # of a scaled output: it fills int8, and now and then saturates it
_LARGEST_ADDEND = 16  # of an integer-valued bias or initial C

# Per output type: the largest input, and how many terms of a sum may stay uncancelled. Eight
# standard deviations of that sum then lie within the integers that the type holds exactly.
_BUDGETS = {"bf16": (2, 128), "fp16": (4, 1024), "fp32": (64, 2**24)}

# Turns a block of random bytes, whose K runs along the given axis, into values.
_Decoder = Callable[[Array, int], Array]


@dataclass(frozen=True)
class Draw:
    """Which inputs to make."""

    values: Literal["integers", "reals", "extremes"] = "integers"
    seed: int = 0
    mirrored: bool = False  # the same draw, with every result negated
    uneven_groups: bool = False
    sparse: bool = False  # reals in a few terms of each sum, and zeros in the others

    def rounded_terms(self, k: int) -> int:
        """How many terms of a sum may round when they are added."""
        return 0 if self.values != "reals" else min(k, _SPARSE_TERMS) if self.sparse else k


def group_ends(problem: Problem, uneven: bool = False) -> list[int]:
    """When `uneven`, a third of the groups are empty and an eighth of the rows belong to none."""
    if not (uneven and problem.groups):
        return problem.even_group_ends()
    rng = np.random.default_rng(problem.m)
    shares = rng.random(problem.groups)
    shares[rng.choice(problem.groups, (problem.groups + 1) // 3, replace=False)] = 0
    totals = np.cumsum(shares)
    return [round(end) for end in totals / totals[-1] * (problem.m - problem.m // 8)]


def draw_operands(problem: Problem, draw: Draw) -> tuple[dict[str, Operand], Array | None]:
    """The launcher's operands by name, and what C holds at first if the problem accumulates."""
    rng = np.random.default_rng([draw.seed, problem.m, problem.n, problem.k])
    sign = -1 if draw.mirrored else 1
    operands = {tensor.name: Operand(tensor) for tensor in problem.tensors()}
    decode_a, decode_b = _decoders(problem, draw, rng)
    _fill(operands["a"], 1, decode_a, rng)
    _fill(operands["b"], 0, decode_b, rng)
    for step in problem.epilogue:
        if operand := operands.get(step.name):
            values = _vector(problem, draw, step, operand.tensor.elements, rng)
            operand.data.view(operand.dtype)[:] = sign * values if step.formula is add else values
    if problem.groups:
        operands["group_ends"].data.view(np.int64)[:] = group_ends(problem, draw.uneven_groups)
    if not problem.accumulate:
        return operands, None
    start = sign * _addends(draw, (problem.batch, problem.m, problem.n), rng)
    return operands, start.astype(operands["c"].dtype)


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
    if draw.values == "reals":
        reals = _reals(rng.permutation(problem.k) < draw.rounded_terms(problem.k), rng)
        return reals, reals
    if draw.values == "extremes":
        return _near_minimum, _near_minimum
    if problem.dtype == "int8":
        return _negated_int8 if draw.mirrored else _nonzero_int8, _nonzero_int8
    return _cancelling_integers(problem, draw, rng)


def _reals(kept: Array, rng: np.random.Generator) -> _Decoder:
    """Uniform in -1..1 where `kept` says so along K, and zero elsewhere."""
    return lambda raw, k_axis: (
        (2 * rng.random(raw.shape, np.float32) - 1) * np.expand_dims(kept, 1 - k_axis)
    )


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
    problem: Problem, draw: Draw, rng: np.random.Generator
) -> tuple[_Decoder, _Decoder]:
    """Small non-zero integers. Where K is too long for the output type, the surplus terms cancel
    in pairs at random places along K: the sum stays exact, and still needs every term."""
    largest, uncancelled = _BUDGETS[problem.out_dtype]
    while largest > 1 and problem.k * largest**2 > 2**23:  # no partial sum may round in fp32
        largest //= 2
    magnitudes = np.arange(128) % largest + 1
    table = np.concatenate([magnitudes, -magnitudes]).astype(NUMPY_DTYPES[problem.dtype])

    pairs = max(problem.k - uncancelled, 0) // 2
    firsts, twins = rng.choice(problem.k, (2, pairs), replace=False)
    source = np.arange(problem.k)
    source[twins] = firsts
    twin_signs = np.zeros(problem.k, np.uint8)
    twin_signs[twins] = 128  # the top bit of a byte picks the table's negative half

    def decoder(signs: Array) -> _Decoder:
        return lambda raw, k_axis: table.take(
            raw.take(source, k_axis) ^ np.expand_dims(signs, 1 - k_axis)
        )

    return decoder(np.full(problem.k, 128 * draw.mirrored, np.uint8)), decoder(twin_signs)


def _addends(draw: Draw, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    if draw.values == "reals":
        return 8 * rng.random(shape, np.float32) - 4
    values = rng.integers(-_LARGEST_ADDEND, _LARGEST_ADDEND, shape, np.int8)
    values += values >= 0
    return values


def _vector(problem: Problem, draw: Draw, step: Step, size: int, rng: np.random.Generator) -> Array:
    sum_rms = _INT8_RMS**2 * math.sqrt(problem.k)
    if step.dtype == INT32:
        return rng.integers(-int(sum_rms), int(sum_rms), size)
    if step.formula is add:
        return rng.normal(0, _SCALED_RMS, size) if problem.scale else _addends(draw, (size,), rng)
    factors = rng.uniform(0.5, 1.5, size).astype(np.float32)
    if step.name != "scale":
        return factors
    scales = factors * np.float32(_SCALED_RMS / sum_rms)
    if problem.scale_dtype == "uint64":
        return pack_scale(scales, problem.out_dtype)
    # Such a scale gives one answer whether or not the kernel sends it through Fixpipe.
    return scales if problem.fixpipe_limit else fixpipe_precision(scales)
