"""Each instruction against the formula in the vendor's documents.

The vendor's own kernels leave many fields at their defaults, so they cannot show these.
"""

import ml_dtypes
import numpy as np
import pytest

from tests.emulator.harness import Snippets

# Stores the first `fractals` of L0A as they lie, by multiplying them with b's identity.
SHOW = """ALL; DataCopy(L1(65536), B(), 1024); ALL; LoadData(L0B(), L1(65536), Fractals(4)); ALL;
    Mmad(L0C<{sum}>(), L0A<{type}>(), L0B<{type}>(), Product(16 * {fractals}, {c0}, {c0})); ALL;
    Fixpipe(C<{sum}>(), L0C<{sum}>(), Rows(16 * {fractals}, {c0}));"""
HALVES = SHOW.format(type="half", sum="float", c0=16, fractals=16)
SEVENS = "InitConstValue({}, {{1, {}, 0, 7}}); ALL;"
LOAD = f"DataCopy(L1(), A(), 16384); {SEVENS.format('L0A()', 16)}"
INT_SUMS = """Operands(); Mmad(L0C<int32_t>(), L0A<int8_t>(), L0B<int8_t>(), Product(16, 16, 32));
    DataCopy(L1<uint64_t>(32768), B<uint64_t>(64), 16); ALL;"""
FLOAT_SUMS = "Operands(); Mmad(L0C<float>(), L0A(), L0B(), Product(16, 32, 16)); ALL;"
IN_UB = "VECTOR; DataCopy(UB(), A(), 16384); DataCopy(UB(32768), B(), 4096); ALL;"
OUT = "ALL; DataCopy(C(), UB(65536), 32768)"
ZEROED = f"{IN_UB} Duplicate(UB<float>(65536), 0.f, 16384); ALL;"

TRANSPOSES = {"int8_t": (np.int8, np.int32), "half": (np.float16, "f4"), "float": ("f4", "f4")}
CASTS = {
    ("half", "float", "NONE"): (np.float16, np.float32),
    ("bf16", "float", "NONE"): (ml_dtypes.bfloat16, np.float32),
    ("int32_t", "float", "RINT"): (np.int32, np.float32),
    ("float", "half", "RINT"): (np.float32, np.float16),
    ("float", "bf16", "RINT"): (np.float32, ml_dtypes.bfloat16),
}
snippets = Snippets(
    {
        "nd2nz": SEVENS.format("L1()", 256)
        + "DataCopy(L1(), A(3), Nd2NzParams(2, 8, 23, 384, 32, 37, 2, 320)); ALL;"
        + f"LoadData(L0A(), L1(), Fractals(16)); {HALVES}",
        "bursts": SEVENS.format("L1()", 256)
        + "DataCopy(L1(32), A(), {3, 2, 5, 1}); ALL; InitConstValue(L1(1024), {2, 3, 1, 9}); ALL;"
        + f"LoadData(L0A(), L1(), Fractals(16)); {HALVES}",
        "2d": f"{LOAD} LoadData(L0A(), L1(), {{1, 4, 2, 0, 2, false, 0}}); {HALVES}",
        "2d transposed": f"{LOAD} LoadData(L0A(), L1(), {{1, 4, 2, 0, 2, true, 0}}); {HALVES}",
        "3d": f"""{LOAD} LoadData3DParamsV2<half> p; p.l1H = 2, p.l1W = 32, p.channelSize = 64;
            p.mStartPt = 16, p.mExtension = 48, p.kStartPt = 32, p.kExtension = 32;
            LoadData(L0A(), L1(), p); {HALVES}""",
        "gemv": """Operands(); Mmad(L0C<float>(), L0A(), L0B(), Product(1, 32, 40)); ALL;
            Fixpipe(C<float>(), L0C<float>(), Rows(1, 32))""",
        "bias": """Operands(); DataCopy(L1(32768), B(1024), 32); ALL;
            DataCopy(BT<float>(), L1(32768), {1, 1, 0, 0}); ALL;
            Mmad(L0C<float>(), L0A(), L0B(), BT<float>(), Product(16, 32, 16, false)); ALL;
            Fixpipe(C<float>(), L0C<float>(), Rows(16, 32))""",
        "hf32": """Operands(); SetHF32Mode(true);
            Mmad(L0C<float>(), L0A<float>(), L0B<float>(), Product(16, 16, 1)); SetHF32Mode(false);
            ALL; Fixpipe(C<float>(), L0C<float>(), Rows(1, 1))""",
        "nz": f"""{FLOAT_SUMS} auto p = Rows(10, 32, F322F16); p.dstStride = 24; p.reluEn = true;
            Fixpipe<half, float, CFG_NZ>(C(), L0C<float>(), p)""",
        "deq": f"""{INT_SUMS} auto p = Rows(16, 16, DEQF16); p.deqScalar = 0x3c001fff;
            Fixpipe(C(), L0C<int32_t>(), p)""",
        "vreq": f"""{INT_SUMS}
            Fixpipe(C<int8_t>(), L0C<int32_t>(), L1<uint64_t>(32768), Rows(16, 16, VREQ8))""",
        "padded copies": f"""{ZEROED}
            DataCopyPad(UB(65536), A(1), {{3, 10, 4, 1, 0}}, {{true, 2, 1, 9}}); ALL;
            DataCopyPad(C(1), UB(65536), {{3, 18, 1, 6, 0}})""",
        "per row": f"""{ZEROED} Brcb(UB<float>(49152), UB<float>(32768), 1, {{1, 8}}); ALL;
            Mul(UB<float>(65536), UB<float>(), UB<float>(49152), 20, 8, {{1, 1, 0, 3, 4, 1}});
            {OUT}""",
        "to int8": f"""{ZEROED} Cast(UB<int8_t>(65536), UB(), RoundMode::CAST_RINT, 8); {OUT}""",
        **{
            f"atomic {op}": f"""{FLOAT_SUMS} SetAtomic{op}<float>();
                Fixpipe(C<float>(), L0C<float>(), Rows(16, 32)); SetAtomicNone()"""
            for op in ("Add", "Max", "Min")
        },
        **{
            name: f"""DataCopy(L1(), A(), 16384); InitConstValue(L0A(), {{1, 16, 0, 0}}); ALL;
                LoadDataWithTranspose(L0A<{name}>(), L1<{name}>(), {{1, 3, 2, 3, 1}});"""
            + SHOW.format(
                type=name,
                sum="int32_t" if name == "int8_t" else "float",
                c0=32 // np.dtype(dtype).itemsize,
                fractals=16,
            )
            for name, (dtype, _) in TRANSPOSES.items()
        },
        **{
            key: f"{ZEROED} Cast(UB<{key[1]}>(65536), UB<{key[0]}>(), "
            f"RoundMode::CAST_{key[2]}, 8192); {OUT}"
            for key in CASTS
        },
    }
)
rng = np.random.default_rng(0)
VALUES = rng.integers(-100, 100, 16384).astype(np.float16)
LEFT, RIGHT = rng.integers(-9, 9, (2, 2048)).astype(np.float16)
SUMS = LEFT[:256].reshape(16, 16).astype("f4") @ RIGHT[:512].reshape(32, 16).T.astype("f4")


