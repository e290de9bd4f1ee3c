import ml_dtypes
import numpy as np
import pytest

import autotune


@pytest.mark.parametrize(("dtype", "width"), [(np.int8, 32), (ml_dtypes.bfloat16, 16), ("f4", 8)])
def test_pack_nz_follows_the_vendors_formula(dtype, width):
    weights = np.random.default_rng(0).integers(1, 100, (2, 21, 45)).astype(dtype)
    packed = autotune.pack_nz(weights)
    assert packed.shape == (2, -(-45 // width), 2, 16, width)
    row, col = np.indices((21, 45))
    assert np.array_equal(packed[:, col // width, row // 16, row % 16, col % width], weights)
    assert np.count_nonzero(packed) == weights.size


def test_pack_scale_sets_the_vendors_bits():
    assert autotune.pack_scale([1.5, 1 + 2**-11]).tolist() == [0x3FC00000, 0x3F800000]
    packed = autotune.pack_scale(1.5, "int8", offset=[3, -1])
    assert packed.dtype == np.uint64
    assert packed.tolist() == [1 << 46 | offset << 37 | 0x3FC00000 for offset in (3, 0x1FF)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: autotune.pack_nz(np.zeros(4, np.int8)), "expected a matrix"),
        (lambda: autotune.pack_nz(np.zeros((4, 4))), "float64"),
        (lambda: autotune.pack_scale(np.nan), "NaN"),
        (lambda: autotune.pack_scale(1, "int8", offset=256), "-256..255"),
        (lambda: autotune.pack_scale(1, "fp16", offset=1), "only an int8 output"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
