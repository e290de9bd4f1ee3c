"""One set of inputs with its answer, which judges any number of kernels."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from autotune.child import deadline
from autotune.errors import Failure
from autotune.runner.backend import Kernel
from autotune.runner.comparison import describe_differences
from autotune.runner.inputs import Draw, draw_operands
from autotune.runner.memory import CACHED_BYTES, case_bytes
from autotune.runner.operand import GUARD_BYTES, Operand
from autotune.runner.reference import answer
from autotune.space import ITEM_BYTES, Problem, Tensor
from autotune.space.tensor import ceil_div

_CACHED_CASES = 8
_SLOWEST_REFERENCE_FLOPS = 1e8  # a second


class Case:
    def __init__(self, problem: Problem, draw: Draw) -> None:
        self.problem = problem
        self.operands, start = draw_operands(problem, draw)
        self._c = self.operands["c"]
        poison = self._c.data[: self._c.dtype.itemsize].view(self._c.dtype).copy()
        shape = problem.batch, problem.m, problem.n
        self._before = np.broadcast_to(poison, shape) if start is None else start
        self._answer = answer(problem, self.operands, self._before, draw.rounded_terms(problem.k))
        self._checksums = {
            name: zlib.crc32(operand.memory.data)
            for name, operand in self.operands.items()
            if name != "c"
        }

    def judge(self, kernel: Kernel, patience_s: float) -> None:
        """Runs the kernel once, and raises a Failure that says what is wrong."""
        self._reset_output()
        with deadline(patience_s, "running the kernel"):
            workspace = new_workspace(self.problem, kernel.workspace_bytes(self.problem.m))
            kernel.run(self.problem.m, [*self.operands.values(), *workspace])
        reason = (
            self.changed_input()
            or next(filter(None, map(_stray_write, [self._c, *workspace])), None)
            or describe_differences(self.problem, self._c, self._before, self._answer)
        )
        if reason:
            raise Failure("wrong", reason)

    def changed_input(self) -> str | None:
        for name, checksum in self._checksums.items():
            operand = self.operands[name]
            if zlib.crc32(operand.memory.data) != checksum:
                return _stray_write(operand) or f"the kernel changed its input {name}"
        return None

    def _reset_output(self) -> None:
        self._c.memory.fill(self._c.poison)
        if self.problem.accumulate:
            for index, matrix in enumerate(self._before):
                self._c.write(matrix, index)


def new_workspace(problem: Problem, nbytes: int | None) -> list[Operand]:
    """The launcher's last operand, poisoned as partial sums, if it has one."""
    if nbytes is None:
        return []
    elements = ceil_div(nbytes, ITEM_BYTES[problem.acc_dtype])
    try:
        return [Operand(Tensor("workspace", problem.acc_dtype, 1, elements))]
    except (MemoryError, ValueError):
        raise Failure("wrong", f"a workspace of {nbytes} bytes cannot be allocated") from None


def _stray_write(operand: Operand) -> str | None:
    name, nbytes = operand.tensor.name, operand.tensor.nbytes
    for guard, start in zip(operand.guards(), (-GUARD_BYTES, nbytes), strict=True):
        if (written := np.flatnonzero(guard != operand.poison) + start).size:
            return (
                f"the kernel wrote outside {name}, which has {nbytes} bytes: "
                f"bytes {written[0]}..{written[-1]}"
            )
    if (
        operand.tensor.ld
        and (lines := np.flatnonzero((operand.gaps() != operand.poison).any(1))).size
    ):
        line = "column" if operand.transposed else "row"
        return (
            f"the kernel wrote into the gap that ld{name} leaves after {line} {lines[0]} of {name}"
        )
    return None


_cache: dict[tuple[Problem, Draw], Case] = {}  # the least recently used comes first


@contextmanager
def borrowed_case(problem: Problem, draw: Draw, keep: bool = True) -> Iterator[Case]:
    """A case from this process's cache, to which it returns unless a kernel has spoiled it."""
    case = _cache.pop((problem, draw), None) or _new_case(problem, draw)
    try:
        yield case
    except Failure:
        if keep and not case.changed_input():
            _cache[problem, draw] = case
        raise
    if keep:
        _cache[problem, draw] = case


def _new_case(problem: Problem, draw: Draw) -> Case:
    room = CACHED_BYTES - case_bytes(problem)
    while _cache and (
        len(_cache) >= _CACHED_CASES or sum(case_bytes(held) for held, _ in _cache) > room
    ):
        del _cache[next(iter(_cache))]
    with deadline(600 + problem.flops / _SLOWEST_REFERENCE_FLOPS, "computing the reference"):
        return Case(problem, draw)
