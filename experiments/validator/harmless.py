"""Shows a mutant harmless without the validator's inputs, reference, sizes or race detector.

At each of several M, the mutant must leave the very bytes that the original leaves on fresh random
inputs, and a second race detector must find that no other order of its instructions could differ.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from autotune import Problem, Schedule
from autotune.child import deadline
from autotune.emulator.kernel import EmulatedKernel, Source
from autotune.errors import Failure
from autotune.runner.case import new_workspace
from autotune.runner.inputs import set_groups
from autotune.runner.operand import Operand, packed_for
from autotune.space.tensor import ceil_div
from experiments.validator.ordering import Disorder, check_order
from experiments.validator.random_variants import CHIP, Variant

_RECORDER = Path(__file__).with_name("recorder.cpp").read_text()
_LIMIT_S = 600


def compare_with_original(variant: Variant, mutant: str) -> bool:
    """Whether the instructions differ at all. Raises a Failure unless the mutant is harmless."""
    rng, differs = np.random.default_rng(len(mutant)), False
    with deadline(_LIMIT_S, "comparing"), ExitStack() as stack:
        log = Path(stack.enter_context(tempfile.TemporaryDirectory()), "log")

        def load(text: str) -> EmulatedKernel:
            source = Source(text, defines={"LOG": f'"{log}"'}, is_strict=False)
            return stack.enter_context(EmulatedKernel(source, CHIP))

        kernels = [load(text) for text in (variant.source, mutant)]
        recorders = [load(text + _RECORDER) for text in (variant.source, mutant)]
        for m in _sizes(variant.problem, variant.schedule, rng):
            problem = variant.problem.at(m)
            operands = _operands(problem, rng) + new_workspace(
                problem, kernels[0].workspace_bytes(m)
            )
            logs = []
            for recorder in recorders:
                recorder.run(m, operands)
                logs.append(log.read_text())
            try:
                if logs[0] != logs[1]:
                    differs = True
                    check_order(logs[1])
                if len({_output(kernel, problem, operands) for kernel in kernels}) > 1:
                    raise Failure("wrong", "its output differs")
            except Disorder as error:
                raise Failure("wrong", f"at M = {m}, by the second detector: {error}") from None
            except Failure as error:
                raise Failure("wrong", f"at M = {m}: {error}") from None
    return differs


def _sizes(problem: Problem, schedule: Schedule, rng: np.random.Generator) -> list[int]:
    """The problem's own M, part of a tile, a few tiles, whole tiles, and several for each core."""
    height, width = schedule.block_m * schedule.step_m, schedule.block_n * schedule.step_n
    across = ceil_div(problem.columns, width) * problem.batch * schedule.split_k
    waves = height * ceil_div(4 * (schedule.cores or CHIP.cores), across)
    part, few, ragged = map(int, rng.integers(1, [height, 4 * height, height]))
    sizes = problem.m, part, few, 2 * height, waves + ragged
    return list(dict.fromkeys(min(m, problem.max_m) for m in sizes))


def _operands(problem: Problem, rng: np.random.Generator) -> list[Operand]:
    """Small integers, so that another order of the same sums gives the same bits."""
    operands = [Operand(tensor) for tensor in problem.tensors()]
    for operand in operands:
        tensor = operand.tensor
        shape = tensor.rows, tensor.cols
        for index in range(tensor.count):
            values = rng.integers(-8, 8, shape, np.int8)
            if tensor.name == "a" and problem.is_w4a8:  # both of its halves matter
                values = rng.integers(-128, 128, shape, np.int8)
            elif "scale" in tensor.name:
                values = rng.uniform(0.5, 2, shape) / problem.k ** (0.5 * (tensor.name == "scale"))
            if tensor.dtype == "uint64":
                values = packed_for(problem, values)
            operand.write(values.astype(operand.dtype), index)
    ends = np.sort(rng.integers(0, problem.m, problem.groups, endpoint=True)).tolist()
    set_groups(problem, {operand.name: operand for operand in operands}, ends)
    return operands


def _output(kernel: EmulatedKernel, problem: Problem, operands: list[Operand]) -> bytes:
    """Every cell that the problem defines. The operands are left as they were."""
    c, before = operands[2], [operand.memory.copy() for operand in operands[2:]]
    kernel.run(problem.m, operands)
    cells = np.stack([c.read(index) for index in range(problem.batch)])
    if problem.triangle:
        cells = np.triu(cells) if problem.triangle == "upper" else np.tril(cells)
    scales = b"".join(x.data.tobytes() for x in operands if x.name == "out_scale")
    for operand, memory in zip(operands[2:], before, strict=True):
        operand.memory[:] = memory
    return cells.tobytes() + scales
