"""The right answer, from NumPy and the operands, and how C differs from it.

It shares no arithmetic with the generator. An answer is an interval for each cell, in the output
type. Where no rounding is possible, its two ends are one value, and the comparison is equality.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product, takewhile
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from autotune.runner.operand import ALL, Array, Operand, blocks, fixpipe_precision
from autotune.space import Problem
from autotune.space.epilogue import Step, multiply
from autotune.space.tensor import UINT64, ceil_div

_ROUNDOFF = 2.0**-24  # of fp32
_BLOCK = 1024  # as a depth, the most int8 products that fp32 is sure to add up exactly
_ACCUMULATE = {"add": np.add, "max": np.maximum, "min": np.minimum}

_BLOCK_CELLS = 2**19


@dataclass(frozen=True)
class Answer:
    low: Array  # (batch, m, n)
    high: Array


@dataclass(frozen=True)
class _Tile:
    problem: Problem
    operands: Mapping[str, Operand]
    matrix: int  # of A and C
    group: int
    rows: slice
    cols: slice

    def product(self, real: bool) -> tuple[Array, Array]:
        """The tile of A @ B in fp64; and for reals, a bound on the sum of its terms' magnitudes."""
        work: DTypeLike = np.float64 if real else np.float32
        sums = np.zeros((self.rows.stop - self.rows.start, self.cols.stop - self.cols.start))
        a_squares, b_squares = np.zeros(sums.shape[0]), np.zeros(sums.shape[1])
        for depth in blocks(0, self.problem.k, _BLOCK):
            a = self.operands["a"].read(self.matrix, self.rows, depth).astype(work)
            b = self.operands["b"].read(self.matrix + self.group, depth, self.cols).astype(work)
            sums += a @ b
            if real:
                a_squares += np.einsum("ik,ik->i", a, a)
                b_squares += np.einsum("kj,kj->j", b, b)
        return sums, np.outer(np.sqrt(a_squares), np.sqrt(b_squares))  # by Cauchy and Schwarz

    def operand(self, step: Step) -> Array | None:
        """The step's values for this tile, in a shape that broadcasts over it."""
        if not step.dtype:
            return None
        if step.along == "m":
            return self.operands[step.name].read(cols=self.rows).T.astype(np.float64)
        values = self.operands[step.name].read(self.group, cols=self.cols if step.along else ALL)
        return (fixpipe_precision(values) if step.dtype == UINT64 else values).astype(np.float64)


def answer(
    problem: Problem, operands: Mapping[str, Operand], before: Array, rounded_terms: int = 0
) -> Answer:
    """`before` is what C holds at the launch. With no `rounded_terms`, all sums are exact."""
    # Higham and Mary's bound for a sum in any order, as a share of its terms' magnitudes.
    slack = 8 * math.sqrt(rounded_terms) * _ROUNDOFF
    linear = tuple(takewhile(lambda step: step.dtype, problem.epilogue))
    low = before.copy()  # rows that belong to no group stay as they are
    high = low.copy() if slack or any(step.formula is multiply for step in linear) else low
    ends = [(low, np.subtract, np.minimum), (high, np.add, np.maximum)][: 1 + (high is not low)]
    for tile in _tiles(problem, operands):
        cells = tile.matrix, tile.rows, tile.cols
        sums, magnitude = tile.product(real=slack > 0)
        if slack and problem.accumulate == "add":
            magnitude += np.abs(before[cells])
        values, error = _linear_steps(tile, linear, sums, magnitude, slack)
        for stored, widen, outermost in ends:
            end = widen(values, error)
            for step in problem.epilogue[len(linear) :]:  # monotonic, so they map ends to ends
                end = step.formula(end, tile.operand(step))
            stored[cells] = _stored(problem, end, before[cells], outermost)
    return Answer(low, high)


def _tiles(problem: Problem, operands: Mapping[str, Operand]) -> Iterator[_Tile]:
    ends = operands["group_ends"].read()[0].tolist() if problem.groups else [problem.m]
    spans = enumerate(zip([0, *ends], ends, strict=False))
    for matrix, (group, (start, end)) in product(range(problem.batch), spans):
        for rows, cols in product(blocks(start, end, _BLOCK), blocks(0, problem.n, _BLOCK)):
            yield _Tile(problem, operands, matrix, group, rows, cols)


