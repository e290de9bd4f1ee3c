"""The three kinds of kernel that run on a device: generated, the user's, and the library's."""

import hashlib
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from autotune.errors import Failure, MachineError
from autotune.runner.device.card import Card
from autotune.runner.device.timing import Call
from autotune.runner.operand import GUARD_BYTES, Operand
from autotune.runtime.library import library_call
from autotune.runtime.tensors import named_views
from autotune.space import Problem

if TYPE_CHECKING:
    from autotune.runtime.launch import Launcher

# A library stays loaded for good, and loading it twice would register its kernel's name twice.
_launchers: "dict[str, Launcher]" = {}


def inside_guards(memories: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [memory[GUARD_BYTES:-GUARD_BYTES] for memory in memories]


def short_hash(code: bytes) -> str:
    return hashlib.sha256(code).hexdigest()[:16]


class DeviceKernel(ABC):
    binary_hash: str | None = None

    def __init__(self, card: Card, problem: Problem) -> None:
        self.card, self.problem = card, problem

    def workspace_bytes(self, m: int) -> int | None:
        return None

    @abstractmethod
    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        """One launch on these operands, given as bytes, with all else done beforehand."""

    def launch(self, m: int, data: Sequence[torch.Tensor]) -> None:
        """Leaves the result in C."""
        self.bind(m, data)()

    def run(self, m: int, operands: Sequence[Operand]) -> None:
        memories = self.card.upload(operands)
        with self.card.blaming_the_variant():
            self.launch(m, inside_guards(memories))
            self.card.download(memories, operands)


class BinaryKernel(DeviceKernel):
    def __init__(self, card: Card, problem: Problem, binary: bytes) -> None:
        super().__init__(card, problem)
        self.binary_hash = short_hash(binary)
        self._operands = len(problem.tensors())
        if self.binary_hash not in _launchers:
            _launchers[self.binary_hash] = _load(binary, self._operands)
        self._launcher = _launchers[self.binary_hash]

    def workspace_bytes(self, m: int) -> int | None:
        return self._launcher.workspace_bytes(m)

    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        operands = data[: self._operands]
        workspace = data[-1] if len(data) > self._operands else None

        def call() -> None:
            if not self._launcher(m, *operands, workspace=workspace):
                raise Failure("wrong", f"the launcher refused m = {m}")

        return call


def _load(binary: bytes, operands: int) -> "Launcher":
    from autotune.runtime.launch import Launcher

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, f"{short_hash(binary)}.so")
        path.write_bytes(binary)
        try:
            return Launcher(path, operands)
        except OSError as error:
            raise MachineError(
                f"A compiled kernel cannot be loaded ({error}). Run `source set_env.sh` from CANN, "
                "and check that programs may run from TMPDIR."
            ) from None


class LibraryKernel(DeviceKernel):
    def bind(self, m: int, data: Sequence[torch.Tensor]) -> Call:
        return library_call(self.problem, named_views(self.problem, m, data))

    def launch(self, m: int, data: Sequence[torch.Tensor]) -> None:
        operands = named_views(self.problem, m, data)
        operands["c"].copy_(library_call(self.problem, operands)())
