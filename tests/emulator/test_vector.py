"""The vector calls against NumPy, or the formulas in the vendor's documents."""

from fractions import Fraction
from math import ceil, floor, trunc

import ml_dtypes
import numpy as np
import pytest

from tests.emulator.harness import Snippets

DTYPES = {
    "int8_t": np.int8,
    "uint8_t": np.uint8,
    "int16_t": np.int16,
    "uint16_t": np.uint16,
    "int32_t": np.int32,
    "uint32_t": np.uint32,
    "int64_t": np.int64,
    "half": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "float": np.float32,
}
COUNT = 300
rng = np.random.default_rng(0)


def on(call, source="float", target=None):
    """Runs `call` with x, y and z holding a, b and c, and stores z."""
    return f"""VECTOR; DataCopy(UB(), A(), 4096); DataCopy(UB(8192), B(), 4096);
        DataCopy(UB(16384), C(), 4096); ALL;
        auto x = UB<{source}>(), y = UB<{source}>(8192); auto z = UB<{target or source}>(16384);
        {call}; ALL; DataCopy(C(), UB(16384), 4096)"""


def relu(x):
    return np.maximum(x, 0)


# Each call's arguments between z and the count, its types, and its formula.
FORMULAS = {
    "Add": ("x, y", "half int16_t", lambda x, y, z: x + y),
    "Sub": ("x, y", "float int32_t", lambda x, y, z: x - y),
    "Mul": ("x, y", "half int32_t", lambda x, y, z: x * y),
    "Div": ("x, y", "half float", lambda x, y, z: x / y),
    "Max": ("x, y", "half", lambda x, y, z: np.maximum(x, y)),
    "Min": ("x, y", "int16_t", lambda x, y, z: np.minimum(x, y)),
    "And": ("x, y", "int16_t", lambda x, y, z: x & y),
    "Or": ("x, y", "uint16_t", lambda x, y, z: x | y),
    "AddRelu": ("x, y", "half int16_t", lambda x, y, z: relu(x + y)),
    "SubRelu": ("x, y", "float", lambda x, y, z: relu(x - y)),
    "MulAddDst": ("x, y", "half float", lambda x, y, z: x * y + z),
    "FusedMulAdd": ("x, y", "float", lambda x, y, z: x * z + y),
    "MulAddRelu": ("x, y", "half", lambda x, y, z: relu(x * z + y)),
    "Relu": ("x", "half int32_t", lambda x, y, z: relu(x)),
    "Abs": ("x", "float", lambda x, y, z: abs(x)),
    "Exp": ("x", "half float", lambda x, y, z: np.exp(x)),
    "Ln": ("x", "float", lambda x, y, z: np.log(x)),
    "Sqrt": ("x", "half", lambda x, y, z: np.sqrt(x)),
    "Rsqrt": ("x", "float", lambda x, y, z: 1 / np.sqrt(x)),
    "Reciprocal": ("x", "half", lambda x, y, z: 1 / x),
    "Not": ("x", "int16_t uint16_t", lambda x, y, z: ~x),
    "Adds": ("x, T(3)", "half", lambda x, y, z: x + 3),
    "Muls": ("x, T(3)", "int32_t", lambda x, y, z: x * 3),
    "Maxs": ("x, T(3)", "float", lambda x, y, z: np.maximum(x, 3)),
    "Mins": ("x, T(3)", "int16_t", lambda x, y, z: np.minimum(x, 3)),
    "LeakyRelu": ("x, T(0.25)", "half float", lambda x, y, z: np.where(x < 0, x / 4, x)),
    "Axpy": ("x, T(3)", "half float", lambda x, y, z: 3 * x + z),
    "ShiftLeft": ("x, T(3)", "uint16_t uint32_t", lambda x, y, z: x << 3),
    "ShiftRight": ("x, T(3)", "int16_t uint32_t", lambda x, y, z: x >> 3),
}
ARITHMETIC = {
    (name, kind): on(f"using T = {kind}; {name}(z, {arguments}, {COUNT})", kind)
    for name, (arguments, kinds, _) in FORMULAS.items()
    for kind in kinds.split()
}

