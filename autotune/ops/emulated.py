"""Kernels for CPU tensors: the same text, in the emulator."""

import ctypes
import functools
from collections.abc import Callable
from typing import Literal

import torch

from autotune import emulator
from autotune.ops.choice import Choice
from autotune.space import find_chip


@functools.lru_cache(maxsize=256)
def load(choice: Choice) -> Callable[..., bool]:
    kernel, chip = emulator.compile_kernel(choice.source()), find_chip(choice.chip)

    def launch(m: int, *operands: torch.Tensor) -> bool:
        buffers: list[emulator.Buffer] = []
        held: list[torch.Tensor] = []
        for spec, x in zip(choice.problem.tensors(m), operands, strict=True):
            # The emulator knows a buffer by its addresses, so two must not share any.
            if any(_shares_storage(x, other) for other in held):
                x = _copy_of(x, spec.nbytes)
            held.append(x)
            role: Literal["input", "output"] = "output" if spec.name == "c" else "input"
            buffers.append(emulator.Buffer(spec.name, spec.nbytes, role, x.data_ptr()))
        if (nbytes := kernel.workspace_bytes(m)) is not None:
            workspace = _new_bytes(nbytes)
            buffers.append(emulator.Buffer("workspace", nbytes, "workspace", workspace.data_ptr()))
        kernel.run(chip, m, buffers)
        return True

    return launch


def _shares_storage(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()


def _copy_of(x: torch.Tensor, nbytes: int) -> torch.Tensor:
    copy = _new_bytes(nbytes)
    ctypes.memmove(copy.data_ptr(), x.data_ptr(), nbytes)
    return copy


def _new_bytes(nbytes: int) -> torch.Tensor:
    return torch.empty(max(nbytes, 1), dtype=torch.uint8, device="cpu")
