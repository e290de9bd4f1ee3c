"""How much memory a problem needs. Needs only the standard library."""

import os
from collections.abc import Iterable

from autotune.errors import UserError
from autotune.space import Problem

# Python, NumPy, the emulator's on-chip memories, and the blocks that the reference works on.
_WORKER_BASE_BYTES = 200 * 2**20
# A worker keeps this much of inputs and answers for later trials, or one case if that is larger.
CACHED_BYTES = 768 * 2**20


def case_bytes(problem: Problem) -> int:
    """The operands, the least and greatest right answers, and what C held before."""
    answers = 1 if problem.out_dtype == "int32" else 2
    copies = answers + bool(problem.accumulate)
    cells = problem.batch * problem.m * problem.n
    return problem.operand_bytes + int(copies * cells * problem.c_dtype.bytes)


def worker_bytes(problem: Problem) -> int:
    """The host memory that each worker needs to validate a kernel."""
    return _WORKER_BASE_BYTES + case_bytes(problem)


def room_for_workers(problems: Iterable[Problem]) -> int:
    """How many workers this machine's memory holds. Raises if it cannot hold one."""
    host = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    largest = max(problems, key=worker_bytes)
    if (needed := worker_bytes(largest)) > host:
        raise UserError(
            f"{largest} needs {needed / 2**30:.1f} GiB of host memory to validate, and this "
            f"machine has {host / 2**30:.1f} GiB."
        )
    return max(host // max(needed, _WORKER_BASE_BYTES + CACHED_BYTES), 1)
