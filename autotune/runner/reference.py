"""The right answer, from NumPy and the operands' bytes. It shares nothing with the generator.

An answer is an interval for each cell, in the output type. Where no rounding is possible, its two
ends are one value, and the comparison is equality.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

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
    problem: Problem, operands: Mapping[str, Operand], before: Array, real: bool = False
) -> Answer:
    """`before` is what C holds at the launch. Unless `real`, floats are small integers."""
    low = before.copy()  # rows that belong to no group stay as they are
    high = low.copy() if real or problem.scale else low
    for tile in _tiles(problem, operands):
        sums, error = _product(problem, operands, tile, real)
        values, error = _epilogue(problem, operands, tile, sums, error)
        cells = tile.matrix, tile.rows, tile.cols
        low[cells] = _stored(problem, values, -error, before[cells], np.minimum)
        if high is not low:
            high[cells] = _stored(problem, values, error, before[cells], np.maximum)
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
    """The tile of A @ B in fp64, and how far a sum in fp32 may lie from it."""
    work = np.float64 if real else np.float32
    sums = np.zeros((tile.rows.stop - tile.rows.start, tile.cols.stop - tile.cols.start))
    a_squares, b_squares = np.zeros(sums.shape[0]), np.zeros(sums.shape[1])
    for depth in blocks(0, problem.k, _BLOCK):
        a = operands["a"].read(tile.matrix, tile.rows, depth).astype(work)
        b = operands["b"].read(tile.matrix + tile.group, depth, tile.cols).astype(work)
        sums += a @ b
        if real:
            a_squares += np.einsum("ik,ik->i", a, a)
            b_squares += np.einsum("kj,kj->j", b, b)
    if not real:
        return sums, np.zeros(())
    # The row's norm times the column's is at least the sum of the terms' magnitudes.
    return sums, _sum_error(problem) * np.sqrt(np.outer(a_squares, b_squares))


def _sum_error(problem: Problem) -> float:
    """Higham and Mary's bound for a sum in any order, as a share of its terms' magnitudes."""
    return 8 * math.sqrt(problem.k) * _ROUNDOFF


def _epilogue(
    problem: Problem, operands: Mapping[str, Operand], tile: _Tile, values: Array, error: Array
) -> tuple[Array, Array]:
    """Applies bias and scales."""
    bias = np.zeros(())
    if problem.bias:
        bias = operands["bias"].read(tile.group, cols=tile.cols).astype(np.float64)
    if problem.dtype != "int8":
        return values + bias, error + _sum_error(problem) * np.abs(bias) if error.ndim else error
    if problem.bias == "int32":
        values, bias = values + bias, np.zeros(())
    values = _wrapped(values)
    if not problem.scale:
        return values, error
    scale = operands["scale"].read(tile.group)
    scale = fixpipe_precision(scale) if problem.scale_dtype == "uint64" else scale
    values = values * (scale[:, tile.cols] if problem.scale == "channel" else scale).astype(float)
    if problem.token_scale:
        values *= operands["token_scale"].read(cols=tile.rows).T
    # Four roundings in fp32 at most: the conversion, two scales and the bias.
    return values + bias, 4 * _ROUNDOFF * (np.abs(values) + np.abs(bias))


def _stored(problem: Problem, values: Array, error: Array, before: Array, end: np.ufunc) -> Array:
    """One end of the interval. Every step here is monotonic, so it maps ends to ends."""
    values = values + error if error.ndim else values
    if problem.relu:
        values = np.maximum(values, 0)
    rounded = _rounded(values, before.dtype)
    if not problem.accumulate:
        return rounded
    combine, old = _ACCUMULATE[problem.accumulate], before.astype(np.float64)
    result = combine(old, rounded.astype(np.float64))
    if problem.out_dtype == "int8":
        # The vendor does not say whether an atomic add wraps or saturates, so neither is judged.
        overflows = np.abs(result) >= 127 if problem.accumulate == "add" else False
        result = np.where(overflows, end(-128, 127), result)
    elif error.ndim:
        # A kernel may as well round once, after it has added the old value in fp32.
        result = end(result, combine(old + np.sign(error) * _sum_error(problem) * abs(old), values))
    return _rounded(result, before.dtype)


def _rounded(values: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype == np.int32:
        return _wrapped(values)
    if dtype == np.int8:
        return np.asarray(np.rint(values).clip(-128, 127), dtype)
    return values.astype(np.float32).astype(dtype)


def _wrapped(values: Array) -> Array:
    return values.astype(np.int64).astype(np.int32)