ROUNDINGS = {
    "RINT": round,
    "FLOOR": floor,
    "CEIL": ceil,
    "ROUND": lambda x: trunc(x + Fraction(1 if x > 0 else -1, 2)),
    "TRUNC": trunc,
    "ODD": lambda x: x if x.denominator == 1 else floor(x) | 1,
}
ROUNDED = "RINT FLOOR CEIL ROUND TRUNC"
CONVERSIONS = {
    "uint8_t half": "NONE",
    "int16_t half": ROUNDED,
    "int16_t float": "NONE",
    "half int8_t": ROUNDED,
    "half uint8_t": "NONE FLOOR",
    "half int16_t": "ROUND",
    "half int32_t": "RINT CEIL",
    "bf16 int32_t": "RINT TRUNC",
    "int32_t int16_t": "NONE",
    "int32_t float": ROUNDED,
    "int32_t int64_t": "NONE",
    "float int16_t": "RINT",
    "float half": f"{ROUNDED} ODD",
    "float bf16": ROUNDED,
    "float int32_t": ROUNDED,
    "float float": ROUNDED,
    "float int64_t": "FLOOR",
    "int64_t int32_t": "NONE",
    "int64_t float": "RINT CEIL",
}
CASTS = {
    (*pair.split(), mode): on(f"Cast(z, x, RoundMode::CAST_{mode}, {COUNT})", *pair.split())
    for pair, modes in CONVERSIONS.items()
    for mode in modes.split()
}

# Ways to add 1 to some floats, with the places written and the places read.
ONES = "Adds<float, false>(z, x, 1.f, MASK_PLACEHOLDER, 2, {})"
EDGES = np.r_[0, 7, 8, 63, 64, 71, 72, 127]
MASKS = {
    "first lanes": ("Adds(z, x, 1.f, 5, 2, {1, 1, 1, 3})", np.r_[:5, 8:13], np.r_[:5, 24:29]),
    "block strides": ("Adds(z, x, 1.f, 10, 1, {2, 0, 8, 8})", np.r_[:8, 16:18], np.r_[:8, :2]),
    "bits": ("uint64_t m[] = {0x8000000000000181}; Adds(z, x, 1.f, m, 2, {})", EDGES, EDGES),
    "register": (f"SetVectorMask<float>(0, 0x8000000000000181); {ONES}", EDGES, EDGES),
    "left by a call": (f"Abs(y, y, 3, 1, {{}}); {ONES}", np.r_[:3, 64:67], np.r_[:3, 64:67]),
    "reset by a count": (
        f"SetVectorMask<float>(3); Abs(y, y, 9); {ONES}",
        np.r_[:128],
        np.r_[:128],
    ),
    "reset": (f"SetVectorMask<float>(3); ResetMask(); {ONES}", np.r_[:128], np.r_[:128]),
    "counter": (
        "SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(70);"
        "Adds<float, false>(z, x, 1.f, MASK_PLACEHOLDER, 9, {1, 1, 9, 16})",
        np.r_[:64, 72:78],
        np.r_[:64, 128:134],
    ),
    "no lanes": (f"SetVectorMask<float>(0); {ONES}", np.r_[:0], np.r_[:0]),
}

LISTS = """uint64_t to[16], from[16];
    for (int i = 0; i < 16; ++i) to[i] = 16384 + 32 * i, from[i] = 64 * i;"""
