"""How an output differs from the right answer, in words."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from autotune.runner.operand import Array, Operand
from autotune.runner.reference import Answer
from autotune.space import Problem
from autotune.space.tensor import Tensor


class Part(NamedTuple):
    """A block of an output, and the cells of an answer that it must equal."""

    matrix: int
    rows: slice
    cols: slice
    answer: Answer
    before: Array
    source_rows: Array
    source_cols: Array | None  # None: the answer's own

    def expected(self, values: Array) -> Array:
        rows = bits_of(values[self.matrix])[self.source_rows]
        return (rows if self.source_cols is None else rows.take(self.source_cols, 1)).view(
            values.dtype
        )


class _Differences:
    def __init__(self, problem: Problem, output: Tensor) -> None:
        self.problem, self.cells = problem, output.count * output.rows * output.cols
        self.name = "C" if output.name == "c" else output.name
        # Whether each row and each column of C has a wrong cell.
        self.rows, self.cols = np.zeros(output.rows, bool), np.zeros(output.cols, bool)
        self.count = self.unwritten = 0
        self.largest, self.first = 0.0, ""

    def tally(self, part: Part, row: Array, col: Array, block: Array) -> None:
        matrix, answer, got = part.matrix, part.answer, block[row, col]
        source_cols = col if part.source_cols is None else part.source_cols[col]
        cells = matrix, part.source_rows[row], source_cols
        row, col = row + part.rows.start, col + part.cols.start
        untouched = bits_of(got) == bits_of(part.before[cells])
        with np.errstate(invalid="ignore"):
            low, high = answer.low[cells].astype(float), answer.high[cells].astype(float)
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
            self.first = f"{self.name}[{place}] is {got[at]:.10g}, expected {expected}"

    def __str__(self) -> str:
        rows, cols = np.flatnonzero(self.rows), np.flatnonzero(self.cols)
        parts = [
            f"{self.count} of {self.cells} elements differ, "
            f"in rows {rows[0]}..{rows[-1]} and columns {cols[0]}..{cols[-1]}",
            self.first,
        ]
        if self.largest:
            parts.append(f"the largest difference is {self.largest:.10g}")
        if self.unwritten:
            parts.append(f"{self.unwritten} of them were never written")
        return "; ".join(parts)


def describe_differences(problem: Problem, c: Operand, parts: Iterable[Part]) -> str | None:
    found = _Differences(problem, c.tensor)
    for part in parts:
        got = c.read(part.matrix, part.rows, part.cols)
        # Most cells have the very bits of the answer, and comparing bits is fast.
        if (suspect := bits_of(got) != bits_of(part.expected(part.answer.low))).any():
            found.tally(part, *np.divmod(np.flatnonzero(suspect), got.shape[1]), got)
    return str(found) if found.count else None


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.dtype.itemsize}")
