"""The right answer, from NumPy and the operands.

It shares no arithmetic with the generator. An answer is an interval for each cell, in the output
type. Where no rounding is possible, its two ends are one value, and the comparison is equality.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product, takewhile
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from autotune.runner.operand import ALL, Array, Operand, blocks, numpy_dtype, unpacked_for
from autotune.space import Problem
from autotune.space.epilogue import Step, gate_and_up, multiply, silu
from autotune.space.tensor import UINT64

_ROUNDOFF = 2.0**-24  # of fp32
_SHORT_ROUNDOFF = 2.0**-10  # of HF32 and TF32
_BLOCK = 1024  # as a depth, the most int8 products that fp32 is sure to add up exactly
_ACCUMULATE = {"add": np.add, "max": np.maximum, "min": np.minimum}
_STEEPEST_SILU = 1.1
_NEGLIGIBLE = 2.0**-100  # below this exp has overflowed, or a result was flushed to zero


@dataclass(frozen=True)
class Answer:
    low: Array  # (matrices, rows, columns) of one output
    high: Array


@dataclass(frozen=True)
class _Tile:
    problem: Problem
    operands: Mapping[str, Operand]
    matrix: int  # of A and C
    group: int
    rows: slice
    cols: slice

    def product(self, real: bool, work: DTypeLike) -> tuple[Array, Array]:
        """The tile of A @ B in fp64; and where it may round, a bound on its terms' magnitudes."""
        problem = self.problem
        sums = np.zeros((self.rows.stop - self.rows.start, self.cols.stop - self.cols.start))
        a_squares, b_squares = np.zeros(sums.shape[0]), np.zeros(sums.shape[1])
        magnitude = np.zeros(sums.shape if problem.is_w4a8 else ())
        for row, stretch in enumerate(blocks(0, problem.k, problem.scale_k or problem.k)):
            terms = {step: cast(Array, self.operand(step, row)) for step in problem.weight_steps}
            part = np.zeros_like(sums) if problem.is_w4a8 and terms else sums
            for depth in blocks(stretch.start, stretch.stop, _BLOCK):
                a = self.operands["a"].read(self.matrix, self.rows, depth).astype(work)
                b = self.operands["b"].read(self.matrix + self._index("b"), depth, self.cols)
                if problem.is_w4a8:
                    a -= 8  # the assist matrix makes up for it
                elif terms:
                    for step, operand in terms.items():
                        b = step.formula(b, operand)
                    b = b.astype(numpy_dtype(problem.dtype))
                b = b.astype(work)
                part += a @ b
                if real:
                    a_squares += np.einsum("ik,ik->i", a, a)
                    b_squares += np.einsum("kj,kj->j", b, b)
            if part is not sums:
                part *= terms[problem.weight_steps[0]]
                sums, magnitude = sums + part, magnitude + np.abs(part)
        # By Cauchy and Schwarz.
        return sums, magnitude + np.outer(np.sqrt(a_squares), np.sqrt(b_squares))

    def operand(self, step: Step, row: int = 0) -> Array | None:
        """The step's values for this tile, in a shape that broadcasts over it."""
        if not step.dtype:
            return None
        if step.along == "m":
            return self.operands[step.name].read(cols=self.rows).T.astype(np.float64)
        place = self._index(step.name), slice(row, row + 1), self.cols if step.along else ALL
        values = self.operands[step.name].read(*place)
        values = unpacked_for(self.problem, values) if step.dtype == UINT64 else values
        return values.astype(np.float64)

    def _index(self, name: str) -> int:
        """Which of an operand's matrices is this group's."""
        if not self.problem.weight_list:
            return self.group
        listed = [key for key, operand in self.operands.items() if operand.tensor.is_per_group]
        offset = self.operands["group_offsets"].read()[listed.index(name), self.group]
        return int(offset) // self.operands[name].tensor.matrix_stride


