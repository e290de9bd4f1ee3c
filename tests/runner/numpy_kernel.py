"""A plain GEMM on the operands' bytes, written from the documented formulas alone."""

import ml_dtypes
import numpy as np

from autotune.runner.operand import numpy_dtype


def offsets(tensor):
    """Where each element lies, as (count, rows, cols)."""
    row, col = np.indices((tensor.rows, tensor.cols))
    if tensor.layout in ("col", "nz_col"):
        row, col = col, row
    width = tensor.nz_width
    packed = col // width * tensor.pitch * width + row * width + col % width
    within = packed if tensor.is_packed else row * tensor.pitch + col
    return np.arange(tensor.count)[:, None, None] * tensor.matrix_stride + within


class NumpyKernel:
    """`spoil(values)` may change the logical inputs before the product, to plant a fault.
    `after(operands, at)` may then change memory."""

    binary_hash = None

    def __init__(self, problem, spoil=None, after=None, workspace=None, product=np.matmul):
        self.problem, self.spoil, self.after = problem, spoil, after
        self.workspace, self.product = workspace, product

    def workspace_bytes(self, m):
        return self.workspace

    def run(self, m, operands):
        problem = self.problem
        named = {operand.tensor.name: operand for operand in operands}
        flat = {name: each.data.view(each.dtype) for name, each in named.items()}
        values = {name: flat[name][offsets(each.tensor)] for name, each in named.items()}
        if self.spoil:
            self.spoil(values)
        ends = values["group_ends"].ravel() if problem.groups else [m]
        at = offsets(named["c"].tensor)
        for matrix in range(problem.batch):
            for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
                rows = slice(start, end)
                result = self._result(values, matrix, group, rows)
                if problem.accumulate:
                    combine = {"add": np.add, "max": np.maximum, "min": np.minimum}
                    result = combine[problem.accumulate](values["c"][matrix, rows], result)
                row, col = np.indices(result.shape)
                keep = {"upper": col >= row, "lower": col <= row, None: col >= 0}[problem.triangle]
                flat["c"][at[matrix, rows][keep]] = result[keep]
        if self.after:
            self.after(named, at)

    def _result(self, values, matrix, group, rows):
        problem = self.problem
        wide = np.int32 if problem.dtype == "int8" else np.float32
        a, b = values["a"][matrix, rows], values["b"][matrix + group]
        result = self.product(a.astype(wide), b.astype(wide))
        if problem.bias == "int32":
            result = result + values["bias"][group]
        if problem.scale:
            scale = values["scale"][group]
            if problem.scale_dtype == "uint64":
                scale = (scale & np.uint64(0xFFFFE000)).astype(np.uint32).view(np.float32)
            result = result.astype(np.float32) * scale.astype(np.float32)
        if problem.token_scale:
            result = result * values["token_scale"][0, 0, rows, None]
        if problem.bias not in (None, "int32"):
            result = result + values["bias"][group].astype(np.float32)
        if problem.relu:
            result = np.maximum(result, 0)
        if problem.out_dtype == "int8":
            result = np.clip(np.rint(result), -128, 127)
        return result.astype(numpy_dtype(problem.out_dtype))


def through_bf16(values):
    return values.astype(ml_dtypes.bfloat16).astype(np.float32)
