"""Traces that are listed instruction by instruction, for kernels whose text is not at hand."""

import ctypes
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple

from autotune.model.replay import Trace

_BUFFER_SHIFT = 40


class Pipe(IntEnum):
    """This and `Op` are in the order of trace.h."""

    SCALAR, MTE2, MTE1, CUBE, FIXPIPE, VECTOR, MTE3, ALL = range(8)


class Op(IntEnum):
    READ, WRITE, LOAD_A, LOAD_B, LOAD_TABLE, MOVE, MMAD, VECTOR = range(8)
    SET_FLAG, WAIT_FLAG, BARRIER, CROSS_SET, CROSS_WAIT, SCALAR_WORK = range(8, 14)


class Transfer(NamedTuple):
    """A rectangle of global memory, at `offset` bytes from one of its routine's origins."""

    origin: int
    offset: int
    stride: int
    rows: int
    row_bytes: int
    core_bytes: int = 0
    converts: bool = False
    atomic: bool = False


class Routine:
    """Instructions that may be issued many times, each time with other origins."""

    def __init__(self) -> None:
        self.instructions, self.transfers = array("q"), array("q")

    def __len__(self) -> int:
        return len(self.instructions) // 5

    def add(self, op: Op, pipe: Pipe, amount: int = 0, mode: int = 0, id: int = 0) -> None:
        self.instructions.extend((op, pipe, mode, id, amount))

    def move(self, pipe: Pipe, transfer: Transfer, mode: int = 0, id: int = 0) -> None:
        self.add(Op.READ if pipe == Pipe.MTE2 else Op.WRITE, pipe, 0, mode, id)
        self.transfers.extend(transfer)

    def set(self, source: Pipe, target: Pipe, id: int) -> None:
        self.add(Op.SET_FLAG, source, 0, target, id)

    def wait(self, source: Pipe, target: Pipe, id: int) -> None:
        self.add(Op.WAIT_FLAG, target, 0, source, id)

    @contextmanager
    def between(self, pipe: Pipe, other: Pipe, id: int) -> Iterator[None]:
        """`pipe` takes a buffer from `other`, and hands it back."""
        self.wait(other, pipe, id)
        yield
        self.set(pipe, other, id)


class Assembly:
    """One launch. Its programs are added in order of block, each block's cube core first."""

    def __init__(self, library: ctypes.CDLL, sizes: Mapping[str, int]) -> None:
        library.autotune_new_trace.restype = ctypes.c_void_p
        self._library, self._pointer = library, ctypes.c_void_p(library.autotune_new_trace())
        self.trace = Trace(library, self._pointer.value or 0, sizes)
        self.starts = {name: index << _BUFFER_SHIFT for index, name in enumerate(sizes)}

    def new_program(self, block: int, vector_core: int = -1) -> None:
        self._library.autotune_new_program(self._pointer, block, vector_core)

    def issue(self, routine: Routine, origins: Sequence[int] = ()) -> None:
        arrays = routine.instructions, routine.transfers, array("q", origins)
        listed, *rest = (ctypes.c_void_p(each.buffer_info()[0]) for each in arrays)
        self._library.autotune_append(self._pointer, listed, ctypes.c_int64(len(routine)), *rest)