RELATIONS = {"LT": "less", "GT": "greater", "EQ": "equal", "LE": "less_equal", "NE": "not_equal"}
BITS = "UB<uint8_t>(32768)"
OTHERS = {
    "signed left shift": on("ShiftLeft(z, x, int16_t(1), 16)", "int16_t"),
    "rounded right shift": on("ShiftRight(z, x, 5, 8, 1, {}, true)", "int32_t"),
    "widening sum": on("Axpy(z, x, half(2), 100)", "half", "float"),
    "dequantise": on("SetDeqScale(half(0.25)); Cast(z, x, {}, 100)", "int32_t", "half"),
    "from int4": on("Cast(z, x[64], RoundMode::CAST_NONE, 130)", "int4b_t", "half"),
    "to int4": on("Cast(z, x, RoundMode::CAST_RINT, 4)", "half", "int4b_t"),
    "fill": on("Duplicate(z, 7.f, 9, 2, 2, 4)"),
    "rows": on(
        "SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(70);"
        "Copy<float, false>(z, x, MASK_PLACEHOLDER, 3, {1, 1, 9, 10})"
    ),
    **{
        mode: on(f"Compare(z, x, y, CMPMODE::{mode}, 256)", "half", "uint8_t") for mode in RELATIONS
    },
    "select": on(
        f"CompareScalar({BITS}, x, 0.f, CMPMODE::GE, 192);"
        f"Select(z, {BITS}, x, y, SELMODE::VSEL_TENSOR_TENSOR_MODE, 150);"
        f"Select(z[256], {BITS}, x, 5.f, SELMODE::VSEL_TENSOR_SCALAR_MODE, 150);"
        f"Select(z[512], {BITS}, x, y, SELMODE::VSEL_CMPMASK_SPR, 64, 2, {{}})"
    ),
    "blocks": on("BlockReduceSum(z, x, 2, 20, 2, 1, 8); BlockReduceMin(z[32], x, 1, 64, 1, 1, 8)"),
    "repeats": on(
        "WholeReduceSum(z[1], x, 50, 3, 1, 1, 7); WholeReduceMax(z[8], x, 50, 3, 1, 1, 7);"
        "RepeatReduceSum(z[16], x, 3, 50, 0, 1, 2, 7);"
        "WholeReduceMin(z[24], x, 50, 3, 1, 1, 7, ReduceOrder::ORDER_ONLY_INDEX)"
    ),
    "tree": on("WholeReduceSum(z, x, 4, 1, 1, 1, 8)", "half"),
    "all": on(
        "ReduceSum(z, x, y, 300); ReduceMax(z[2], x, y, 300, true); ReduceMin(z[4], x, y, 9, 3, 2)"
    ),
    "spread": on(
        "uint32_t tile[] = {3, 8}, wide[] = {3, 11}, row[] = {1, 8}, column[] = {3, 1};"
        "Broadcast<float, 2, 0>(z, x, tile, row); Broadcast<float, 2, 1>(z[24], x, wide, column)"
    ),
    "tile": on("Transpose(z, x)", "half"),
    **{
        ("lists", kind): on(f"{LISTS} TransDataTo5HD<{kind}>(to, from, {{true, false, 2, 16, 1}})")
        for kind in ("int8_t", "half", "float")
    },
    "short padded copies": on(
        "SetPadValue(9.f);DataCopyPad(z, A<float>(), DataCopyParams(2, 12, 4, 0), {false, 1, 1, 0})"
    ),
    "behind": on("Relu(z, z[64], 128)"),
    "chain": on("Adds(z, x, 1.f, 64); Mul(z, z, z, 64); z.SetValue(64, z.GetValue(3))"),
    "dropped lanes": on(
        f"Duplicate({BITS}.ReinterpretCast<int16_t>(), int16_t(-1), 16);"
        f"Select(z, {BITS}, x, UB<float>(65536), SELMODE::VSEL_TENSOR_TENSOR_MODE, 64)"
    ),
}

NEVER_WRITTEN = "from data in UB that was never written"
STALE = "UB<float>(65536)"
FAULTS = {
    "stale source": (on(f"Exp(z, {STALE}, 8)"), NEVER_WRITTEN),
    "stale sum": (on(f"Axpy({STALE}, x, 1.f, 8); Copy(z, {STALE}, 8, 1, {{}})"), NEVER_WRITTEN),
    "stale lane": (on("WholeReduceMax(z, UB<float>(24576 - 32), 9, 1, 1, 1, 8)"), NEVER_WRITTEN),
    "stale tile": (on("Transpose(z, UB(24576 - 32))", "half"), NEVER_WRITTEN),
    "stale choices": (on(f"Select(z, {BITS}, x, y, {{}}, 8)"), NEVER_WRITTEN),
    "used work space": (on("ReduceMax(y, x, z, 300)"), NEVER_WRITTEN),
    "race with a load": (on("DataCopy(x, A<float>(), 8); Sqrt(z, x, 8)"), "MTE2_V is missing"),
    "race with a store": (
        on("ReduceMax(z, x, y, 8); DataCopy(W<float>(), z, 8)"),
        "V_MTE3 is missing",
    ),
    "past UB": (on("Relu(z, x, 64, 200, {1, 1, 32, 8})"), "out of bounds"),
    "wide mask": (on("Relu(z, x, 65, 1, {})"), "the mask is 65"),
    "counter left on": (on("SetMaskCount(); Relu(z, x, 40, 1, {})"), "in counter mode"),
    "shifted target": (on("Relu(x[8], x, 64)"), "partly overlaps"),
    "sorting": (on("Sort32(z, x, y, 1)"), "snippet:4: the emulator does not implement Sort32"),
    "type": (on("Exp(z, x, 8)", "int32_t"), "int32_t is not a legal type"),
    "shift": (on("ShiftLeft(z, x, 33, 8)", "int32_t"), "the shift is 33"),
    "no such cast": (on("Cast(z, x, {}, 8)", "float", "int8_t"), "not a legal cast"),
    "no scale": (on("Cast(z, x, {}, 8)", "int32_t", "half"), "call SetDeqScale"),
    "half a byte": (on("Cast(z, x, {}, 7)", "int4b_t", "half"), "whole bytes"),
    "short comparison": (on(f"Compare({BITS}, x, y, {{}}, 70)"), "whole repeats of 64"),
}

