"""The right answer, from NumPy and the operands' bytes. It shares nothing with the generator.

An answer is an interval for each cell, in the output type. Where no rounding is possible, its two
ends are one value, and the comparison is equality.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import DTypeLike

from autotune.runner.operand import Array, Operand, blocks
from autotune.runner.packing import fixpipe_precision
from autotune.space import Problem

_ROUNDOFF = 2.0**-24  # of fp32
_BLOCK = 1024  # as a depth, the most int8 products that fp32 is sure to add up exactly
_ACCUMULATE = {"add": np.add, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True)
class Answer:
    low: Array  # (batch, m, n)
    high: Array


@dataclass(frozen=True)
class _Tile:
    matrix: int  # of A and C
    group: int
    rows: slice
    cols: slice


def answer(
    problem: Problem, operands: Mapping[str, Operand], before: Array, rounded_terms: int = 0
) -> Answer:
    """`before` is what C holds at the launch. With no `rounded_terms`, all sums are exact."""
    # Higham and Mary's bound for a sum in any order, as a share of its terms' magnitudes.
    slack = 8 * math.sqrt(rounded_terms) * _ROUNDOFF
    low = before.copy()  # rows that belong to no group stay as they are
    high = low.copy() if slack or problem.scale else low
    for tile in _tiles(problem, operands):
        cells = tile.matrix, tile.rows, tile.cols
        values, magnitude = _product(problem, operands, tile, real=slack > 0)
        bias = _bias(operands, tile)
        if problem.scale:
            values, error = _scaled(problem, operands, tile, values, bias)
        else:
            values = _wrapped(values + bias) if problem.dtype == "int8" else values + bias
            added = np.abs(before[cells]) if problem.accumulate == "add" else 0
            error = slack * (magnitude + np.abs(bias) + added) if slack else np.zeros(())
        low[cells] = _stored(problem, values - error, before[cells], np.minimum)
        if high is not low:
            high[cells] = _stored(problem, values + error, before[cells], np.maximum)
    return Answer(low, high)


def _tiles(problem: Problem, operands: Mapping[str, Operand]) -> Iterator[_Tile]:
    ends = operands["group_ends"].read()[0].tolist() if problem.groups else [problem.m]
    spans = enumerate(zip([0, *ends], ends, strict=False))
    for matrix, (group, (start, end)) in product(range(problem.batch), spans):
        for rows, cols in product(blocks(start, end, _BLOCK), blocks(0, problem.n, _BLOCK)):
            yield _Tile(matrix, group, rows, cols)


def _product(
    problem: Problem, operands: Mapping[str, Operand], tile: _Tile, real: bool
) -> tuple[Array, Array]:
    """The tile of A @ B in fp64; and for reals, a bound on the sum of its terms' magnitudes."""
    work: DTypeLike = np.float64 if real else np.float32
    sums = np.zeros((tile.rows.stop - tile.rows.start, tile.cols.stop - tile.cols.start))
    a_squares, b_squares = np.zeros(sums.shape[0]), np.zeros(sums.shape[1])
    for depth in blocks(0, problem.k, _BLOCK):
        a = operands["a"].read(tile.matrix, tile.rows, depth).astype(work)
        b = operands["b"].read(tile.matrix + tile.group, depth, tile.cols).astype(work)
        sums += a @ b
        if real:
            a_squares += np.einsum("ik,ik->i", a, a)
            b_squares += np.einsum("kj,kj->j", b, b)
    return sums, np.outer(np.sqrt(a_squares), np.sqrt(b_squares))  # by Cauchy and Schwarz


def _bias(operands: Mapping[str, Operand], tile: _Tile) -> Array:
    if "bias" not in operands:
        return np.zeros(())
    return operands["bias"].read(tile.group, cols=tile.cols).astype(np.float64)


def _scaled(
    problem: Problem, operands: Mapping[str, Operand], tile: _Tile, sums: Array, bias: Array
) -> tuple[Array, Array]:
    """The scaled sums with their bias, and how far a kernel that works in fp32 may lie off."""
    if problem.bias == "int32":
        sums, bias = sums + bias, np.zeros(())
    scale = operands["scale"].read(tile.group)
    scale = fixpipe_precision(scale) if problem.scale_dtype == "uint64" else scale
    scale = scale[:, tile.cols] if problem.scale == "channel" else scale
    values = _wrapped(sums) * scale.astype(np.float64)
    if problem.token_scale:
        values *= operands["token_scale"].read(cols=tile.rows).T
    # Four roundings at most: the conversion, two scales and the bias.
    return values + bias, 4 * _ROUNDOFF * (np.abs(values) + np.abs(bias))


def _stored(problem: Problem, values: Array, before: Array, end: np.ufunc) -> Array:
    """One end of the interval. Every step here is monotonic, so it maps ends to ends."""
    if problem.relu:
        values = np.maximum(values, 0)
    rounded = _rounded(values, before.dtype)
    if not problem.accumulate:
        return rounded
    combine, old = _ACCUMULATE[problem.accumulate], before.astype(np.float64)
    # A kernel may round before it combines, as an atomic store does, or only afterwards.
    result = end(combine(old, rounded.astype(np.float64)), combine(old, values))
    if problem.out_dtype == "int8" and problem.accumulate == "add":
        # The vendor does not say whether an atomic add wraps or saturates, so neither is judged.
        result = np.where(np.abs(result) >= 127, end(-128, 127), result)
    return _rounded(result, before.dtype)


def _rounded(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype == np.int32:
        return _wrapped(values)
    if dtype == np.int8:
        return np.asarray(np.rint(values).clip(-128, 127), dtype)
    return values.astype(np.float32).astype(dtype)


def _wrapped(values: Array) -> Array:
    return values.astype(np.int64).astype(np.int32)
