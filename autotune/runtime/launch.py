"""Launches a built kernel on torch_npu tensors."""

import ctypes
import threading
from pathlib import Path
from typing import Any

import torch
import torch_npu

from autotune.errors import UserError
from autotune.space.chip import find_chip

_NO_SYNC_ADDRESS = 2  # what a launcher returns when rtGetC2cCtrlAddr fails
_THREAD_LEVEL = 0  # of aclrtGetLastError, which also clears the error

# For each card, where the latest kernel with an all-core barrier went: the handle and the stream.
_barrier_streams: dict[int, tuple[int, Any]] = {}
_barrier_lock = threading.Lock()


def card_chip(index: int, asked: str | None) -> str:
    """The card's chip, which has to be the one asked for, if any was."""
    name = torch_npu.npu.get_device_name(index)
    try:
        chip = find_chip(name)
    except UserError:
        raise UserError(
            f"Card {index} is an {name}; only Atlas A2 and A3 cards (910B1 to 910B4 and 910_93) "
            "are supported."
        ) from None
    # A virtual slice has the whole chip's name, and a barrier over more cores than it has hangs.
    cores = getattr(torch_npu.npu.get_device_properties(index), "cube_core_num", 0)
    found = chip.with_cores(cores or chip.cores).name
    if asked and find_chip(asked).name not in (found, chip.name):
        raise UserError(
            f"chip: {asked} was asked for, but card {index} is an {found}. "
            "Leave `chip` out to use that card."
        )
    return found


class Launcher:
    """Calling it neither compiles nor waits for the card, so a graph can capture the call."""

    def __init__(self, binary: Path, operands: int, has_barrier: bool = False) -> None:
        library = ctypes.CDLL(str(binary))
        self._has_barrier = has_barrier
        self._take_error = ctypes.CDLL("libascendcl.so").aclrtGetLastError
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
        if not self._has_barrier:
            return self._queue(index, m, pointers)
        with _barrier_lock:
            _follow_last_barrier(index)
            return self._queue(index, m, pointers)

    def _queue(self, index: int, m: int, pointers: list[int]) -> bool:
        # torch_npu's own ops wait in a task queue on the host, which this launch goes round.
        # Asking for the stream drains that queue, so the handle must never be kept for reuse.
        stream = torch_npu._C._npu_getCurrentRawStream(index)
        self._take_error(_THREAD_LEVEL)  # an earlier one, such as a failed allocation, is not ours
        status: int = self._launch(stream, m, *pointers)
        if status == _NO_SYNC_ADDRESS:
            raise RuntimeError("the runtime gave no address for cross-core flags")
        # The compiler's stub for <<<...>>> only logs a refusal.
        if error := self._take_error(_THREAD_LEVEL):
            raise RuntimeError(
                f"the runtime refused the launch with error {error}; its log, by default in "
                "~/ascend/log, says why"
            )
        return not status


def _follow_last_barrier(index: int) -> None:
    """Two kernels with a barrier could each get some of the cores, and then wait for ever."""
    npu, handle = torch_npu.npu, torch_npu._C._npu_getCurrentRawStream(index)
    last_handle, last = _barrier_streams.get(index, (None, None))
    if last is not None and last_handle == handle:
        return
    current = npu.current_stream(index)
    if last is not None:
        with npu.stream(last):
            is_captured = npu.is_current_stream_capturing()
        # A capture cannot wait for a stream outside it, and has begun by synchronising the card.
        if is_captured == npu.is_current_stream_capturing():
            current.wait_stream(last)
    _barrier_streams[index] = handle, current
