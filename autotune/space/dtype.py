"""The data types: one row for each, which every size, cast and spelling reads."""

from typing import Any

from autotune.space.options import spelt

BLOCK_BYTES = 32  # on-chip memories are addressed in these, and a fractal's row is one

DTYPES: dict[str, "DType"] = {}


class DType(str):
    """Equal to its name, so it is compared and stored as that text."""

    bits: int
    is_float: bool
    c_type: str  # in Ascend C
    array_type: str  # in NumPy and torch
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
    new.spellings, new.macs_per_cycle = spelt(**{name: f"{array_type} {also}"}), macs_per_cycle
    return new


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
