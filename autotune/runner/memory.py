"""How much memory a problem needs. Needs only the standard library."""

from autotune.space import ITEM_BYTES, Problem

# Python, NumPy, the emulator's on-chip memories, and the blocks that the reference works on.
_WORKER_BASE_BYTES = 200 * 2**20


def device_bytes(problem: Problem) -> int:
    """The operands alone. A schedule may add a workspace."""
    return sum(tensor.nbytes for tensor in problem.tensors())


def case_bytes(problem: Problem) -> int:
    """The operands, the least and greatest right answers, and what C held before."""
    answers = 1 if problem.out_dtype == "int32" else 2
    copies = answers + bool(problem.accumulate)
    cells = problem.batch * problem.m * problem.n
    return device_bytes(problem) + copies * cells * ITEM_BYTES[problem.out_dtype]


def worker_bytes(problem: Problem) -> int:
    """The host memory that each worker needs to validate a kernel."""
    return _WORKER_BASE_BYTES + case_bytes(problem)
