"""The vendor's tile copies and Mmad are known to work on cards, so they must work here."""

import importlib.metadata
import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from autotune.emulator import Buffer, compile_kernel
from tests.emulator.harness import CHIP, as_buffer, to_nz

CATLASS = importlib.metadata.distribution("ascend-catlass-dsl").locate_file("catlass/include")
SOURCE = Path(__file__).with_name("catlass_gemm.cpp")
TYPES = {
    "int8_t": (np.int8, "int32_t", np.int32),
    "half": (np.float16, "half", np.float16),
    "bfloat16_t": (ml_dtypes.bfloat16, "bfloat16_t", ml_dtypes.bfloat16),
    "float": (np.float32, "float", np.float32),
}
# In the order of the kernel's table: RowMajor, ColumnMajor, zN, nZ.
LAYOUTS = (np.asarray, np.transpose, to_nz, lambda matrix: to_nz(matrix.T))
SHAPES = [(64, 96, 128), (1, 1, 1), (2, 40, 70), (131, 203, 301), (48, 80, 36), (3, 17, 65537)]


@pytest.mark.parametrize("name", TYPES)
def test_catlass_tiles_multiply_exactly_with_no_false_alarm(name):
    dtype, out_name, out_dtype = TYPES[name]
    rng = np.random.default_rng(0)
    defines = {"IN": name, "OUT": out_name}
    with compile_kernel(SOURCE.read_text(), SOURCE.name, [CATLASS], defines) as kernel:
        for (m, n, k), layout_a, layout_b in itertools.product(SHAPES, range(2), range(4)):
            a, b = rng.integers(-3, 4, (m, k)), rng.integers(-3, 4, (k, n))
            c = np.full((m, n), 99, out_dtype)
            buffers = [
                as_buffer("a", LAYOUTS[layout_a](a.astype(dtype))),
                as_buffer("b", LAYOUTS[layout_b](b.astype(dtype))),
                Buffer("c", c.nbytes, "output", c.reshape(-1).view(np.uint8)),
                as_buffer("sizes", np.array([n, k, layout_a, layout_b], np.int64)),
            ]
            kernel.run(CHIP, m, buffers)
            expected = (a.astype(np.float32) @ b.astype(np.float32)).astype(out_dtype)
            assert (c == expected).all(), (m, n, k, layout_a, layout_b)