def answers(
    problem: Problem,
    operands: Mapping[str, Operand],
    before: Mapping[str, Array],
    rounded_terms: int = 0,
    is_wide: bool = False,
    is_short: bool = False,
) -> dict[str, Answer]:
    """For each output, given what it holds at the launch.

    With no `rounded_terms` all sums are exact: in any order, or if `is_wide`, in the right one.
    If A and B are `is_short`, reduced precision loses nothing.
    """
    # Higham and Mary's bound for a sum in any order, as a share of its terms' magnitudes.
    slack = 8 * math.sqrt(rounded_terms) * _ROUNDOFF
    if problem.is_w4a8 and problem.scale_k:  # a conversion, a scale, the additions, and the steps
        slack = (problem.scale_rows + 4) * _ROUNDOFF
    if problem.precision and rounded_terms and not is_short:  # both factors may be cut off
        slack += 2 * _SHORT_ROUNDOFF
    work: DTypeLike = np.float64 if rounded_terms or is_wide else np.float32
    linear = tuple(takewhile(lambda step: step.dtype, problem.epilogue))
    is_exact = not (slack or problem.swiglu or any(step.formula is multiply for step in linear))
    is_exact &= not (problem.weight_dtype and problem.accumulate)  # its sums may round twice
    found = {}
    for name, held in before.items():
        low = held.copy()  # rows that belong to no group stay as they are
        found[name] = Answer(low, low if is_exact else low.copy())
    c = found["c"]

    def finished(tile: _Tile) -> tuple[Array, Array]:
        sums, magnitude = tile.product(rounded_terms > 0, work)
        if slack and problem.accumulate == "add":
            magnitude += np.abs(before["c"][tile.matrix, tile.rows, tile.cols])
        return _linear_steps(tile, linear, sums, magnitude, slack)

    for tile in _tiles(problem, operands):
        cells = tile.matrix, tile.rows, tile.cols
        values, error = finished(tile)
        if problem.swiglu:
            up = slice(tile.cols.start + problem.columns, tile.cols.stop + problem.columns)
            values, error = _gated((values, error), finished(replace(tile, cols=up)), problem)
        if problem.token_quant:
            scales, rows = found["out_scale"], (0, 0, tile.rows)
            c.low[cells], c.high[cells], scales.low[rows], scales.high[rows] = _quantised(
                values, error
            )
            continue
        ends = [(c.low, np.subtract, np.minimum), (c.high, np.add, np.maximum)]
        for stored, widen, outermost in ends[: 2 - is_exact]:
            end = widen(values, error)
            # These are monotonic, so they map ends to ends.
            for step in problem.epilogue[len(linear) + problem.swiglu :]:
                end = step.formula(end, tile.operand(step))
            stored[cells] = _stored(problem, end, before["c"][cells], outermost)
    return found


def listed_ends(problem: Problem, operands: Mapping[str, Operand]) -> list[int]:
    if not problem.groups:
        return [problem.m]
    listed = operands[f"group_{problem.group_list}"].read()[0]
    return list(map(int, listed if problem.group_list == "ends" else listed.cumsum()))


def _tiles(problem: Problem, operands: Mapping[str, Operand]) -> Iterator[_Tile]:
    ends = listed_ends(problem, operands)
    spans = enumerate(zip([0, *ends], ends, strict=False))
    height, width = (_BLOCK // 8, problem.columns) if problem.token_quant else (_BLOCK, _BLOCK)
    for matrix, (group, (start, end)) in product(range(problem.batch), spans):
        for rows, cols in product(blocks(start, end, height), blocks(0, problem.columns, width)):
            yield _Tile(problem, operands, matrix, group, rows, cols)


def _gated(
    left: tuple[Array, Array], right: tuple[Array, Array], problem: Problem
) -> tuple[Array, Array]:
    """SwiGLU of two halves with their errors. Clipping makes no error larger."""
    # A kernel holds them in fp32, so adding a bias rounds even where the sums are exact.
    left, right = ((x, np.maximum(error, _ROUNDOFF * np.abs(x))) for x, error in (left, right))
    gate, up = gate_and_up(np.hstack([left[0], right[0]]), problem.swiglu_limit)
    activated = silu(gate)
    values = activated * up
    # SiLU's slope is at most 1.1, and at most |g| * exp(g) where g is below -1.
    nearest = np.minimum(gate + left[1], -1)
    slope = np.where(nearest < -1, -nearest * np.exp(nearest), _STEEPEST_SILU)
    carried = slope * left[1] * (np.abs(up) + right[1]) + np.abs(activated) * right[1]
    # Five instructions round; exp and the division may be several units in the last place off.
    return values, carried + 16 * _ROUNDOFF * np.abs(values) + _NEGLIGIBLE * (values != 0)


def _quantised(values: Array, error: Array) -> tuple[Array, Array, Array, Array]:
    """The least and greatest whole numbers, and then each row's least and greatest scale."""
    least = np.maximum(np.abs(values) - error, 0).max(1) / 127 * (1 - 4 * _ROUNDOFF)
    most = (np.abs(values) + error).max(1) / 127 * (1 + 4 * _ROUNDOFF)
    error = error + 4 * _ROUNDOFF * np.abs(values)  # of the division
    divisors = [np.maximum(scale, 2.0**-200)[:, None] for scale in (least, most)]
    low = np.minimum(*((values - error) / each for each in divisors))
    high = np.maximum(*((values + error) / each for each in divisors))
    return np.rint(low.clip(-127, 127)), np.rint(high.clip(-127, 127)), least, most


def _linear_steps(
    tile: _Tile, steps: Sequence[Step], values: Array, magnitude: Array, slack: float
) -> tuple[Array, Array]:
    """The sums after these steps, and how far a kernel that works in fp32 may lie off."""
    is_int32 = not (tile.problem.acc_dtype.is_float or tile.problem.scale_k)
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
