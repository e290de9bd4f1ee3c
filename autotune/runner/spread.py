"""Large operands made of a small problem's rows and columns, so that its answer is theirs too.

A cell of C depends on one row of A and one column of B. So either every row and column is a random
one of the small problem's, or a few bands hold them all, and the rest is neither drawn nor judged.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from autotune.runner.differences import bits_of
from autotune.runner.inputs import set_groups, shuffle_experts
from autotune.runner.job import DISTINCT_COLUMNS, DISTINCT_ROWS
from autotune.runner.operand import Array, Operand, blocks
from autotune.space import Problem
from autotune.space.problem import OUTPUTS
from autotune.space.tensor import ceil_div, round_up

_ROWS_OF_A_GROUP = 32  # that differ, at least
_BAND_ROWS, _BAND_COLUMNS = 16, 64  # the widest strip of NZ
_ONE_BAND_FLOPS = 4e12  # each band of rows moves its tiles of A once for every tile along N
_BLOCK_ELEMENTS = 2**22


class Band(NamedTuple):
    """A stretch of the large problem's rows or columns, and which small ones it holds."""

    place: slice
    sources: Array

    def blocks(self, size: int) -> Iterator["Band"]:
        first = self.place.start
        for part in blocks(first, self.place.stop, size):
            yield Band(part, self.sources[part.start - first : part.stop - first])


