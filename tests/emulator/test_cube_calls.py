"""The cube-side calls that the vendor's tutorials and its Matmul use, and generated kernels do not.

Each is compared with a form that test_instructions.py holds to the vendor's formulas.
"""

import numpy as np
import pytest

from autotune.emulator.kernel import EmulatedKernel, Source
from autotune.errors import Failure
from tests.emulator.harness import CHIP, Snippets

PRODUCT = "ALL; Mmad(L0C<float>(), L0A(), L0B(), Product(32, 32, 32)); ALL;"
STORE = "Fixpipe(C<float>(), L0C<float>(), Rows(32, 32))"
SUMS = f"Operands(); {PRODUCT}"
BIASED = """Operands(); DataCopy(L1(32768), B(), 32); ALL;
    DataCopy(BT<float>(), L1(32768), {1, 1, 0, 0}); ALL;
    Mmad(L0C<float>(), L0A(), L0B(), %s); ALL;"""
INT_SUMS = """Operands(); Mmad(L0C<int32_t>(), L0A<int8_t>(), L0B<int8_t>(), Product(16, 16, 32));
    const auto scales = L1<uint64_t>(32768); DataCopy(scales, B<uint64_t>(1024), 16); ALL;
    const LocalTensor<uint64_t> table(TPosition::C2PIPE2GM, 128, 16);"""
FROM_L0C = (
    "DataCopy(C(), L0C<int32_t>(), DataCopyCO12DstParams(16, 16, 16, 16, %s, 0, false, true))"
)
ONE_MATRIX = "SetFixpipeNz2ndFlag(1, 0, 0);"
PAIRS = {
    "packed 3D load": (
        """Operands(); const uint8_t none[4] = {}; Load3DSetFMatrixCal(1, 64, none);
        LoadData3DParamsV2Pro p; p.channelSize = 64;
        p.extConfig = 16ul << 48 | 32ul << 32 | 32 << 16 | 32; LoadData(L0A(), L1(), p);"""
        + PRODUCT
        + STORE,
        """Operands(); const uint8_t none[4] = {}; LoadData(L0A(), L1(), LoadData3DParamsV2<half>(
        none, 1, 64, 64, 32, 32, 32, 16, 1, 1, 1, 1, 1, 1, false, false, 0));"""
        + PRODUCT
        + STORE,
    ),
    "load from global memory": tuple(
        f"Operands(); LoadData(L0A(), {source}, {{1, 4, 2, 0, 0, false, 0}}); {PRODUCT} {STORE}"
        for source in ("A()", "L1()")
    ),
    "spare fractal overwritten": tuple(
        f"""Operands(); for (int i = 0; i < 2; ++i) {{ {barrier};
        LoadDataWithTranspose(L0B<int8_t>(512 * i), L1<int8_t>(1024 * i), {{0, 1, 1, 1, 0}}); }}
        ALL; Mmad(L0C<int32_t>(), L0A<int8_t>(), L0B<int8_t>(), Product(16, 16, 64)); ALL;
        Fixpipe(C<int32_t>(), L0C<int32_t>(), Rows(16, 16))"""
        for barrier in ("", "ALL")
    ),
    "bias with no tensor": (
        BIASED % "{32, 32, 32, 0, true, false}" + STORE,
        BIASED % "BT<float>(), Product(32, 32, 32, false)" + STORE,
    ),
    "several matrices": (
        SUMS
        + "Fixpipe(C<float>(), L0C<float>(), {32, 16, 32, 32, false, NoQuant, 0, 2, 1, 512, 0})",
        SUMS + STORE,
    ),
    "NZ by DataCopy": (
        SUMS + "DataCopy(C(), L0C<float>(), {32, 32, 32, 32, F322F16, 1, false, false})",
        SUMS + "auto p = Rows(32, 32, F322F16); p.reluEn = true;"
        "Fixpipe<half, float, CFG_NZ>(C(), L0C<float>(), p)",
    ),
    "one scale in a register": (
        f"{INT_SUMS} {ONE_MATRIX} SetFixpipePreQuantFlag(0x3c000000); {FROM_L0C % 'DEQF16'}",
        INT_SUMS + "auto p = Rows(16, 16, DEQF16); p.deqScalar = 0x3c000000;"
        "Fixpipe(C(), L0C<int32_t>(), p)",
    ),
    "scales in their buffer": (
        f"{INT_SUMS} {ONE_MATRIX} DataCopy(table, scales, 16); SetFixPipeConfig(table); ALL;"
        + FROM_L0C % "VDEQF16",
        INT_SUMS + "Fixpipe(C(), L0C<int32_t>(), scales, Rows(16, 16, VDEQF16))",
    ),
    "tensors passed by address": (
        """TPipe pipe; TQue<TPosition::A1, 1> queue; pipe.InitBuffer(queue, 2, 512);
        queue.AllocTensor<half>(); const TBuffAddr address = queue.AllocTensor<half>().address();
        LocalTensor<half> x; x.SetAddr(address); DataCopy(x, A(), x.GetSize()); queue.EnQue(x);
        queue.DeQue(); SYNC(MTE1_MTE3); DataCopy(C(), L1(512), 256); queue.FreeTensor(x)""",
        "VECTOR; DataCopy(UB(), A(), 256); ALL; DataCopy(C(), UB(), 256)",
    ),
}
FAULTS = {
    "no Nz2ndFlag": (INT_SUMS + FROM_L0C % "DEQF16", "needs SetFixpipeNz2ndFlag first"),
    "no scales": (INT_SUMS + ONE_MATRIX + FROM_L0C % "VDEQF16", "tensor of SetFixPipeConfig"),
    "scales under way": (
        PAIRS["scales in their buffer"][0].replace("(table); ALL;", "(table);"),
        "of the scale buffer, not ordered after the DataCopy",
    ),
    "no bias": (
        "Operands(); Mmad(L0C<float>(), L0A(), L0B(), {32, 32, 32, 0, true, false}); ALL;" + STORE,
        "data in the bias table that was never written",
    ),
    "wrong address for flags": (
        "MIXED; SetSyncBaseAddr(0);\nSyncAll<false>()",
        "snippet:1: SetSyncBaseAddr needs the address",
    ),
}
snippets = Snippets(
    {(name, side): pair[side] for name, pair in PAIRS.items() for side in (0, 1)}
    | {name: body for name, (body, _) in FAULTS.items()}
)


@pytest.mark.parametrize("name", PAIRS)
def test_both_forms_leave_the_same_bytes(name):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 8192)).astype(np.float16)
    b.view(np.uint64)[1024:1040] = (np.arange(1, 17, dtype=np.float32) / 256).view(np.uint32)
    first, second = (snippets.run((name, side), a, b, dtype=np.uint8) for side in (0, 1))
    assert first.any()
    assert (first == second).all()


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_reported(name):
    assert FAULTS[name][1] in snippets.error(name)


def test_matmul_without_the_vendors_headers_says_what_to_pass():
    with pytest.raises(Failure, match="add -I with an asc-devkit checkout"):
        EmulatedKernel(Source('#include "lib/matmul_intf.h"'), CHIP)
