"""Checks a user's logical arrays against a problem, and lays them out as its operands."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from autotune.errors import UserError
from autotune.runner.operand import NUMPY_DTYPES, Array, Operand
from autotune.runner.packing import pack_scale
from autotune.space import Problem, Tensor


def operands_from_arrays(
    problem: Problem, given: Mapping[str, ArrayLike | None]
) -> tuple[int, list[Operand]]:
    """The run-time M, which `a` decides, and the launcher's operands."""
    arrays = {name: np.asarray(value) for name, value in given.items() if value is not None}
    m = arrays["a"].shape[-2] if arrays["a"].ndim > 1 else problem.m
    if not 1 <= m <= problem.max_m:
        raise UserError(f"a: it has {m} rows, and this problem takes 1 to {problem.max_m}")
    tensors = {tensor.name: tensor for tensor in problem.tensors(m)}
    if unused := [name for name in arrays if name not in tensors]:
        raise UserError(f"{unused[0]}: it was given, but the problem has none ({problem})")
    if missing := [name for name in tensors if name not in arrays and name != "c"]:
        raise UserError(f"{missing[0]}: the problem needs it ({problem})")
    if problem.scale_dtype == "uint64" and arrays["scale"].dtype.kind not in "iu":
        arrays["scale"] = pack_scale(arrays["scale"], problem.out_dtype)
    operands = [Operand(tensor) for tensor in tensors.values()]
    for operand in operands:
        tensor = operand.tensor
        zeros = np.broadcast_to(operand.dtype.type(0), (tensor.count, tensor.rows, tensor.cols))
        for index, matrix in enumerate(_matrices(tensor, arrays.get(tensor.name, zeros))):
            operand.write(matrix, index)
    if problem.groups and np.any(np.diff(operands[-1].read(), prepend=0, append=m) < 0):
        raise UserError(
            f"group_ends: the ends are cumulative, so they must rise from 0 to at most {m}"
        )
    return m, operands


def _matrices(tensor: Tensor, array: Array) -> Array:
    """As (count, rows, cols) in the tensor's type."""
    own = (tensor.rows, tensor.cols) if tensor.name in ("a", "b", "c") else (tensor.cols,)
    shape = (tensor.count, *own) if tensor.count > 1 else own
    if np.squeeze(array).shape != tuple(extent for extent in shape if extent != 1) or (
        len(own) == 2 and array.shape[-2:] != own
    ):
        raise UserError(f"{tensor.name}: expected the shape {shape}, got {array.shape}")
    with np.errstate(invalid="ignore"):
        converted = array.astype(NUMPY_DTYPES[tensor.dtype], copy=False)
    if "int" in tensor.dtype and converted is not array and not np.array_equal(converted, array):
        raise UserError(f"{tensor.name}: its {array.dtype} values do not fit in {tensor.dtype}")
    return converted.reshape(tensor.count, tensor.rows, tensor.cols)