class Spread:
    def __init__(self, problem: Problem, ends: list[int], seed: int, is_sample: bool) -> None:
        self.problem, self.is_sample, self._ends = problem, is_sample, ends
        self._rng = np.random.default_rng([seed, problem.m, problem.n])
        spans = {
            group: span for group, span in enumerate(pairwise([0, *ends])) if span[0] < span[1]
        }
        self.matrices = list(range(problem.batch))
        self.rows: list[Band] = []
        self._groups: list[int] = []  # for each small one
        heights = self._sample_rows(spans) if is_sample else self._spread_rows(spans)
        self.columns = self._sample_columns() if is_sample else self._spread_columns()
        self.small_ends = tuple(accumulate(heights))
        m, n = (1 + max(int(x.sources.max()) for x in axis) for axis in (self.rows, self.columns))
        # The comparison tells which cells a triangle leaves out, by their place in the large C.
        dense = dict.fromkeys(("lda", "ldb", "ldc", "interleave_a", "interleave_c", "triangle"))
        self.small = replace(
            problem.at(problem.m),
            **dense | {"m": m, "n": n * (1 + problem.swiglu), "weight_list": False},  # type: ignore[arg-type]
            groups=len(heights) if problem.groups else 0,
        )

    def _spread_rows(self, spans: dict[int, tuple[int, int]]) -> list[int]:
        most = max(DISTINCT_ROWS // len(spans), _ROWS_OF_A_GROUP)
        heights: list[int] = []
        for group, (start, end) in spans.items():
            self.rows.append(Band(slice(start, end), sum(heights) + self._picks(end - start, most)))
            heights.append(min(end - start, most))
            self._groups.append(group)
        if rest := self.problem.m - self._ends[-1]:  # they belong to no group, like one small row
            self.rows.append(
                Band(slice(self._ends[-1], self.problem.m), np.full(rest, sum(heights)))
            )
        return heights

    def _spread_columns(self) -> list[Band]:
        return [
            Band(
                slice(0, self.problem.columns), self._picks(self.problem.columns, DISTINCT_COLUMNS)
            )
        ]

    def _picks(self, count: int, most: int) -> Array:
        """Each small one at least once."""
        return self._rng.permutation(count) % most

    def _sample_rows(self, spans: dict[int, tuple[int, int]]) -> list[int]:
        """The first and the last: they have the full tiles and the tails."""
        self.matrices = sorted({0, self.problem.batch - 1})
        (first, (top, first_end)), (last, (last_start, bottom)) = (
            min(spans.items()),
            max(spans.items()),
        )
        lower = max(round_up(bottom - 2 * _BAND_ROWS, _BAND_ROWS), last_start)
        places = [(first, top, min(top + _BAND_ROWS, first_end, lower)), (last, lower, bottom)]
        heights: dict[int, int] = {}
        # The last rows alone may lie outside an upper triangle.
        is_one_band = self.problem.flops > _ONE_BAND_FLOPS and self.problem.triangle != "upper"
        for group, start, end in places[is_one_band:]:
            if start < end:
                self.rows.append(
                    Band(slice(start, end), sum(heights.values()) + np.arange(end - start))
                )
                heights[group] = heights.get(group, 0) + end - start
        self._groups = list(heights)
        return list(heights.values())

    def _sample_columns(self) -> list[Band]:
        columns, width = self.problem.columns, _BAND_COLUMNS
        if self.problem.token_quant or columns < 4 * width:  # a row's scale depends on all of them
            return [Band(slice(0, columns), np.arange(columns))]
        last = columns // width - 1
        starts = 0, width * int(self._rng.integers(1, last)), width * last
        places = map(slice, starts, (width, starts[1] + width, columns))
        return [
            Band(place, index * width + np.arange(place.stop - place.start))
            for index, place in enumerate(places)
        ]

    def operands(self, small: Mapping[str, Operand]) -> dict[str, Operand]:
        """The outputs are left for the caller to fill."""
        problem = self.problem
        large = {
            tensor.name: Operand(tensor, self.is_sample and tensor.name in "abc")
            for tensor in problem.tensors()
        }
        set_groups(problem, large, self._ends)
        shuffle_experts(large, self._rng)
        for name, operand in large.items():
            tensor = operand.tensor
            if name in OUTPUTS or name.startswith("group_"):
                continue
            if tensor.is_vector:  # even what is not judged must be a legal scale
                operand.data.view(operand.dtype)[:] = small[name].read()[0, 0]
            pairs = [(index, index) for index in (self.matrices if tensor.count > 1 else [0])]
            if tensor.is_per_group:
                places = np.arange(problem.groups)
                if problem.weight_list:
                    places = (
                        large["group_offsets"].read()[problem.offsets_row(name)]
                        // tensor.matrix_stride
                    )
                pairs = [(own, int(places[group])) for own, group in enumerate(self._groups)]
            for source, target in pairs:
                self._fill(operand, target, small[name].read(source))
        return large

    def _fill(self, operand: Operand, index: int, small: Array) -> None:
        tensor = operand.tensor
        axis = int(tensor.name != "a")
        if tensor.name == "scale" and self.problem.scale == "tensor":
            return operand.write(small, index)
        bands = self.rows if tensor.name in ("a", "token_scale") else self._weight_columns()
        for band in bands:
            for place, sources in band.blocks(round_up(_BLOCK_ELEMENTS // self.problem.k + 1, 64)):
                # Whole stored rows are the quickest to gather.
                stored = bits_of(small.T if tensor.is_transposed else small)
                block = stored.take(sources, axis ^ tensor.is_transposed).view(small.dtype)
                where = {"cols" if axis else "rows": place}
                operand.write(block.T if tensor.is_transposed else block, index, **where)
            if self.is_sample and not tensor.is_vector:
                whole = slice(0, None)
                block_at = (whole, band.place) if axis else (band.place, whole)
                operand.sample = [*operand.sample, operand.extent(index, *block_at)]
        return None

    def _weight_columns(self) -> list[Band]:
        if not self.problem.swiglu:
            return self.columns
        half, small_half = self.problem.columns, self.small.columns
        return self.columns + [
            Band(slice(place.start + half, place.stop + half), sources + small_half)
            for place, sources in self.columns
        ]

    def cells(self, output: str) -> Iterator[tuple[int, Band, Band]]:
        """The judged blocks of an output, each as its matrix, rows and columns."""
        if output != "c":
            yield from ((0, Band(slice(0, 1), np.zeros(1, int)), rows) for rows in self.rows)
            return
        height = ceil_div(_BLOCK_ELEMENTS // 8, sum(len(band.sources) for band in self.columns))
        for matrix in self.matrices:
            for rows in (part for band in self.rows for part in band.blocks(height)):
                yield from ((matrix, rows, columns) for columns in self.columns)
