"""Kernels for CPU tensors: the same text, in the emulator."""

import functools
from collections.abc import Callable

import torch

from autotune import emulator
from autotune.ops.choice import Choice
from autotune.space import find_chip


@functools.lru_cache(maxsize=256)
def load(choice: Choice) -> Callable[..., bool]:
    kernel, chip = emulator.compile_kernel(choice.source()), find_chip(choice.chip)

    def launch(m: int, *operands: torch.Tensor) -> bool:
        buffers = [
            emulator.Buffer(
                spec.name, spec.nbytes, "output" if spec.name == "c" else "input", x.data_ptr()
            )
            for spec, x in zip(choice.problem.tensors(m), operands, strict=True)
        ]
        if (nbytes := kernel.workspace_bytes(m)) is not None:
            workspace = torch.empty(max(nbytes, 1), dtype=torch.uint8, device="cpu")
            buffers.append(emulator.Buffer("workspace", nbytes, "workspace", workspace.data_ptr()))
        kernel.run(chip, m, buffers)
        return True

    return launch
