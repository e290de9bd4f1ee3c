"""One operand in host memory: laid out as on the device, poisoned, and between guard bands."""

from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from autotune.space import Tensor
from autotune.space.tensor import DTYPES, ceil_div

Array = NDArray[Any]

GUARD_BYTES = 16384
ALL = slice(0, None)
NUMPY_DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(getattr(ml_dtypes, dtype.array_type, dtype.array_type))
    for name, dtype in DTYPES.items()
}


class Operand:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.dtype = NUMPY_DTYPES[tensor.dtype]
        # NaN in every float type. For integers -1 would be too small to notice in a sum.
        self.poison = 0xFF if tensor.dtype.is_float else 0x81
        self.memory = np.full(tensor.nbytes + 2 * GUARD_BYTES, self.poison, np.uint8)
        self.data = self.memory[GUARD_BYTES:-GUARD_BYTES]  # what the kernel's pointer points at
        self.address: int = self.data.ctypes.data
        if tensor.is_packed and tensor.name != "c":
            self.data[:] = 0  # the padding of packed weights

    def read(self, index: int = 0, rows: slice = ALL, cols: slice = ALL) -> Array:
        """A block of matrix `index`, whatever the layout. It may be a view."""
        rows, cols = self._as_stored(rows, cols)
        if self.tensor.is_packed:
            strips = self._strips(index, rows, cols)
            block = strips.reshape(len(strips), -1)[:, : cols.stop - cols.start]
        else:
            block = self._lines(index)[rows, cols]
        return block.T if self.tensor.is_transposed else block

    def write(self, block: Array, index: int = 0, rows: slice = ALL, cols: slice = ALL) -> None:
        rows, cols = self._as_stored(rows, cols)
        block = block.T if self.tensor.is_transposed else block
        if not self.tensor.is_packed:
            self._lines(index)[rows, cols] = block
            return
        strips, width = self._strips(index, rows, cols), self.tensor.nz_width
        whole, rest = divmod(block.shape[1], width)
        strips[:, :whole] = block[:, : whole * width].reshape(len(block), whole, width)
        if rest:
            strips[:, whole, :rest] = block[:, whole * width :]

    def gaps(self) -> Array:
        """The bytes between the rows, which a leading dimension leaves."""
        size = self.dtype.itemsize
        lines, length = self.tensor.stored_shape
        shape = self.tensor.count * lines - 1, ((self.tensor.ld or length) - length) * size
        return as_strided(self.data[length * size :], shape, (self.tensor.pitch * size, 1))

    def guards(self) -> tuple[Array, Array]:
        return self.memory[:GUARD_BYTES], self.memory[-GUARD_BYTES:]

    def _as_stored(self, rows: slice, cols: slice) -> tuple[slice, slice]:
        rows, cols = slice(*rows.indices(self.tensor.rows)), slice(*cols.indices(self.tensor.cols))
        return (cols, rows) if self.tensor.is_transposed else (rows, cols)

    def _lines(self, index: int) -> Array:
        size = self.dtype.itemsize
        strides = self.tensor.pitch * size, size
        start = index * self.tensor.matrix_stride * size
        return np.ndarray(self.tensor.stored_shape, self.dtype, self.data.data, start, strides)

    def _strips(self, index: int, rows: slice, cols: slice) -> Array:
        """An NZ block as (row, strip, column of the strip). It starts at a strip's edge."""
        width = self.tensor.nz_width
        assert cols.start % width == 0
        strips = self.data.view(self.dtype).reshape(self.tensor.count, -1, self.tensor.pitch, width)
        return strips[index, cols.start // width : ceil_div(cols.stop, width), rows].swapaxes(0, 1)


def blocks(start: int, stop: int, step: int) -> Iterator[slice]:
    """Work on large operands is done in blocks, so that temporaries stay small."""
    return (slice(at, min(at + step, stop)) for at in range(start, stop, step))