def _linear_steps(
    tile: _Tile, steps: Sequence[Step], values: Array, magnitude: Array, slack: float
) -> tuple[Array, Array]:
    """The sums after these steps, and how far a kernel that works in fp32 may lie off."""
    is_int32 = not tile.problem.acc_dtype.is_float
    for step in steps:
        operand = cast(Array, tile.operand(step))
        if step.formula is multiply and not slack:
            values, is_int32 = (_wrapped(values) if is_int32 else values), False
            # Each step may round, and so may the conversion.
            magnitude, slack = np.abs(values, dtype=np.float64), max(len(steps) + 1, 4) * _ROUNDOFF
        values = step.formula(values, operand)
        magnitude = step.formula(magnitude, np.abs(operand)) if slack else magnitude
    return _wrapped(values) if is_int32 else values, slack * magnitude if slack else np.zeros(())


def _stored(problem: Problem, values: Array, before: Array, end: np.ufunc) -> Array:
    """One end of the interval, as C holds it."""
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


class _Differences:
    def __init__(self, problem: Problem, before: Array, answer: Answer) -> None:
        self.problem, self.before, self.answer = problem, before, answer
        # Whether each row and each column of C has a wrong cell.
        self.rows, self.cols = np.zeros(problem.m, bool), np.zeros(problem.n, bool)
        self.count = self.unwritten = 0
        self.largest, self.first = 0.0, ""

    def tally(self, cells: tuple[int, Array, Array], got: Array) -> None:
        matrix, row, col = cells
        untouched = _bits(got) == _bits(self.before[cells])
        with np.errstate(invalid="ignore"):
            low, high = self.answer.low[cells].astype(float), self.answer.high[cells].astype(float)
            got = got.astype(float)
            distance = np.maximum(low - got, got - high)
        wrong = ~(distance <= 0)  # NaN is wrong too
        if triangle := self.problem.triangle:
            wrong &= ~(untouched & (col < row if triangle == "upper" else col > row))
        if not wrong.any():
            return
        self.rows[row[wrong]] = self.cols[col[wrong]] = True
        self.count += int(wrong.sum())
        self.unwritten += int((wrong & untouched).sum())
        self.largest = np.fmax.reduce(distance[wrong & ~untouched], initial=self.largest)
        if not self.first:
            at = int(wrong.argmax())
            place = f"{matrix}, " * (self.problem.batch > 1) + f"{row[at]}, {col[at]}"
            expected = f"{low[at]:.10g}" + f" to {high[at]:.10g}" * bool(high[at] > low[at])
            self.first = f"C[{place}] is {got[at]:.10g}, expected {expected}"

    def __str__(self) -> str:
        rows, cols = np.flatnonzero(self.rows), np.flatnonzero(self.cols)
        parts = [
            f"{self.count} of {self.before.size} elements differ, "
            f"in rows {rows[0]}..{rows[-1]} and columns {cols[0]}..{cols[-1]}",
            self.first,
        ]
        if self.largest:
            parts.append(f"the largest difference is {self.largest:.10g}")
        if self.unwritten:
            parts.append(f"{self.unwritten} of them were never written")
        return "; ".join(parts)


def describe_differences(problem: Problem, c: Operand, before: Array, answer: Answer) -> str | None:
    found = _Differences(problem, before, answer)
    for matrix in range(problem.batch):
        for rows in blocks(0, problem.m, ceil_div(_BLOCK_CELLS, problem.n)):
            got, low = c.read(matrix, rows), answer.low[matrix, rows]
            # Most cells have the very bits of the answer, and comparing bits is fast.
            suspect = _bits(got) != _bits(low)
            if suspect.any():
                row, col = np.divmod(np.flatnonzero(suspect), problem.n)
                cells = matrix, row + rows.start, col
                found.tally(cells, got[row, col])
    return str(found) if found.count else None


def _bits(values: Array) -> Array:
    return values.view(f"u{values.dtype.itemsize}")
