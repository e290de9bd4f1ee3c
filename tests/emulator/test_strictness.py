"""What a card would punish is reported, even where running in order gives the right values."""

import pytest

from tests.emulator.harness import Snippets

MMAD = "Mmad(L0C<float>(), L0A(), L0B(), Product(%s));"
SMALL = MMAD % "16, 16, 16"
STORE = "Fixpipe(C<float>(), L0C<float>(), Rows(%s));"
READY = f"Operands(); {SMALL} ALL;"
CUBE_SETS = f"""MIXED; if ASCEND_IS_AIC {{ {READY}
    Fixpipe(W<float>(), L0C<float>(), Rows(16, 16)); CrossCoreSetFlag<2, %s>(3); }}"""
VECTOR_READS = "DataCopy(UB<float>(), W<float>(), 256);"
ROUNDED_K = """DataCopy(L1(), A(), Nd2NzParams(1, 16, 10, 0, 10, 16, 1, 0));
    DataCopy(L1(512), B(), Nd2NzParams(1, 10, 16, 0, 16, 16, 1, 0)); ALL;
    LoadData(L0A(), L1(), Fractals(1)); LoadData(L0B(), L1(512), {0, 1, 1, 0, 0, true, 0}); ALL;"""
COUNTING = """MIXED; for (int i = 0; i < 40; ++i) {
    if ASCEND_IS_AIC { CrossCoreSetFlag<2, PIPE_FIX>(0); if (i %% %d == 0) CrossCoreWaitFlag(1); }
    else { CrossCoreWaitFlag(0); if (i %% %d == 0) CrossCoreSetFlag<2, PIPE_V>(1); } }"""

