"""Operands in host memory: laid out as on the device, from a user's arrays or poisoned."""

import mmap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray

from autotune.emulator.kernel import Buffer
from autotune.errors import UserError
from autotune.space import Problem
from autotune.space.epilogue import SCALE_KEPT_BITS, SCALE_OFFSETS, pack_scale_bits
from autotune.space.options import one_of
from autotune.space.problem import MATRIX_DTYPES, OUTPUTS
from autotune.space.tensor import DTYPES, INT4, Tensor, ceil_div

Array = NDArray[Any]

GUARD_BYTES = 16384
ALL = slice(0, None)


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    name = DTYPES[dtype].array_type
    # Importing ml_dtypes takes most of a second, in every process.
    kind: type = getattr(np, name, None) or getattr(import_module("ml_dtypes"), name)
    return np.dtype(kind)


class Operand(Buffer):
    """It starts poisoned, and lies between guard bands.

    A `sparse` one starts as zeros instead, and takes memory only where it is written.
    """

    data: Array

    def __init__(self, tensor: Tensor, sparse: bool = False) -> None:
        self.tensor, self._stored = tensor, tensor.in_bytes()
        self.dtype = numpy_dtype(tensor.dtype)
        # NaN in every float type. For integers -1 would be too small to notice in a sum.
        self.poison = 0xFF if tensor.dtype.is_float else 0x81
        size = tensor.nbytes + 2 * GUARD_BYTES
        if sparse:
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            with suppress(OSError):  # a kernel without huge pages
                pages.madvise(mmap.MADV_NOHUGEPAGE)
            self.memory: Array = np.frombuffer(pages, np.uint8)
            self.memory[:GUARD_BYTES] = self.memory[-GUARD_BYTES:] = self.poison
        else:
            self.memory = np.full(size, self.poison, np.uint8)
        data = self.memory[GUARD_BYTES:-GUARD_BYTES]  # what the kernel's pointer points at
        super().__init__(tensor.name, tensor.nbytes, data.ctypes.data, data)
        if tensor.is_packed and tensor.name != "c" and not sparse:
            self.data[:] = 0  # the padding of packed weights

    def read(self, index: int = 0, rows: slice = ALL, cols: slice = ALL) -> Array:
        """A block of matrix `index`, whatever the layout. It may be a view."""
        rows, cols = self._as_stored(rows, cols)
        if self.tensor.is_packed:
            strips = self._strips(index, rows, cols)
            block = strips.reshape(len(strips), -1)[:, : cols.stop - cols.start]
        else:
            block = self._lines(index)[rows, cols]
        if self.tensor.dtype == INT4:
            block = np.stack([block << 4 >> 4, block >> 4], -1).reshape(len(block), -1)
        return block.T if self.tensor.is_transposed else block

    def write(self, block: Array, index: int = 0, rows: slice = ALL, cols: slice = ALL) -> None:
        rows, cols = self._as_stored(rows, cols)
        block = block.T if self.tensor.is_transposed else block
        if self.tensor.dtype == INT4:
            block = block[:, ::2] & 15 | block[:, 1::2] << 4
        if not self.tensor.is_packed:
            self._lines(index)[rows, cols] = block
            return
        strips, width = self._strips(index, rows, cols), self._stored.nz_width
        whole, rest = divmod(block.shape[1], width)
        strips[:, :whole] = block[:, : whole * width].reshape(len(block), whole, width)
        if rest:
            strips[:, whole, :rest] = block[:, whole * width :]

    def extent(self, index: int, rows: slice, cols: slice) -> tuple[int, int, int, int]:
        """Where that block lies, as (first byte, bytes, runs, stride)."""
        rows, cols = self._as_stored(rows, cols)
        if self.tensor.is_packed:
            block = self._strips(index, rows, cols).swapaxes(0, 1)
        else:
            block = self._lines(index)[rows, cols]
        first, length = block.ctypes.data - self.data.ctypes.data, block[0].nbytes
        is_one_run = len(block) == 1 or block.strides[0] == length
        return (
            (first, block.nbytes, 1, 0)
            if is_one_run
            else (first, length, len(block), block.strides[0])
        )

    def gaps(self) -> Array:
        """Row by row, the bytes that belong to no matrix."""
        size, tensor = self.dtype.itemsize, self._stored
        (lines, length), pitch = tensor.stored_shape, tensor.pitch * size
        abreast = tensor.count if tensor.stride else 1
        rows = as_strided(self.data, (tensor.count // abreast * lines - 1, pitch), (pitch, 1))
        if not tensor.stride:
            return rows[:, length * size :]
        matrix, place = np.divmod(np.arange(pitch) // size, tensor.stride)
        is_gap = (matrix >= abreast) | (place >= length)
        last = self.data[len(rows) * pitch :]  # it ends with the last matrix
        padded = np.pad(last, (0, pitch - len(last)), constant_values=self.poison)
        return np.vstack([rows[:, is_gap], padded[is_gap]])

    def _as_stored(self, rows: slice, cols: slice) -> tuple[slice, slice]:
        rows, cols = slice(*rows.indices(self.tensor.rows)), slice(*cols.indices(self.tensor.cols))
        if self.tensor.dtype == INT4:
            cols = slice(cols.start // 2, cols.stop // 2)
        return (cols, rows) if self.tensor.is_transposed else (rows, cols)

    def _lines(self, index: int) -> Array:
        size, tensor = self.dtype.itemsize, self._stored
        start, strides = index * tensor.matrix_stride * size, (tensor.pitch * size, size)
        return np.ndarray(tensor.stored_shape, self.dtype, self.data.data, start, strides)

    def _strips(self, index: int, rows: slice, cols: slice) -> Array:
        """An NZ block as (row, strip, column of the strip). It starts at a strip's edge."""
        width = self._stored.nz_width
        assert cols.start % width == 0
        strips = self.data.view(self.dtype).reshape(self.tensor.count, -1, self.tensor.pitch, width)
        return strips[index, cols.start // width : ceil_div(cols.stop, width), rows].swapaxes(0, 1)


def blocks(start: int, stop: int, step: int) -> Iterator[slice]:
    """Work on large operands is done in blocks, so that temporaries stay small."""
    return (slice(at, min(at + step, stop)) for at in range(start, stop, step))


def _as_array(value: Any) -> Array:
    """NumPy itself refuses a torch tensor that is bf16, or has a gradient."""
    if not hasattr(value, "detach"):
        return np.asarray(value)
    if str(value.dtype) == "torch.bfloat16":
        return np.asarray(value.detach().cpu().float()).astype(numpy_dtype(DTYPES["bf16"]))
    return np.asarray(value.detach().cpu())


def operands_from_arrays(
    problem: Problem, given: Mapping[str, ArrayLike | None]
) -> tuple[int, list[Operand]]:
    """The run-time M, which `a` decides, and the launcher's operands."""
    arrays = {name: _as_array(value) for name, value in given.items() if value is not None}
    m = arrays["a"].shape[-2] if "a" in arrays and arrays["a"].ndim > 1 else problem.m
    if not 1 <= m <= problem.max_m:
        raise UserError(f"a: it has {m} rows, and this problem takes 1 to {problem.max_m}")
    tensors = {tensor.name: tensor for tensor in problem.tensors(m)}
    if problem.weight_list:
        offsets = problem.group_tables([])["group_offsets"]
        arrays["group_offsets"] = np.reshape(offsets, tensors["group_offsets"].shape)
    if unused := [name for name in arrays if name not in tensors]:
        raise UserError(f"{unused[0]}: it was given, but the problem has none ({problem})")
    if missing := [name for name in tensors if name not in (*arrays, *OUTPUTS)]:
        raise UserError(f"{missing[0]}: the problem needs it ({problem})")
    if problem.scale_dtype == "uint64" and arrays["scale"].dtype.kind not in "iu":
        arrays["scale"] = packed_for(problem, arrays["scale"])
    elif problem.scale_dtype == "uint64":
        problem.check_packed_scales(arrays["scale"].astype(np.int64))
    elif problem.scale and arrays["scale"].dtype == np.uint64:
        raise UserError("scale: it is packed, so the problem needs scale_dtype='uint64'")
    operands = [Operand(tensor) for tensor in tensors.values()]
    for operand in operands:
        tensor = operand.tensor
        zeros = np.broadcast_to(operand.dtype.type(0), (tensor.count, tensor.rows, tensor.cols))
        for index, matrix in enumerate(_matrices(tensor, arrays.get(tensor.name, zeros))):
            operand.write(matrix, index)
    if problem.scale:
        scales = _matrices(tensors["scale"], arrays["scale"])
        is_packed = problem.scale_dtype == "uint64"
        problem.check_scales(scales.astype("u4").view("f4") if is_packed else scales.astype("f4"))
    if problem.groups:
        name = f"group_{problem.group_list}"
        problem.at(m).check_group_list(name, arrays[name].ravel().tolist())
    return m, operands


def _matrices(tensor: Tensor, array: Array) -> Array:
    """As (count, rows, cols) in the tensor's type."""
    shape = tensor.shape
    has_extents = np.squeeze(array).shape == tuple(extent for extent in shape if extent != 1)
    if not has_extents or (not tensor.is_vector and array.shape[-2:] != shape[-2:]):
        raise UserError(f"{tensor.name}: expected the shape {shape}, got {array.shape}")
    with np.errstate(invalid="ignore"):
        converted = array.astype(numpy_dtype(tensor.dtype), copy=False)
    must_be_exact = not tensor.dtype.is_float and converted is not array
    is_too_wide = tensor.dtype == INT4 and (array.min() < -8 or array.max() > 7)
    if is_too_wide or (must_be_exact and not np.array_equal(converted, array)):
        raise UserError(f"{tensor.name}: its {array.dtype} values do not fit in {tensor.dtype}")
    return converted.reshape(tensor.count, tensor.rows, tensor.cols)


def pack_nz(matrix: ArrayLike) -> Array:
    """(..., rows, cols) in FRACTAL_NZ, padded with zeros: (..., cols / w, rows / 16, 16, w),
    where w elements make 32 bytes. Pack `b` for `layout_b: nz`, and `b.T` for `nz_col`."""
    matrix = _as_array(matrix)
    if matrix.ndim < 2 or not matrix.size:
        raise UserError(f"pack_nz: expected a matrix, got the shape {matrix.shape}")
    *leading, rows, cols = matrix.shape
    matrices = matrix.reshape(-1, rows, cols)
    dtype = DTYPES[one_of("pack_nz: dtype", matrix.dtype.name, MATRIX_DTYPES)]
    packed = Operand(Tensor("b", dtype, rows, cols, "nz", count=len(matrices)))
    for index, one in enumerate(matrices):
        packed.write(one, index)
    fractals = packed.tensor.pitch // 16, 16, packed.tensor.nz_width
    return packed.data.view(numpy_dtype(dtype)).reshape(*leading, -1, *fractals)


def pack_scale(scale: ArrayLike, out_dtype: str = "fp16", offset: ArrayLike = 0) -> Array:
    """Scales as Fixpipe reads them, for `scale_dtype: uint64`. Each keeps 10 bits of mantissa.
    `offset` is added to an int8 output after rounding."""
    scale = np.atleast_1d(_as_array(scale).astype(np.float32))
    offset = np.rint(offset)
    try:
        np.broadcast_shapes(scale.shape, offset.shape)
    except ValueError:
        raise UserError("offset: expected one number, or one for each scale") from None
    is_int8 = one_of("out_dtype", out_dtype, MATRIX_DTYPES) == "int8"
    if not np.all(np.isfinite(scale) & ((scale == 0) | (np.abs(scale) >= 2.0**-126))):
        raise UserError("scale: Fixpipe takes no infinite, NaN or subnormal scale")
    low, high = SCALE_OFFSETS
    if not np.all((offset >= low) & (offset <= high)) or (np.any(offset) and not is_int8):
        raise UserError(f"offset: it must lie in {low}..{high}, and only an int8 output has one")
    bits = scale.view(np.uint32).astype(np.int64)
    return np.asarray(pack_scale_bits(bits, offset.astype(np.int64), is_int8), np.uint64)


def packed_for(problem: Problem, scale: Array) -> Array:
    """The vector cores apply the scales of int4 weights, and read all of their bits."""
    if problem.is_w4a8:
        return scale.astype(np.float32).view(np.uint32).astype(np.uint64)
    return pack_scale(scale, problem.out_dtype)


def unpacked_for(problem: Problem, scale: Array) -> Array:
    return scale.astype(np.uint32).view(np.float32) if problem.is_w4a8 else fixpipe_precision(scale)


def fixpipe_precision(scale: Array) -> Array:
    """What Fixpipe multiplies by, given fp32 or packed scales."""
    bits = scale.astype(np.uint32) if scale.dtype == np.uint64 else scale.view(np.uint32)
    return (bits & np.uint32(SCALE_KEPT_BITS)).view(np.float32)
