"""Launches a built kernel on torch_npu tensors."""

import ctypes
from pathlib import Path

import torch
import torch_npu

from autotune.errors import UserError
from autotune.space.chip import find_chip

_NO_SYNC_ADDRESS = 2  # what a launcher returns when rtGetC2cCtrlAddr fails


def card_chip(index: int, asked: str | None) -> str:
    """The card's chip, which has to be the one asked for, if any was."""
    name = torch_npu.npu.get_device_name(index)
    try:
        found = find_chip(name).name
    except UserError:
        raise UserError(
            f"Card {index} is an {name}; only Atlas A2 and A3 cards (910B1 to 910B4 and 910_93) "
            "are supported."
        ) from None
    if asked and find_chip(asked).name != found:
        raise UserError(
            f"chip: {asked} was asked for, but card {index} is an {found}. "
            "Leave `chip` out to use that card."
        )
    return found


class Launcher:
    """Calling it neither compiles nor waits for the card, so a graph can capture the call."""

    def __init__(self, binary: Path, operands: int) -> None:
        library = ctypes.CDLL(str(binary))
        self._sizer = getattr(library, "gemm_workspace_bytes", None)
        if self._sizer:
            self._sizer.argtypes, self._sizer.restype = [ctypes.c_int64], ctypes.c_int64
        pointers = [ctypes.c_void_p] * (operands + bool(self._sizer))
        self._launch = library.gemm_launch
        self._launch.argtypes = [ctypes.c_void_p, ctypes.c_int64, *pointers]

    def workspace_bytes(self, m: int) -> int | None:
        """None if the kernel takes no workspace."""
        return self._sizer(m) if self._sizer else None

    def __call__(
        self, m: int, *operands: torch.Tensor, workspace: torch.Tensor | None = None
    ) -> bool:
        """Queues the kernel on the current stream of the operands' card.

        The operands are those of `Problem.tensors()`, in its order and layouts. Returns False,
        having queued nothing, if the kernel cannot take this `m`.
        """
        index = operands[0].get_device()
        if index != torch_npu._C._npu_getDevice():
            with torch_npu.npu.device(index):
                return self(m, *operands, workspace=workspace)
        pointers = [operand.data_ptr() for operand in operands]
        if self._sizer:
            if workspace is None:
                # torch's allocator reuses a block only for later work on the same stream.
                size = max(self._sizer(m), 1)
                workspace = torch.empty(size, dtype=torch.uint8, device=operands[0].device)
            pointers.append(workspace.data_ptr())
        # torch_npu's own ops wait in a task queue on the host, which this launch goes round.
        # Asking for the stream drains that queue, so the handle must never be kept for reuse.
        stream = torch_npu._C._npu_getCurrentRawStream(index)
        status: int = self._launch(stream, m, *pointers)
        if status == _NO_SYNC_ADDRESS:
            raise RuntimeError("the runtime gave no address for cross-core flags")
        return not status
