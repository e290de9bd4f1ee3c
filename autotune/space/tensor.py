"""How one operand lies in device memory."""

from dataclasses import dataclass

ITEM_BYTES = {"int8": 1, "fp16": 2, "bf16": 2, "fp32": 4, "int32": 4, "int64": 8, "uint64": 8}
FRACTAL_ROWS = 16


def ceil_div(value: int, step: int) -> int:
    return (value + step - 1) // step


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def fractal_width(dtype: str) -> int:
    """Elements in one 32-byte row of a fractal; the vendor calls it C0."""
    return 32 // ITEM_BYTES[dtype]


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
    dtype: str
    rows: int
    cols: int
    layout: str = "row"
    ld: int | None = None
    count: int = 1

    @property
    def is_packed(self) -> bool:
        return self.layout in ("nz", "nz_col")

    @property
    def stored_shape(self) -> tuple[int, int]:
        """Rows and columns as they lie in memory."""
        transposed = self.layout in ("col", "nz_col")
        return (self.cols, self.rows) if transposed else (self.rows, self.cols)

    @property
    def nz_width(self) -> int:
        # Fixpipe writes 16 columns a block whatever the type; the cube reads 32 bytes.
        return 16 if self.name == "c" else fractal_width(self.dtype)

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
        return self.elements * ITEM_BYTES[self.dtype]
