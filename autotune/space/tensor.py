"""How one operand lies in device memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from autotune.space.dtype import DType

FRACTAL_ROWS = 16
MAX_EXTENT = 2**30 - 1  # so that a row of four-byte elements fits a 32-bit stride field
MAX_STRIDE = 0xFFFF  # the copies' stride fields have 16 bits, and wrap silently
LINE_BYTES = 512  # GM is read fastest in rows that start on such a boundary


def ceil_div(value: int, step: int) -> int:
    return (value + step - 1) // step


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


@dataclass(frozen=True)
class Tensor:
    """`count` matrices of rows x cols, one after another. A vector is a single row.

    Element (r, c) of a matrix lies at, with w = `nz_width`:
      row:     r * pitch + c
      col:     c * pitch + r
      nz:      (c // w) * pitch * w + r * w + c % w
      nz_col:  the nz form of the transpose
    """

    name: str
    dtype: DType
    rows: int
    cols: int
    layout: str = "row"
    ld: int | None = None
    count: int = 1
    is_per_group: bool = False  # then it has a leading axis even where `count` is 1
    is_vector: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """As NumPy and torch hold it."""
        own = (self.cols,) if self.is_vector else (self.rows, self.cols)
        return (self.count, *own) if self.count > 1 or self.is_per_group else own

    @property
    def is_transposed(self) -> bool:
        return self.layout in ("col", "nz_col")

    @property
    def is_packed(self) -> bool:
        return self.layout in ("nz", "nz_col")

    @property
    def stored_shape(self) -> tuple[int, int]:
        """Rows and columns as they lie in memory."""
        return (self.cols, self.rows) if self.is_transposed else (self.rows, self.cols)

    @property
    def nz_width(self) -> int:
        # Fixpipe writes 16 columns a block whatever the type; the cube reads 32 bytes.
        return 16 if self.name == "c" else self.dtype.c0

    @property
    def pitch(self) -> int:
        rows, cols = self.stored_shape
        return round_up(rows, FRACTAL_ROWS) if self.is_packed else self.ld or cols

    @property
    def matrix_stride(self) -> int:
        rows, cols = self.stored_shape
        return self.pitch * (round_up(cols, self.nz_width) if self.is_packed else rows)

    @property
    def elements(self) -> int:
        """Up to the last element, so that a slice of a larger tensor is not overrun."""
        unused = 0 if self.is_packed else self.pitch - self.stored_shape[1]
        return self.count * self.matrix_stride - unused

    @property
    def nbytes(self) -> int:
        nbytes: int = self.dtype.nbytes(self.elements)
        return nbytes


def placement(dims: Sequence[tuple[int, int]], batch_dims: int) -> tuple[str, int | None]:
    """The layout that these (size, stride) show, and the leading dimension: 0 if it leaves no gap,
    None if there is none. Dimensions between the batch's and the last are all rows."""
    outer, rows, cols = dims[:batch_dims], dims[batch_dims:-1], dims[-1:]
    is_col = _stride(rows) == 1 and _stride(cols) != 1 and cols[0][0] > 1
    lines, along = (cols, rows) if is_col else (rows, cols)
    length = math.prod(size for size, _ in along)
    pitch = _stride([*outer, *lines], of_one=length)
    layout = "col" if is_col else "row"
    if _stride(along, of_one=1) != 1 or pitch is None or not length <= pitch <= MAX_EXTENT:
        return layout, None
    return layout, 0 if pitch == length else pitch


def _stride(dims: Sequence[tuple[int, int]], of_one: int | None = None) -> int | None:
    """The stride of several (size, stride) taken as one dimension, if they can be."""
    moving = [(size, stride) for size, stride in dims if size > 1]
    if any(outer != size * stride for (_, outer), (size, stride) in pairwise(moving)):
        return None
    return moving[-1][1] if moving else of_one
