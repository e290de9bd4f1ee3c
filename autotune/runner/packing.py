"""The vendor's packed forms of weights and scales."""

import numpy as np
from numpy.typing import ArrayLike

from autotune.errors import UserError
from autotune.runner.operand import NUMPY_DTYPES, Array, Operand
from autotune.space import Tensor
from autotune.space.problem import DTYPES
from autotune.space.spelling import one_of

_KEPT_BITS = np.uint32(0xFFFFE000)  # sign, exponent and 10 bits of mantissa
_OFFSET_SHIFT = np.uint64(37)
_SIGNED = np.uint64(1 << 46)


def pack_nz(matrix: ArrayLike) -> Array:
    """(..., rows, cols) in FRACTAL_NZ, padded with zeros: (..., cols / w, rows / 16, 16, w),
    where w elements make 32 bytes. Pack `b` for `layout_b: nz`, and `b.T` for `nz_col`."""
    matrix = np.asarray(matrix)
    if matrix.ndim < 2 or not matrix.size:
        raise UserError(f"pack_nz: expected a matrix, got the shape {matrix.shape}")
    *leading, rows, cols = matrix.shape
    matrices = matrix.reshape(-1, rows, cols)
    dtype = one_of("pack_nz: dtype", matrix.dtype.name, DTYPES)
    packed = Operand(Tensor("b", dtype, rows, cols, "nz", count=len(matrices)))
    for index, one in enumerate(matrices):
        packed.write(one, index)
    fractals = packed.tensor.pitch // 16, 16, packed.tensor.nz_width
    return packed.data.view(NUMPY_DTYPES[dtype]).reshape(*leading, -1, *fractals)


def pack_scale(scale: ArrayLike, out_dtype: str = "fp16", offset: ArrayLike = 0) -> Array:
    """Scales as Fixpipe reads them, for `scale_dtype: uint64`. Each keeps 10 bits of mantissa.
    `offset` is added to an int8 output after rounding."""
    scale = np.atleast_1d(np.asarray(scale, np.float32))
    offset = np.rint(offset)
    is_int8 = one_of("out_dtype", out_dtype, DTYPES) == "int8"
    if not np.all(np.isfinite(scale) & ((scale == 0) | (np.abs(scale) >= 2.0**-126))):
        raise UserError("scale: Fixpipe takes no infinite, NaN or subnormal scale")
    if not np.all((offset >= -256) & (offset <= 255)) or (np.any(offset) and not is_int8):
        raise UserError("offset: it must lie in -256..255, and only an int8 output has one")
    packed = fixpipe_precision(scale).view(np.uint32).astype(np.uint64)
    packed = packed | (offset.astype(np.int64) & 0x1FF).astype(np.uint64) << _OFFSET_SHIFT
    return packed | _SIGNED if is_int8 else packed


def fixpipe_precision(scale: Array) -> Array:
    """What Fixpipe multiplies by, given fp32 or packed scales."""
    bits = scale.astype(np.uint32) if scale.dtype == np.uint64 else scale.view(np.uint32)
    return (bits & _KEPT_BITS).view(np.float32)
