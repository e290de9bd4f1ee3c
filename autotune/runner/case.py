"""One set of inputs with its right answer, how a kernel is judged on it, and a worker's cache."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np

from autotune.child import deadline
from autotune.errors import Failure
from autotune.runner.differences import Part, describe_differences
from autotune.runner.inputs import Draw, draw_operands, group_ends
from autotune.runner.invariance import changed_cells, other_batches, with_rows
from autotune.runner.job import CACHED_BYTES, case_bytes, host_bytes, is_spread
from autotune.runner.operand import GUARD_BYTES, Array, Operand, blocks
from autotune.runner.reference import answers
from autotune.runner.spread import Spread
from autotune.space import Problem
from autotune.space.problem import OUTPUTS
from autotune.space.tensor import Tensor, ceil_div, round_up

_BLOCK_CELLS = 2**19
_CACHED_CASES = 8
_SLOWEST_REFERENCE_FLOPS = 1e8  # a second


class LoadedKernel(Protocol):
    @property
    def binary_hash(self) -> str | None:
        """Of the compiled code, where the kernel exposes it. Read after the first run."""

    def workspace_bytes(self, m: int) -> int | None:
        """None if the kernel takes no workspace."""

    def run(self, m: int, operands: Sequence[Operand]) -> None:
        """Launches once on `problem.tensors(m)`, then the workspace if there is one.

        Afterwards each operand's `memory` holds what the device holds, guard bands and inputs
        included.
        """


class Case:
    """A sample is judged on a part of the output, and only the emulator can run it."""

    def __init__(self, problem: Problem, draw: Draw, is_sample: bool = False) -> None:
        self.problem, self._is_sample, self._spread, small = problem, is_sample, None, problem
        if is_sample or is_spread(problem):
            ends = group_ends(problem, draw.uneven_groups)
            self._spread = Spread(problem, ends, draw.seed, is_sample)
            small, draw = self._spread.small, replace(draw, ends=self._spread.small_ends)
        drawn, start = draw_operands(small, draw)
        self._before = {name: _poison_of(x) for name, x in drawn.items() if name in OUTPUTS}
        if start is not None:
            self._before["c"] = start
        exactness = draw.rounded_terms(problem.k), draw.values == "ordered", draw.short
        self._answers = answers(small, drawn, self._before, *exactness)
        self.operands = self._spread.operands(drawn) if self._spread else drawn
        self.nbytes = case_bytes(small if is_sample else problem)
        self._outputs = {name: x for name, x in self.operands.items() if name in OUTPUTS}
        self._checksums = {
            name: zlib.crc32(operand.memory.data)
            for name, operand in self.operands.items()
            if name not in OUTPUTS and not is_sample
        }

    def judge(self, kernel: LoadedKernel, timeout_s: float) -> None:
        """Runs the kernel once, and raises a Failure that says what is wrong."""
        self._reset_outputs()
        workspace = self._run(kernel, self.problem.m, self.operands, timeout_s)
        written = [] if self._is_sample else [*self._outputs.values(), *workspace]
        differences = (
            describe_differences(self.problem, output, self._parts(name))
            for name, output in self._outputs.items()
        )
        reason = (
            self.changed_input()
            or next(filter(None, map(_stray_write, written)), None)
            or next(filter(None, differences), None)
        )
        if reason:
            raise Failure("wrong", reason)

    def _parts(self, name: str) -> Iterator[Part]:
        expected = self._answers[name], self._before[name]
        if self._spread:
            for matrix, rows, cols in self._spread.cells(name):
                yield Part(matrix, rows.place, cols.place, *expected, rows.sources, cols.sources)
            return
        count, height, width = self._before[name].shape
        for matrix in range(count):
            for span in blocks(0, height, ceil_div(_BLOCK_CELLS, width)):
                sources = np.arange(span.start, span.stop)
                yield Part(matrix, span, slice(0, width), *expected, sources, None)

    def judge_invariance(self, kernel: LoadedKernel, timeout_s: float) -> None:
        """After `judge`, with whose output it compares."""
        for how, rows in other_batches(self.problem, self.operands):
            if len(rows) == self.problem.m or not getattr(kernel, "has_fixed_m", False):
                taken = with_rows(self.problem, self.operands, rows)
                self._run(kernel, len(rows), taken, timeout_s)
                if changed := changed_cells(self.operands, taken, rows):
                    raise Failure("wrong", f"{changed} elements change when the rows are {how}")

    def _run(
        self, kernel: LoadedKernel, m: int, operands: Mapping[str, Operand], timeout_s: float
    ) -> list[Operand]:
        """Returns the workspace, if there is one."""
        with deadline(timeout_s, "running the kernel"):
            workspace = new_workspace(self.problem, kernel.workspace_bytes(m), self._is_sample)
            kernel.run(m, [*operands.values(), *workspace])
        return workspace

    def changed_input(self) -> str | None:
        for name, checksum in self._checksums.items():
            operand = self.operands[name]
            if zlib.crc32(operand.memory.data) != checksum:
                return _stray_write(operand) or f"the kernel changed its input {name}"
        return None

    def _reset_outputs(self) -> None:
        for name, output in self._outputs.items():
            if not self._is_sample:
                output.memory.fill(output.poison)
            for part in self._parts(name) if self._is_sample or self.problem.accumulate else ():
                output.write(part.expected(part.before), part.matrix, part.rows, part.cols)


def _poison_of(output: Operand) -> Array:
    tensor, poison = output.tensor, output.data[: output.dtype.itemsize].view(output.dtype).copy()
    return np.broadcast_to(poison, (tensor.count, tensor.rows, tensor.cols))


def new_workspace(problem: Problem, nbytes: int | None, sparse: bool = False) -> list[Operand]:
    """The launcher's last operand, poisoned as partial sums, if it has one."""
    if nbytes is None:
        return []
    elements = problem.acc_dtype.elements(round_up(nbytes, 4))
    try:
        return [Operand(Tensor("workspace", problem.acc_dtype, 1, elements), sparse)]
    except (MemoryError, ValueError):
        raise Failure("wrong", f"a workspace of {nbytes} bytes cannot be allocated") from None