snippets = Snippets(
    ARITHMETIC
    | CASTS
    | OTHERS
    | {name: on(call) for name, (call, *_) in MASKS.items()}
    | {name: body for name, (body, _) in FAULTS.items()},
    header="ascendc/catlass_support.h",
)
X, Y, Z = rng.integers(-50, 50, (3, 1024)).astype(np.float32)


def result(name, x=X, y=Y, z=Z):
    return snippets.run(name, x, y, z, dtype=z.dtype)[: z.size]


def sample(kind, count=1024):
    dtype = np.dtype(DTYPES[kind])
    if dtype.kind not in "iu":
        return (rng.standard_normal(count) * 4).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype)


@pytest.mark.parametrize("key", ARITHMETIC, ids=" ".join)
def test_arithmetic_follows_its_formula_and_stops_at_its_count(key):
    name, kind = key
    x, y, z = (sample(kind) for _ in range(3))
    wide = np.float64 if x.dtype.kind == "f" else np.int64
    with np.errstate(all="ignore"):
        expected = FORMULAS[name][2](*(each.astype(wide) for each in (x, y, z))).astype(z.dtype)
    np.testing.assert_array_equal(result(key, x, y, z), np.r_[expected[:COUNT], z[COUNT:]])


def converted(value, target, to_whole_number, rounding):
    if np.dtype(target).kind in "iu":
        return min(max(rounding(value), np.iinfo(target).min), np.iinfo(target).max)
    if to_whole_number:
        return rounding(value)
    limits = ml_dtypes.finfo(target)
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    return rounding(value / step) * step


@pytest.mark.parametrize("key", CASTS, ids=" ".join)
def test_casts_round_and_saturate(key):
    source, target = DTYPES[key[0]], DTYPES[key[1]]
    values = sample(key[0], COUNT)
    if values.dtype.kind not in "iu":
        values[:100] = rng.integers(-600, 600, 100) / 2
        values[100:107] = 2049, -2051, 257, -259, 40000, 3e-7, -3e-7  # ties, and subnormal halves
    exact = values.tolist() if values.dtype.kind in "iu" else values.astype(float).tolist()
    rounding = ROUNDINGS.get(key[2], round)
    expected = [converted(Fraction(x), target, source == target, rounding) for x in exact]
    found = result(key, values, z=np.zeros(COUNT, target))
    assert (found if found.dtype.kind in "iu" else found.astype(float)).tolist() == expected


def test_casts_of_int4_and_with_a_scale():
    packed = sample("uint8_t")
    nibbles = (np.c_[packed & 15, packed >> 4].ravel().astype(int) ^ 8) - 8
    assert (result("from int4", packed, z=np.zeros(130, "f2")) == nibbles[64:194]).all()
    narrowed = result("to int4", np.float16([2.5, -1, 20, -20]), z=np.zeros(3, "u1"))
    assert narrowed.tolist() == [0xF2, 0x87, 0]
    sums = rng.integers(-99999, 99999, 100, np.int32)
    assert (result("dequantise", sums, z=np.zeros(100, "f2")) == (sums / 4).astype("f2")).all()


def test_signed_shifts_as_in_the_vendors_examples():
    pattern = np.uint16([0b1010101010101010])
    assert result("signed left shift", pattern, z=pattern) == 0b1101010101010100
    assert result("rounded right shift", np.int32([17, 15]), z=np.int32([9, 9])).tolist() == [1, 0]


def test_halves_are_added_to_floats():
    assert (result("widening sum", X.astype("f2"))[:100] == (2 * X + Z)[:100]).all()


@pytest.mark.parametrize("name", MASKS)
def test_masks_and_strides_pick_the_lanes(name):
    _, written, read = MASKS[name]
    expected = Z.copy()
    expected[written] = X[read] + 1
    assert (result(name) == expected).all()


