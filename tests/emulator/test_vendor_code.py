"""The vendor's tile copies and Mmad are known to work on cards, so they must work here."""

import functools
import importlib.metadata
import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from autotune.emulator.kernel import EmulatedKernel, Source
from autotune.errors import Failure
from tests.emulator.harness import CHIP, as_buffer, to_nz

CATLASS = importlib.metadata.distribution("ascend-catlass-dsl").locate_file("catlass/include")
SOURCE = Path(__file__).with_name("catlass_gemm.cpp")
DTYPES = {
    "int8_t": np.int8,
    "half": np.float16,
    "bfloat16_t": ml_dtypes.bfloat16,
    "float": np.float32,
    "int32_t": np.int32,
}
BIASES = {"int8_t": "int32_t", "half": "half", "bfloat16_t": "float", "float": "float"}
# In the order of the kernel's table: RowMajor, ColumnMajor, zN, nZ.
LAYOUTS = (np.asarray, np.transpose, to_nz, lambda matrix: to_nz(matrix.T))
SUMS, RECTIFIED_SUMS, NARROW, NARROW_NZ = range(4)
SHAPES = [(64, 96, 128), (1, 1, 1), (2, 40, 70), (131, 203, 301), (48, 80, 36), (3, 17, 65537)]


@functools.cache
def compiled(name):
    defines = {"IN": name, "BIAS_TYPE": BIASES[name]}
    source = Source(SOURCE.read_text(), SOURCE.name, [CATLASS], defines, is_strict=False)
    return EmulatedKernel(source, CHIP)


def multiply(name, shape, c, layouts=(0, 1), output=SUMS, has_bias=False, has_unit_flag=False):
    """Fills `c`, and returns the sums by NumPy."""
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b, bias = (rng.integers(-3, 4, size) for size in ((m, k), (k, n), n + 96))
    options = np.array([n, k, *layouts, output, has_bias, has_unit_flag], np.int64)
    buffers = [
        as_buffer("a", LAYOUTS[layouts[0]](a.astype(DTYPES[name]))),
        as_buffer("b", LAYOUTS[layouts[1]](b.astype(DTYPES[name]))),
        as_buffer("c", c),
        as_buffer("bias", bias.astype(DTYPES[BIASES[name]])),
        as_buffer("options", options),
    ]
    compiled(name).run(m, buffers)
    return a.astype(np.float32) @ b.astype(np.float32) + bias[:n] * has_bias


def poisoned(shape, name):
    return np.full(shape, 99, np.int32 if name == "int8_t" else np.float32)


@pytest.mark.parametrize("name", BIASES)
def test_every_layout_multiplies_exactly_with_no_false_alarm(name):
    for shape, *layouts in itertools.product(SHAPES, range(2), range(4)):
        c = poisoned(shape[:2], name)
        assert (multiply(name, shape, c, layouts) == c).all(), (shape, layouts)


@pytest.mark.parametrize("name", BIASES)
def test_bias_relu_and_unit_flags(name):
    for shape in SHAPES[:5]:
        c = poisoned(shape[:2], name)
        sums = multiply(name, shape, c, output=RECTIFIED_SUMS, has_bias=True, has_unit_flag=True)
        assert (c == np.maximum(sums, 0)).all(), shape


@pytest.mark.parametrize(
    ("name", "out", "scale"),
    [("half", "half", 1), ("bfloat16_t", "bfloat16_t", 1), ("int8_t", "half", 0.125)],
)
def test_16_bit_output(name, out, scale):
    c = np.full((131, 203), 99, DTYPES[out])
    sums = multiply(name, (131, 203, 3001), c, output=NARROW)
    assert (c == (sums * scale).astype(c.dtype)).all()


@pytest.mark.parametrize("name", ["half", "bfloat16_t"])
def test_nz_output(name):
    c = np.full((13, 144, 16), 99, DTYPES[name])
    sums = multiply(name, (144, 208, 301), c, output=NARROW_NZ)
    assert (c == to_nz(sums.astype(c.dtype))).all()


def test_unit_flags_on_padded_int8_columns_are_left_undrained():
    """Transposed int8 is padded to 32 columns, and Fixpipe drains only the first 16 of those."""
    with pytest.raises(Failure, match="left undrained"):
        multiply("int8_t", (16, 16, 32), poisoned((16, 16), "int8_t"), (0, 0), has_unit_flag=True)