def _stray_write(operand: Operand) -> str | None:
    name, nbytes = operand.name, operand.nbytes
    guards = operand.memory[:GUARD_BYTES], operand.memory[-GUARD_BYTES:]
    for guard, start in zip(guards, (-GUARD_BYTES, nbytes), strict=True):
        if (written := np.flatnonzero(guard != operand.poison) + start).size:
            return (
                f"the kernel wrote outside {name}, which has {nbytes} bytes: "
                f"bytes {written[0]}..{written[-1]}"
            )
    if operand.tensor.ld and (spoilt := (operand.gaps() != operand.poison).any(1)).any():
        line = f"{'column' if operand.tensor.is_transposed else 'row'} {spoilt.argmax()}"
        return f"the kernel wrote into the gap that ld{name} leaves after {line} of {name}"
    return None


_cache: dict[tuple[Problem, Draw, bool], Case] = {}  # the least recently used comes first


@contextmanager
def borrowed_case(
    problem: Problem, draw: Draw, keep: bool = True, is_sample: bool = False
) -> Iterator[Case]:
    """A case from this process's cache, to which it returns unless a kernel has spoiled it."""
    if not (case := _cache.pop(key := (problem, draw, is_sample), None)):
        _make_room(problem, 0 if is_sample else case_bytes(problem), keep)
        with deadline(600 + problem.flops / _SLOWEST_REFERENCE_FLOPS, "computing the reference"):
            case = Case(*key)
    try:
        yield case
    except Failure:
        if keep and not case.changed_input():
            _cache[key] = case
        raise
    if keep:
        _cache[key] = case


def _make_room(problem: Problem, nbytes: int, keep: bool) -> None:
    """The draws of one problem take turns in every trial, so they must not push each other out."""
    has_company = keep and nbytes < host_bytes() // 16
    for key in list(_cache):
        is_full = sum(case.nbytes for case in _cache.values()) + nbytes > CACHED_BYTES
        if len(_cache) >= _CACHED_CASES or (is_full and not (has_company and key[0] == problem)):
            del _cache[key]
