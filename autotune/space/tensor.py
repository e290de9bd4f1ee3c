"""The data types, one row for each, and how an operand of them lies in device memory."""

from dataclasses import dataclass, replace
from typing import Any

from autotune.space.options import spelt

BLOCK_BYTES = 32  # on-chip memories are addressed in these, and a fractal's row is one

DTYPES: dict[str, "DType"] = {}

FRACTAL_ROWS = 16
MAX_EXTENT = 2**30 - 1  # so that a row of four-byte elements fits a 32-bit stride field
MAX_STRIDE = 0xFFFF  # the copies' stride fields have 16 bits, and wrap silently
LINE_BYTES = 512  # GM is read fastest in rows that start on such a boundary


class DType(str):
    """Equal to its name, so it is compared and stored as that text."""

    bits: int
    is_float: bool
    c_type: str  # in Ascend C
    array_type: str  # in NumPy and torch, which hold an int4 in a byte of its own
    spellings: dict[str, str]
    macs_per_cycle: int  # of one cube core, if it multiplies this type
    bytes: float
    c0: int  # elements in one row of a fractal

    def nbytes(self, elements: Any) -> Any:
        """`elements` may be an expression of the generator's."""
        whole, rest = divmod(self.bits, 8)
        return (elements * self.bits + 7) // 8 if rest else elements * whole

    def elements(self, nbytes: int) -> int:
        return nbytes * 8 // self.bits

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (str(self),)


def _find(name: str) -> DType:
    return DTYPES[name]


def _declare(
    name: str, bits: int, c_type: str, array_type: str, also: str = "", macs_per_cycle: int = 0
) -> DType:
    new = DTYPES[name] = DType(name)
    new.bits, new.bytes, new.c0 = bits, bits / 8, 8 * BLOCK_BYTES // bits
    new.c_type, new.array_type, new.is_float = c_type, array_type, "float" in array_type
    others = f"{array_type} {also}" if bits >= 8 else also
    new.spellings, new.macs_per_cycle = spelt(**{name: others}), macs_per_cycle
    return new


INT4 = _declare("int4", 4, "int4b_t", "int8", "i4 s4", macs_per_cycle=16384)
INT8 = _declare("int8", 8, "int8_t", "int8", "i8 s8", macs_per_cycle=8192)
FP16 = _declare("fp16", 16, "half", "float16", "half f16", macs_per_cycle=4096)
BF16 = _declare("bf16", 16, "bfloat16_t", "bfloat16", macs_per_cycle=4096)
FP32 = _declare("fp32", 32, "float", "float32", "float f32", macs_per_cycle=1024)
INT32 = _declare("int32", 32, "int32_t", "int32", "i32 s32")
INT64 = _declare("int64", 64, "int64_t", "int64")
UINT16 = _declare("uint16", 16, "uint16_t", "uint16")
UINT32 = _declare("uint32", 32, "uint32_t", "uint32")
UINT64 = _declare("uint64", 64, "uint64_t", "uint64", "int64 packed")  # Fixpipe's packed scales


def spellings_of(*dtypes: DType) -> dict[str, str]:
    return {word: name for dtype in dtypes for word, name in dtype.spellings.items()}


def ceil_div(value: int, step: int) -> int:
    return (value + step - 1) // step


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


@dataclass(frozen=True)
class Tensor:
    """`count` matrices of rows x cols: one after another, or side by side and `stride` apart.

    A vector is a single row, but for scales that change along K.

    Element (r, c) of a matrix lies at, with w = `nz_width`:
      row:     r * pitch + c
      col:     c * pitch + r
      nz:      (c // w) * pitch * w + r * w + c % w
      nz_col:  the nz form of the transpose
    Of two int4 in a byte, the first has the low bits.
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
    stride: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """As NumPy and torch hold it."""
        own = (self.cols,) if self.is_vector and self.rows == 1 else (self.rows, self.cols)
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
        whole = self.pitch * (round_up(cols, self.nz_width) if self.is_packed else rows)
        return self.stride or whole

    @property
    def elements(self) -> int:
        """Up to the last element, so that a slice of a larger tensor is not overrun."""
        if self.is_packed:
            return self.count * self.matrix_stride
        rows, cols = self.stored_shape
        return (self.count - 1) * self.matrix_stride + (rows - 1) * self.pitch + cols

    def in_bytes(self) -> "Tensor":
        """An int4 matrix as int8 of half as many columns. Any other is itself."""
        if self.dtype != INT4:
            return self
        return replace(self, dtype=INT8, cols=self.cols // 2, ld=self.ld and self.ld // 2)

    @property
    def nbytes(self) -> int:
        nbytes: int = self.dtype.nbytes(self.elements)
        return nbytes
