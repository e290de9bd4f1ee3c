"""How an output differs from the right answer, in words."""

import numpy as np

from autotune.runner.operand import Array, Operand, blocks
from autotune.runner.reference import Answer
from autotune.space import Problem
from autotune.space.tensor import ceil_div

_BLOCK_CELLS = 2**19


class _Differences:
    def __init__(self, problem: Problem, name: str, before: Array, answer: Answer) -> None:
        self.problem, self.before, self.answer = problem, before, answer
        self.name = "C" if name == "c" else name
        # Whether each row and each column of C has a wrong cell.
        self.rows, self.cols = (np.zeros(extent, bool) for extent in before.shape[1:])
        self.count = self.unwritten = 0
        self.largest, self.first = 0.0, ""

    def tally(self, cells: tuple[int, Array, Array], got: Array) -> None:
        matrix, row, col = cells
        untouched = bits_of(got) == bits_of(self.before[cells])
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
            self.first = f"{self.name}[{place}] is {got[at]:.10g}, expected {expected}"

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
    found = _Differences(problem, c.name, before, answer)
    count, height, width = before.shape
    for matrix in range(count):
        for rows in blocks(0, height, ceil_div(_BLOCK_CELLS, width)):
            got, low = c.read(matrix, rows), answer.low[matrix, rows]
            # Most cells have the very bits of the answer, and comparing bits is fast.
            suspect = bits_of(got) != bits_of(low)
            if suspect.any():
                row, col = np.divmod(np.flatnonzero(suspect), width)
                cells = matrix, row + rows.start, col
                found.tally(cells, got[row, col])
    return str(found) if found.count else None


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.dtype.itemsize}")