# name: (kernel, what its message says)
ORDER = {
    "read after write": (
        "DataCopy(L1(64), A(), 256);\nLoadData(L0A(), L1(), Fractals(1))",
        "snippet:2: LoadData: reads bytes [64, 512) of L1, not ordered after the DataCopy at "
        "snippet:1, which writes them; a flag MTE2_MTE1 is missing (on the cube core of block 0)",
    ),
    "write after read": (
        f"Operands(); {SMALL} LoadData(L0B(), L1(), Fractals(1))",
        "writes bytes [0, 512) of L0B, not ordered after the Mmad",
    ),
    "flag set too early": (
        "SET(MTE2_MTE1, 0); DataCopy(L1(), A(), 256); WAIT(MTE2_MTE1, 0);"
        "LoadData(L0A(), L1(), Fractals(1))",
        "a flag MTE2_MTE1 is missing",
    ),
    "flag to another pipe": (f"Operands(); {SMALL} SYNC(M_MTE1); {STORE % '16, 16'}", "M_FIX"),
    "fill then copy": (
        "InitConstValue(L1(), {1, 16, 0, 0}); DataCopy(L1(), A(), 256)",
        "a PipeBarrier<PIPE_MTE2> is missing",
    ),
    "strided copies that touch": (
        "DataCopy(L1(), A(), {4, 2, 0, 6}); DataCopy(L1(64), A(), {4, 1, 0, 4})",
        "writes bytes [544, 576) of L1",
    ),
    "small accumulation": (
        f"Operands(); {MMAD % '48, 48, 16'} {MMAD % '48, 48, 16, false'}",
        "a PipeBarrier<PIPE_M> is missing",
    ),
    "race behind many instructions": (
        "DataCopy(L1(), A(), 256); for (int i = 1; i < 600; ++i) DataCopy(L1(512 * i), A(), 256);"
        "LoadData(L0A(), L1(), Fractals(1))",
        "reads bytes [0, 512) of L1",
    ),
    "copy onto itself": (
        "DataCopy(L1(), A(), Nd2NzParams(1, 32, 32, 0, 32, 16, 1, 0))",
        "overlaps itself",
    ),
    "widening in place": (
        "VECTOR; Cast(UB<float>(), UB(), RoundMode::CAST_NONE, 256)",
        "partly overlaps",
    ),
}
FLAGS = {
    "wait without set": ("SET(M_FIX, 0); WAIT(M_FIX, 1)", "can never end: flag M_FIX id 1"),
    "set twice": ("SET(M_FIX, 0);\nSET(M_FIX, 0)", "set twice before its wait; it was first set"),
    "left set": ("\nALL;\nSET(FIX_M, 2)", "snippet:2: flag FIX_M id 2 is left set"),
    "reserved id": ("SET(M_FIX, 6)", "id 6 is reserved"),
    "TPipe still holds it": ("TPipe pipe; SET(M_MTE1, 0)", "set twice"),
    "vector flag on a cube core": ("SYNC(MTE2_V)", "a cube core has no MTE2_V"),
    "scalar barrier": ("PipeBarrier<PIPE_S>()", "PIPE_S"),
    "never filled": (
        f"Operands(); {MMAD % '16, 16, 16, true, 2'} {STORE % '16, 16, NoQuant, 3'}",
        "can never end: the unit flags of L0C bytes [0, 1024) were not filled",
    ),
    "never drained": (
        f"Operands(); {MMAD % '64, 64, 16, true, 3'} {MMAD % '64, 64, 16, true, 2'}",
        "were not drained",
    ),
    "partly drained": (
        f"Operands(); {MMAD % '16, 32, 16, true, 3'} {STORE % '16, 16, NoQuant, 3'}",
        "L0C bytes [1024, 2048) are left undrained",
    ),
    "unit flag on one side": (
        f"Operands(); {MMAD % '16, 16, 16, true, 3'} {STORE % '16, 16, NoQuant, 3'}"
        f"PipeBarrier<PIPE_M>(); {SMALL}",
        "a flag FIX_M is missing",
    ),
    "atomics left on": ("SetAtomicAdd<float>()", "atomic mode is left on"),
    "HF32 left on": ("SetHF32Mode(true)", "HF32 mode is left on"),
}
UNWRITTEN = {
    "no clearing": (
        f"Operands(); {MMAD % '16, 16, 16, false'} ALL; {STORE % '16, 16'}",
        "writes bytes [0, 64) of c from data in L0C that was never written",
    ),
    "rounded k": (f"{ROUNDED_K} {SMALL} ALL; {STORE % '16, 16'}", "data in L1 that was never"),
    "row past m": (
        f"Operands(); {MMAD % '5, 16, 16'} ALL; {STORE % '6, 16'}",
        "writes bytes [320, 384) of c",
    ),
    "column that was not loaded": (
        "Operands(); DataCopy(L1(16384), B(), 16 * 9); ALL;"
        f"LoadData(L0B(), L1(16384), Fractals(1)); ALL; {SMALL} ALL; {STORE % '16, 10'}",
        "writes bytes [36, 40) of c from data in L1",
    ),
    "bias": (
        "Operands(); Mmad(L0C<float>(), L0A(), L0B(), BT<float>(), Product(16, 16, 16, false));"
        f"ALL; {STORE % '16, 16'}",
        "data in the bias table",
    ),
    "padding lane": (
        "VECTOR; DataCopyPad(UB(), A(), {1, 10, 0, 0, 0}, {}); ALL;"
        "Cast(UB<float>(512), UB(), RoundMode::CAST_NONE, 16); ALL;"
        "DataCopyPad(C<float>(), UB<float>(512), {1, 24, 0, 0, 0})",
        "writes bytes [20, 24) of c from data in UB",
    ),
    "atomics into a workspace that is not zeroed": (
        "VECTOR; DataCopy(UB(), A(), 16); ALL; SetAtomicAdd<half>(); DataCopy(W(), UB(), 16);"
        "SetAtomicNone(); ALL; DataCopy(UB(), W(), 16); ALL; DataCopy(C(), UB(), 16)",
        "data in the workspace",
    ),
}
ARGUMENTS = {
    "8-bit wrap": ("LoadData(L0A(), L1(), Fractals(256))", "repeatTimes is 256"),
    "16-bit wrap": (
        "Nd2NzParams p(1, 1, 16, 0, 16, 16, 1, 0); p.srcDValue = 65536; DataCopy(L1(), A(), p)",
        "srcDValue is 65536, out of its range of 0 to 65535; on a card it wraps",
    ),
    "negative gap": ("DataCopy(L1(), A(), {2, 1, -1, 0})", "srcStride is -1"),
    "long k": (MMAD % "16, 16, 4096", "k is 4096"),
    "unit flag 1": (MMAD % "16, 16, 16, true, 1", "unitFlag is 1"),
    "misaligned L0A": ("LoadData(L0A(256), L1(), Fractals(1))", "byte 256 of L0A is not a"),
    "misaligned L0C": ("Mmad(L0C<float>(512), L0A(), L0B(), {})", "multiple of 1024"),
    "swapped sides": ("Mmad(L0C<float>(), L0B(), L0A(), {})", "it is in L0B, not L0A"),
    "mixed types": ("Mmad(L0C<float>(), L0A(), L0B<bf16>(), {})", "half x bfloat16_t -> float"),
    "int8 transposed as 2D": (
        "LoadData(L0B<int8_t>(), L1<int8_t>(), {0, 1, 1, 0, 0, true, 0})",
        "ifTranspose takes 16-bit",
    ),
    "bf16 bias": ("DataCopy(BT<float>(), L1<bf16>(), {1, 1, 0, 0})", "cannot turn bfloat16_t"),
    "no quant mode": ("Fixpipe(C(), L0C<float>(), Rows(16, 16))", "NoQuant is not a legal mode"),
    "no scales": ("Fixpipe(C(), L0C<int32_t>(), Rows(16, 16, VDEQF16))", "needs a tensor of"),
    "ragged NZ": ("Fixpipe<float, float, CFG_NZ>(C<float>(), L0C<float>(), Rows(1, 8))", "of 16"),
    "misaligned NZ": (
        f"{READY} Fixpipe<float, float, CFG_NZ>(C<float>(4), L0C<float>(), Rows(16, 16))",
        "byte 16 of c is not a multiple of 32",
    ),
    "ragged window": (
        "LoadData3DParamsV2<half> p; p.l1H = 1, p.l1W = 16, p.channelSize = 16;"
        "p.mExtension = 16, p.kExtension = 9; LoadData(L0A(), L1(), p)",
        "must be whole fractals",
    ),
    "broadcast onto one block": ("VECTOR; Brcb(UB(), UB(512), 1, {0, 8})", "dstBlkStride is 0"),
    "past its allocation": (
        "LocalMemAllocator<Hardware::L1> l1; l1.Alloc<half, 16>();"
        "DataCopy(l1.Alloc<TPosition::B1, half>(32), A(), 48)",
        "writes bytes [32, 128) of L1, out of bounds: the buffer ends at 96",
    ),
    "atomic type": (f"{READY} SetAtomicAdd<half>(); {STORE % '16, 16'}", "atomic mode for half"),
    "bf16 arithmetic": ("VECTOR; Add(UB<bf16>(), UB<bf16>(), UB<bf16>(), 16)", "not a legal type"),
    "cast without rounding": (
        "VECTOR; Cast(UB<bf16>(), UB<float>(), RoundMode::CAST_NONE, 16)",
        "does not take CAST_NONE",
    ),
    "past L0B": ("LoadData(L0B(65024), L1(), Fractals(2))", "bytes [65024, 66048) of L0B, out"),
    "past its TBuf": (
        "TPipe pipe; TBuf<TPosition::A1> buffer; pipe.InitBuffer(buffer, 64);"
        "DataCopy(buffer.Get<half>(), A(), 48)",
        "the buffer ends at 64",
    ),
    "too large a TBuf": (
        "TPipe pipe; TBuf<TPosition::CO1> buffer; pipe.InitBuffer(buffer, 131073)",
        "of L0C, which has 131072",
    ),
    "past an input": ("DataCopy(L1(), B(32760), 16)", "reads bytes [65520, 65552) of b, out"),
    "before an input": ("DataCopy(L1(), A(-1), 16)", "reads bytes [-2, 30) of a, out"),
    "into an input": (f"{READY} Fixpipe(A<float>(), L0C<float>(), Rows(16, 16))", "is an input"),
    "vector work on a cube core": ("Duplicate(UB<float>(), 0.f, 8)", "only a vector core"),
    "convolution": (
        "LoadData3DParamsV2<half> p; p.filterW = 3; LoadData(L0A(), L1(), p)",
        "snippet:1: the emulator does not implement",
    ),
}
# These run on two blocks.
CORES = {
    "same output": (
        f"{READY} Fixpipe(C<float>(255 * GetBlockIdx()), L0C<float>(), Rows(16, 16))",
        "writes bytes [1020, 1024) of c, not ordered after the Fixpipe at snippet:1 on the cube "
        "core of block 0, which writes them; two cores write the same bytes without atomics",
    ),
    "atomics beside a plain store": (
        f"{READY} if (GetBlockIdx()) SetAtomicAdd<float>(); {STORE % '16, 16'} SetAtomicNone()",
        "two cores write",
    ),
    "read before the wait": (
        f"{CUBE_SETS % 'PIPE_FIX'} else {{ {VECTOR_READS} CrossCoreWaitFlag(3); }}",
        "reads bytes [0, 1024) of workspace, not ordered after the Fixpipe",
    ),
    "set from the wrong pipe": (
        f"{CUBE_SETS % 'PIPE_M'} else {{ CrossCoreWaitFlag(3); {VECTOR_READS} }}",
        "a cross-core flag is missing (on vector core 0 of block 0)",
    ),
    "overwrite while another core reads": (
        f"{CUBE_SETS % 'PIPE_FIX'} else {{ CrossCoreWaitFlag(3); {VECTOR_READS} }}".replace(
            "W<float>()", "W<float>(GetBlockIdx() * ASCEND_IS_AIC * 128)"
        ).replace("Rows(16, 16)", "Rows(8, 16)"),
        "of workspace, not ordered after the DataCopy",
    ),
    "one vector core does not set": (
        "MIXED; if ASCEND_IS_AIC CrossCoreWaitFlag(0);"
        "else if (GetSubBlockIdx()) CrossCoreSetFlag<2, PIPE_MTE3>(0)",
        "can never end: cross-core flag 0",
    ),
    "never waited for": ("MIXED; if ASCEND_IS_AIC CrossCoreSetFlag<2, PIPE_FIX>(4)", "4 is left"),
    "counter overflow": (COUNTING % (16, 16), "can count past 15"),
    "cube-only kernel": ("CrossCoreSetFlag<0, PIPE_FIX>(0)", "do not work in a cube-only"),
}
FAULTS = ORDER | FLAGS | UNWRITTEN | ARGUMENTS | CORES