def shown(name):
    return snippets.run(name, VALUES, np.eye(16, dtype=np.float16))[:4096]


def test_nd2nz_follows_every_stride_and_pads_rows_with_zeros():
    expected = np.full(4096, 7.0)
    for matrix, row, column in np.ndindex(2, 8, 32):
        value = VALUES[3 + matrix * 384 + row * 32 + column] if column < 23 else 0
        expected[matrix * 320 + (row * 2 + column // 16 * 37) * 16 + column % 16] = value
    assert (shown("nd2nz") == expected).all()


def test_strides_of_plain_copies_and_fills_are_gaps():
    expected = np.full((256, 16), 7.0)
    expected[[1, 2, 4, 5, 7, 8]] = VALUES.reshape(-1, 16)[[0, 1, 7, 8, 14, 15]]
    expected[[32, 33, 34, 36, 37, 38]] = 9
    assert (shown("bursts") == expected.ravel()).all()


@pytest.mark.parametrize("name", ["2d", "2d transposed"])
def test_load_2d_follows_start_index_stride_and_gap(name):
    fractals = VALUES.reshape(-1, 16, 16)[1:9:2]
    expected = np.full((16, 16, 16), 7.0)
    expected[0:12:3] = fractals if name == "2d" else fractals.swapaxes(1, 2)
    assert (shown(name) == expected.ravel()).all()


def test_load_3d_cuts_a_window_from_an_nz_matrix():
    matrix = VALUES[:4096].reshape(4, 64, 16).swapaxes(0, 1).reshape(64, 64)
    fractals = matrix[16:, 32:].reshape(3, 16, 2, 16).swapaxes(1, 2)
    assert (shown("3d") == np.r_[fractals.ravel(), np.full(2560, 7)]).all()


@pytest.mark.parametrize("name", TRANSPOSES)
def test_load_with_transpose_counts_its_source_in_squares(name):
    dtype, sum_dtype = TRANSPOSES[name]
    c0 = 32 // np.dtype(dtype).itemsize
    side, values = max(c0, 16), VALUES[: 1024 * c0].astype(dtype)
    expected = np.zeros((16, 16, c0))
    for repeat, square in enumerate(values.reshape(-1, side * side)[1:7:2]):
        transposed = np.hstack(square.reshape(-1, side, c0)).T
        parts = transposed.reshape(side, -1, c0).swapaxes(0, 1).reshape(-1, 16, c0)
        expected[4 * repeat : 4 * repeat + 2 * len(parts) : 2] = parts
    result = snippets.run(name, values, np.eye(c0, dtype=dtype), dtype=sum_dtype)
    assert (result[: expected.size] == expected.ravel()).all()


def test_one_row_is_read_as_a_plain_vector():
    b = RIGHT[:1536].reshape(3, 32, 16).swapaxes(0, 1).reshape(32, 48)[:, :40]
    assert (snippets.run("gemv", LEFT, RIGHT)[:32] == b.astype("f4") @ LEFT[:40]).all()


def test_bias_table_widens_halves():
    result = snippets.run("bias", LEFT, RIGHT)[:512].reshape(16, 32)
    assert (result == SUMS + RIGHT[1024:1056]).all()


def test_hf32_rounds_its_inputs():
    assert snippets.run("hf32", np.float32([1 + 2**-9 + 2**-20]), np.float32([1]))[0] == 1 + 2**-9


def test_nz_output_leaves_the_rest_of_its_strips_alone():
    expected = np.full((2, 24, 16), 5, np.float16)
    result = snippets.run("nz", LEFT, RIGHT, expected, dtype=np.float16)
    expected[:, :10] = np.maximum(SUMS[:10], 0).reshape(10, 2, 16).swapaxes(0, 1)
    assert (result[:768] == expected.ravel()).all()


@pytest.mark.parametrize(("name", "op"), [("Add", np.add), ("Max", np.fmax), ("Min", np.fmin)])
def test_atomics_combine_with_what_is_there(name, op):
    before = VALUES[:512].astype(np.float32)
    result = snippets.run(f"atomic {name}", LEFT, RIGHT, before)
    assert (result[:512] == op(before, SUMS.ravel())).all()


def test_scales_keep_ten_mantissa_bits_and_carry_an_offset_and_a_sign():
    a, b = np.random.default_rng(1).integers(-128, 128, (2, 16, 32), np.int8)
    sums = (a.astype(int) @ b.T.astype(int)).astype(np.float32)
    result = snippets.run("deq", a, b, dtype=np.float16)[:256]
    assert (result == (sums / 128).astype(np.float16).ravel()).all()

    bits = np.linspace(0.001, 0.005, 16, dtype=np.float32).view(np.uint32)
    offsets = np.arange(-80, 80, 10)
    packed = bits.astype(np.int64) | (offsets & 511) << 37 | 1 << 46
    result = snippets.run("vreq", a, np.r_[b.ravel(), packed.view(np.int8)], dtype=np.int8)[:256]
    scaled = np.rint(sums * (bits >> 13 << 13).view(np.float32)).clip(-256, 255)
    assert (result == (scaled + offsets).clip(-128, 127).ravel()).all()


def test_padded_copies_count_bytes_in_global_memory_and_blocks_in_ub():
    rows = VALUES[1:22].reshape(3, 7)[:, :5]
    expected = np.c_[np.full((3, 2), 9), rows, np.full((3, 2), 9), np.zeros((3, 3))]
    result = snippets.run("padded copies", VALUES, dtype=np.float16)
    assert (result[:37] == np.r_[0, expected.ravel()]).all()


def test_mask_and_strides_scale_each_row_by_a_broadcast_element():
    a, b = VALUES[:256].astype(np.float32), RIGHT[:8].astype(np.float32)
    expected = np.zeros((8, 24))
    expected[:, :20] = a.reshape(8, 32)[:, :20] * b[:, None]
    assert (snippets.run("per row", a, b)[:192] == expected.ravel()).all()


@pytest.mark.parametrize("key", CASTS, ids=" ".join)
def test_casts_agree_with_numpy_on_any_bits(key):
    source, target = CASTS[key]
    bits = np.random.default_rng(2).integers(0, 2**32, 8192, np.uint32)
    bits[::2] = bits[::2] & 0x8FFFF000 | 0x30000000  # ties, and subnormal halves
    bits[::4] ^= 0x70000000  # the largest halves
    values = bits.view(source)[:8192]
    with np.errstate(all="ignore"):
        expected = values.astype(target).astype(np.float64)
        result = snippets.run(key, values, dtype=target)[:8192].astype(np.float64)
    np.testing.assert_array_equal(result, expected)


def test_cast_to_int8_rounds_to_even_and_saturates():
    values = np.float16([0.5, 1.5, -2.5, 127.5, 300, -128.5, -300, 3.25])
    result = snippets.run("to int8", values, dtype=np.int8)[:8]
    assert result.tolist() == [0, 2, -2, 127, 127, -128, -128, 3]