def test_fills_and_copies_with_strides():
    filled, copied, padded = Z.copy(), Z.copy(), Z.copy()
    filled[np.r_[:8, 16, 32:40, 48]] = 7
    copied[np.r_[:70, 72:142, 144:214]] = X[np.r_[:70, 80:150, 160:230]]
    padded[:16] = np.r_[9, X[:3], [9] * 5, X[4:7], [9] * 4]
    assert (result("fill") == filled).all()
    assert (result("rows") == copied).all()
    assert (result("short padded copies") == padded).all()


@pytest.mark.parametrize("mode", RELATIONS)
def test_comparisons_pack_a_bit_for_each_lane(mode):
    x, y = rng.integers(-2, 2, (2, 256)).astype(np.float16)
    expected = np.packbits(getattr(np, RELATIONS[mode])(x, y), bitorder="little")
    assert (result(mode, x, y, np.zeros(32, np.uint8)) == expected).all()


def test_select_in_its_three_modes():
    expected = Z.copy()
    expected[:150] = np.where(X >= 0, X, Y)[:150]
    expected[256:406] = np.where(X >= 0, X, 5)[:150]
    expected[512:640] = np.where(np.tile(X[:64] >= 0, 2), X[:128], Y[:128])
    assert (result("select") == expected).all()
    assert (result("dropped lanes")[:64] == X[:64]).all()


def test_reductions_of_blocks_leave_idle_blocks_alone():
    expected = Z.copy()
    expected[np.r_[:3, 16:19]] = np.add.reduceat(X[np.r_[:20, 64:84]], [0, 8, 16, 20, 28, 36])
    expected[32:40] = X[:64].reshape(8, 8).min(1)
    assert (result("blocks") == expected).all()


def test_reductions_of_repeats_and_of_tensors():
    rows, expected = X[:168].reshape(3, 56)[:, :50], Z.copy()
    expected[1:4] = expected[16:22:2] = rows.sum(1)
    expected[8:14:2] = rows.max(1)
    expected.view("i4")[9:15:2] = rows.argmax(1)
    expected.view("i4")[24:27] = rows.argmin(1)
    assert result("repeats").tobytes() == expected.tobytes()

    found = result("all")
    least = X[:48].reshape(3, 16)[:, :9].min()
    assert found[[0, 1, 2, 4]].tolist() == [X[:300].sum(), Z[1], X[:300].max(), least]
    assert found.view("i4")[3] == X[:300].argmax()


def test_sums_round_at_each_level_of_a_tree():
    assert result("tree", np.float16([2048, 1, 1, 1]), z=np.zeros(1, "f2")) == 2050


def test_broadcast_of_a_row_and_of_a_column():
    assert (result("spread") == np.r_[np.tile(X[:8], 3), X[:3].repeat(11), Z[57:]]).all()


def test_transposes():
    tile = sample("half", 256)
    assert (result("tile", tile, z=tile) == tile.reshape(16, 16).T.ravel()).all()
    for kind in ("half", "float"):
        x = sample(kind)[: 1024 // np.dtype(DTYPES[kind]).itemsize]
        assert (result(("lists", kind), x, z=x) == x.reshape(16, -1).T.ravel()).all()
    x, expected = sample("int8_t"), np.zeros((32, 32), np.int8)
    expected[:, 16:] = x.reshape(16, 2, 32)[:, :, :16].reshape(16, 32).T
    assert (result(("lists", "int8_t"), x, z=0 * x) == expected.ravel()).all()


def test_only_a_users_kernel_may_leave_vector_and_scalar_order_to_the_compiler():
    squares = (X[:64] + 1) ** 2
    assert (result("chain")[:65] == np.r_[squares, squares[3]]).all()
    bodies = {"chain": OTHERS["chain"], "read": on("Abs(z, x, 8); z.GetValue(0)")}
    generated = Snippets(bodies, is_generated=True)
    assert "a PipeBarrier<PIPE_V> is missing" in generated.error("chain")
    assert "a flag V_S is missing" in generated.error("read")


def test_a_generated_kernel_may_not_rely_on_the_wait_in_gather_mask():
    body = on("uint64_t n; GatherMask(z, x, uint8_t(1), false, 0, {1, 1, 8, 0}, n); Abs(z, z, 8)")
    assert "PipeBarrier<PIPE_V> is missing" in Snippets({"": body}, is_generated=True).error("")


def test_only_a_users_kernel_may_write_behind_its_source():
    assert (result("behind")[:128] == np.maximum(Z[64:192], 0)).all()
    generated = Snippets({"behind": OTHERS["behind"]}, is_generated=True)
    assert "partly overlaps" in generated.error("behind")


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_reported(name):
    assert FAULTS[name][1] in snippets.error(name)