# The nearest kernels that are right.
SOUND = {
    "order through a third pipe": "DataCopy(L1(), A(), 256); SYNC(MTE2_M); SYNC(M_MTE1);"
    "LoadData(L0A(), L1(), Fractals(1))",
    "interleaved copies": "DataCopy(L1(), A(), {4, 2, 0, 6}); DataCopy(L1(64), A(), {4, 6, 0, 2})",
    "large accumulation": f"Operands(); {MMAD % '32, 80, 16'} {MMAD % '32, 80, 16, false'}",
    "unit flags instead of events": f"""Operands(); for (int i = 0; i < 3; ++i) {{
        {MMAD % "32, 16, 16, true, 3"}
        Fixpipe(C<float>(1024 * (i + 3 * GetBlockIdx())), L0C<float>(), Rows(17, 16, NoQuant, 3));
    }}""",
    "true k": f"{ROUNDED_K} {MMAD % '16, 16, 10'} ALL;"
    "Fixpipe(C<float>(256 * GetBlockIdx()), L0C<float>(), Rows(16, 16))",
    "atomics": f"{READY} SetAtomicAdd<float>(); {STORE % '16, 16'} SetAtomicNone()",
    "turns by a barrier": f"""KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_0); {READY}
        if (GetBlockIdx() == 1) {STORE % "16, 16"}
        CrossCoreSetFlag<0, PIPE_FIX>(0); CrossCoreWaitFlag(0);
        if (GetBlockIdx() == 0) {STORE % "16, 16"}""",
    "id reused once its wait is issued": "for (int i = 0; i < 2; ++i) {"
    "SET(M_FIX, 0); DataCopy(L1(512 * i), A(), 256); WAIT(M_FIX, 0); }",
    "counter up to 15": COUNTING % (15, 15),
    "TPipe destroyed first": "TPipe pipe; pipe.Destroy(); SYNC(M_MTE1)",
    "nothing to do": "DataCopy(L1(), A(1 << 30), {0, 1, 0, 0});"
    "Mmad(L0C<float>(), L0A(), L0B(), {})",
}
snippets = Snippets({name: body for name, (body, _) in FAULTS.items()} | SOUND)


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_reported(name):
    assert FAULTS[name][1] in snippets.error(name, blocks=2 if name in CORES else 1)


@pytest.mark.parametrize("name", SOUND)
def test_sound_kernel_raises_no_alarm(name):
    assert not snippets.run(name, blocks=2).any()


def test_barrier_over_more_blocks_than_cores_never_ends():
    assert "the chip has 20 cores" in snippets.error("turns by a barrier", blocks=21)
