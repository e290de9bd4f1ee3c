"""What a worker needs from the emulator or a card. Validation is written once, over this.

A variant's own faults are raised as `Failure`. What the user has to fix, such as a missing
compiler or another chip than the config names, is raised as `MachineError`.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from autotune.runner.job import Outcome, Target, Variant
from autotune.runner.operand import Operand
from autotune.space import Problem


class Kernel(Protocol):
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


class Backend(Protocol):
    @property
    def target(self) -> Target: ...

    def patience_s(self, problem: Problem) -> float:
        """How long one `Kernel.run`, or timing one kernel, may take before it counts as hung."""

    def load(
        self, problem: Problem, variant: Variant, binary: bytes | None
    ) -> AbstractContextManager[Kernel]:
        """`binary` is the text as compiled ahead of the card, on the npu backend."""

    def library(self, problem: Problem) -> Kernel | None:
        """The vendor library's kernel, if it has one.

        Its plain fp16 GEMM is also the known-good kernel that every new worker has to pass.
        """

    def time(
        self,
        problem: Problem,
        kernels: Sequence[Kernel],
        operands: Sequence[Operand],
        give_up_above_us: float | None,
    ) -> list[Outcome]:
        """Times the kernels interleaved, on `problem.tensors()` and workspaces of its own."""
