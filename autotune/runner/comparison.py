"""Compares every cell of C with the answer, and says what differs."""

from dataclasses import dataclass

import numpy as np

from autotune.runner.operand import Array, Operand, blocks
from autotune.runner.reference import Answer
from autotune.space import Problem
from autotune.space.tensor import ceil_div

_BLOCK_CELLS = 2**19


@dataclass
class _Differences:
    rows: Array  # whether each row of C has a wrong cell
    cols: Array
    count: int = 0
    unwritten: int = 0
    largest: float = 0.0
    first: str = ""


def describe_differences(problem: Problem, c: Operand, before: Array, answer: Answer) -> str | None:
    found = _Differences(np.zeros(problem.m, bool), np.zeros(problem.n, bool))
    for matrix in range(problem.batch):
        for rows in blocks(0, problem.m, ceil_div(_BLOCK_CELLS, problem.n)):
            got, low = c.read(matrix, rows), answer.low[matrix, rows]
            # Most cells have the very bits of the answer, and comparing bits is fast.
            suspect = _bits(got) != _bits(low)
            if suspect.any():
                row, col = np.divmod(np.flatnonzero(suspect), problem.n)
                cells = matrix, row + rows.start, col
                _tally(found, problem, cells, got[row, col], before, answer)
    return _describe(found, before.size) if found.count else None


def _tally(
    found: _Differences,
    problem: Problem,
    cells: tuple[int, Array, Array],
    got: Array,
    before: Array,
    answer: Answer,
) -> None:
    matrix, row, col = cells
    untouched = _bits(got) == _bits(before[cells])
    with np.errstate(invalid="ignore"):
        got, low, high = (x.astype(float) for x in (got, answer.low[cells], answer.high[cells]))
        distance = np.maximum(low - got, got - high)
    wrong = ~(distance <= 0)  # NaN is wrong too
    if problem.triangle:
        wrong &= ~(untouched & (col < row if problem.triangle == "upper" else col > row))
    if not wrong.any():
        return
    found.rows[row[wrong]] = found.cols[col[wrong]] = True
    found.count += int(wrong.sum())
    found.unwritten += int((wrong & untouched).sum())
    found.largest = np.fmax.reduce(distance[wrong & ~untouched], initial=found.largest)
    if not found.first:
        at = int(wrong.argmax())
        place = f"{matrix}, " * (problem.batch > 1) + f"{row[at]}, {col[at]}"
        expected = f"{low[at]:.10g}" + f" to {high[at]:.10g}" * bool(high[at] > low[at])
        found.first = f"C[{place}] is {got[at]:.10g}, expected {expected}"


def _describe(found: _Differences, cells: int) -> str:
    rows, cols = np.flatnonzero(found.rows), np.flatnonzero(found.cols)
    parts = [
        f"{found.count} of {cells} elements differ, "
        f"in rows {rows[0]}..{rows[-1]} and columns {cols[0]}..{cols[-1]}",
        found.first,
    ]
    if found.largest:
        parts.append(f"the largest difference is {found.largest:.10g}")
    if found.unwritten:
        parts.append(f"{found.unwritten} of them were never written")
    return "; ".join(parts)


def _bits(values: Array) -> Array:
    return values.view(f"u{values.dtype.itemsize}")
