"""The checks that every variant passes before it is timed, and those that a winner adds."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from autotune.child import deadline
from autotune.emulator.kernel import EmulatedKernel
from autotune.errors import Failure
from autotune.runner.declarations import Bounds
from autotune.runner.differences import describe_differences
from autotune.runner.inputs import Draw, draw_operands, group_ends
from autotune.runner.invariance import changed_cells, other_batches, with_rows
from autotune.runner.job import CACHED_BYTES, case_bytes
from autotune.runner.operand import GUARD_BYTES, Array, Operand
from autotune.runner.reference import answers
from autotune.runtime.emulated import outlines
from autotune.space import Problem
from autotune.space.plan import CHUNK, REPACK_BITS, REPACK_BYTES, REPACK_SLOTS
from autotune.space.problem import OUTPUTS
from autotune.space.schedule import Knobs, tile_knob
from autotune.space.tensor import BLOCK_BYTES, Tensor, ceil_div, round_up

_FEW_CELLS = 16
_WAVES = 3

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


def bounds_of(kernel: LoadedKernel) -> Mapping[str, Bounds]:
    """By operand. Only a Python kernel can have any."""
    return getattr(kernel, "bounds", {})


@dataclass(frozen=True)
class Check:
    problem: Problem  # at the M of this check
    draw: Draw
    label: str = ""
    keep: bool = True  # its inputs and answer, for the next kernel
    has_values: bool = True  # else it looks only for hazards, which takes the emulator
    moves_rows: bool = False  # and then compares their bits

    def run(self, kernel: LoadedKernel, timeout_s: float) -> None:
        if self.draw.values == "ordered" and bounds_of(kernel):
            return  # those inputs lie outside any bounds
        try:
            if self.has_values:
                for draw in self.draw.within(bounds_of(kernel)):
                    with borrowed_case(self.problem, draw, self.keep) as case:
                        case.judge(kernel, timeout_s)
                        if self.moves_rows:
                            case.judge_invariance(kernel, timeout_s)
            elif isinstance(kernel, EmulatedKernel):
                ends = group_ends(self.problem, self.draw.uneven_groups)
                with deadline(timeout_s, "checking"):
                    kernel.check(self.problem.m, outlines(kernel, self.problem, ends))
        except Failure as failure:
            raise Failure(failure.status, f"{self.label}{failure}") from None


def trial_checks(problem: Problem) -> list[Check]:
    """Every element at the real shape."""
    # With only a few cells, the terms that a kernel misses could add up to zero in all of them.
    seeds = range(
        4 if problem.batch * (problem.live_rows or problem.m) * problem.columns < _FEW_CELLS else 1
    )
    # An activation, max and min hide half of the sums, and the mirrored draw shows that half.
    hides = any(not step.dtype for step in problem.epilogue) or problem.accumulate in ("max", "min")
    mirrors = (False, True) if hides else (False,)
    checks = [Check(problem, Draw(seed=seed, mirrored=side)) for seed in seeds for side in mirrors]
    if problem.batch_invariant:
        draw = Draw("reals" if problem.a_dtype.is_float else "integers")
        checks.append(Check(problem, draw, "batch_invariant: ", moves_rows=True))
    return checks + _order_checks(problem)


def _order_checks(problem: Problem) -> list[Check]:
    """Kernels that all add their terms in one order give the same bits as each other."""
    has_order = problem.batch_invariant and problem.a_dtype.is_float and problem.k > 33
    label = f"batch_invariant: at M = {problem.m}, the terms are not added in the order of K: "
    return [Check(problem, Draw("ordered"), label)] if has_order else []


def winner_checks(
    problem: Problem, knobs: Knobs, cores: int, has_fixed_m: bool = False
) -> list[Check]:
    """Other M, other groups and harder values, for a kernel that has passed `trial_checks`."""
    block_m = tile_height(knobs)
    others = {1, block_m - 1, block_m + 1, ragged_waves(problem, knobs, cores)}
    checks = [
        Check(problem.at(m), Draw(seed=1, uneven_groups=True), f"at M = {m}: ")
        for m in sorted({min(m, problem.max_m) for m in others} - {0})
    ]
    checks += [order for check in checks for order in _order_checks(check.problem)]
    if problem.dtype != "int8":
        checks.append(Check(problem, Draw("reals"), "on random real inputs: "))
    if problem.dtype == "fp32":
        # Fewer terms give a bound so tight that HF32 or TF32 cannot hide in it, at any K.
        checks.append(Check(problem, Draw("reals", sparse=True), "on sparse real inputs: "))
    if problem.out_dtype == "int32":
        checks.append(Check(problem, Draw("extremes"), "on the largest inputs: "))
    if problem.groups:
        checks.append(Check(problem, Draw(uneven_groups=True), "with uneven groups: "))
    if m := repack_rounds(problem, knobs, cores):
        checks.append(Check(problem.at(m), Draw(), f"at M = {m}: ", has_values=False))
    if has_fixed_m:  # it is served at no other M
        checks = [check for check in checks if check.problem.m == problem.m]
    # A problem has one winner, and keeping these would push out the cases that trials share.
    return [replace(check, keep=False) for check in checks]


def ragged_waves(problem: Problem, knobs: Knobs, cores: int) -> int:
    """An M that gives each core several tiles and ends inside a fractal, if memory allows."""
    height = tile_height(knobs) * _size(knobs, "step_m", 1)
    width = _size(knobs, tile_knob(knobs, "n"), 256) * _size(knobs, "step_n", 1)
    across = ceil_div(problem.columns, width)
    down = max(ceil_div(_WAVES * cores, across * problem.batch), 2)
    allowed = max(CACHED_BYTES, case_bytes(problem))
    while True:
        m = min(down * height + 7, problem.max_m)
        if down == 1 or case_bytes(problem.at(m)) <= allowed:
            return m
        down //= 2


def repack_rounds(problem: Problem, knobs: Knobs, cores: int) -> int:
    """An M at which each vector core reuses its slots in a pass over all rows; 0 if none does."""
    pieces = (REPACK_SLOTS + 1) * 2 * cores * (_size(knobs, "repack", 0) & REPACK_BITS["a"])
    row_bytes = max(problem.a_dtype.nbytes(problem.k), BLOCK_BYTES)
    rows = pieces * REPACK_BYTES // row_bytes
    for width, has_pass in ((problem.k, problem.is_w4a8), (problem.columns, problem.token_quant)):
        rows = max(rows, has_pass * _WAVES * 2 * cores * max(CHUNK // round_up(width, 64), 1))
    rows = min(rows, CACHED_BYTES // problem.c_dtype.nbytes(problem.n))
    return min(ceil_div(rows, problem.batch), problem.max_m)


def tile_height(knobs: Knobs) -> int:
    return _size(knobs, tile_knob(knobs, "m"), 128)


def _size(knobs: Knobs, name: str | None, default: int) -> int:
    value = knobs.get(name or "")
    return value if isinstance(value, int) and value > 0 else default


class Case:
    def __init__(self, problem: Problem, draw: Draw) -> None:
        self.problem = problem
        self.operands, start = draw_operands(problem, draw)
        self._outputs = {name: x for name, x in self.operands.items() if name in OUTPUTS}
        self._before = {name: _poison_of(x) for name, x in self._outputs.items()}
        if start is not None:
            self._before["c"] = start
        exactness = draw.rounded_terms(problem.k), draw.values == "ordered"
        self._answers = answers(problem, self.operands, self._before, *exactness)
        self._checksums = {
            name: zlib.crc32(operand.memory.data)
            for name, operand in self.operands.items()
            if name not in OUTPUTS
        }

    def judge(self, kernel: LoadedKernel, timeout_s: float) -> None:
        """Runs the kernel once, and raises a Failure that says what is wrong."""
        self._reset_outputs()
        workspace = self._run(kernel, self.problem.m, self.operands, timeout_s)
        differences = (
            describe_differences(self.problem, output, self._before[name], self._answers[name])
            for name, output in self._outputs.items()
        )
        reason = (
            self.changed_input()
            or next(filter(None, map(_stray_write, [*self._outputs.values(), *workspace])), None)
            or next(filter(None, differences), None)
        )
        if reason:
            raise Failure("wrong", reason)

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
            workspace = new_workspace(self.problem, kernel.workspace_bytes(m))
            kernel.run(m, [*operands.values(), *workspace])
        return workspace

    def changed_input(self) -> str | None:
        for name, checksum in self._checksums.items():
            operand = self.operands[name]
            if zlib.crc32(operand.memory.data) != checksum:
                return _stray_write(operand) or f"the kernel changed its input {name}"
        return None

    def _reset_outputs(self) -> None:
        for output in self._outputs.values():
            output.memory.fill(output.poison)
        if self.problem.accumulate:
            for index, matrix in enumerate(self._before["c"]):
                self._outputs["c"].write(matrix, index)


def _poison_of(output: Operand) -> Array:
    tensor, poison = output.tensor, output.data[: output.dtype.itemsize].view(output.dtype).copy()
    return np.broadcast_to(poison, (tensor.count, tensor.rows, tensor.cols))


def new_workspace(problem: Problem, nbytes: int | None) -> list[Operand]:
    """The launcher's last operand, poisoned as partial sums, if it has one."""
    if nbytes is None:
        return []
    elements = problem.acc_dtype.elements(round_up(nbytes, 4))
    try:
        return [Operand(Tensor("workspace", problem.acc_dtype, 1, elements))]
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
