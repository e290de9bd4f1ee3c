"""A problem's kernel in the emulator, on the sizes of its operands alone."""

from array import array
from collections.abc import Sequence

from autotune.emulator.kernel import Buffer, EmulatedKernel
from autotune.errors import Failure, UserError
from autotune.model.replay import Trace
from autotune.space import Chip, Problem


def outlines(kernel: EmulatedKernel, problem: Problem, ends: Sequence[int] = ()) -> list[Buffer]:
    """Buffers with sizes only, but for the groups' `ends`, which steer the kernel."""
    tables = problem.group_tables([*ends] or problem.group_ends())
    buffers = [Buffer(tensor.name, tensor.nbytes) for tensor in problem.tensors()]
    for buffer, live in zip(buffers, problem.tensors(problem.live_rows), strict=True):
        buffer.live_bytes = live.nbytes
        if buffer.name in tables:
            buffer.data = array("q", tables[buffer.name])
            buffer.address = buffer.data.buffer_info()[0]
    if (nbytes := kernel.workspace_bytes(problem.m)) is not None:
        buffers.append(Buffer("workspace", nbytes))
    return buffers


def trace_source(problem: Problem, source: str, chip: Chip) -> Trace:
    """The instructions of a kernel that is known to be right, in this process."""
    try:
        with EmulatedKernel(source, chip) as kernel:
            return kernel.trace(problem.m, outlines(kernel, problem))
    except Failure as failure:
        if failure.status != "timing_error":
            raise
        raise UserError(f"no estimate of {problem}: {failure}") from None
