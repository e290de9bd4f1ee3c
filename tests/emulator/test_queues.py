"""TPipe, its queues and event ids, SyncAll, and the scalar unit's access to global memory."""

from pathlib import Path

import numpy as np
import pytest

from tests.cli.running import run
from tests.emulator.harness import Snippets

EXAMPLE = Path(__file__).parents[2] / "examples" / "queue_gemm.cpp"
QUEUES = """VECTOR; TPipe pipe; TQue<TPosition::VECIN, 1> in; TQue<TPosition::VECOUT, 1> out;\
pipe.InitBuffer(in, 2, 256); pipe.InitBuffer(out, 2, 256);"""
# One statement to a line, so that a test can drop each and look for the line in the message.
DOUBLING = (
    QUEUES
    + """for (int i = 0; i < 5; ++i) {
    auto x = in.AllocTensor<float>();
    DataCopy(x, A<float>(64 * i), 64);
    in.EnQue(x);
    x = in.DeQue<float>();
    auto y = out.AllocTensor<float>();
    Add(y, x, x, 64);
    in.FreeTensor(x);
    out.EnQue(y);
    y = out.DeQue<float>();
    DataCopy(C<float>(64 * i), y, 64);
    out.FreeTensor(y);
}"""
)
COPYING = """VECTOR; TPipe pipe; %s; for (int i = 0; i < 5; ++i) {
    LocalTensor<float> x; %s; DataCopy(x, A<float>(64 * i), 64); %s;
    DataCopy(C<float>(64 * i), x, 64); q.FreeTensor(x); }"""
BOUND = "TQueBind<TPosition::VECIN, TPosition::VECOUT, %d> q;"
BY_VALUE = "x = q.AllocTensor<float>()", "q.EnQue(x); x = q.DeQue<float>()"
# Each vector core stores its number, and then reads that of the next.
EXCHANGE = """MIXED; const int own = GetBlockIdx(), next = (own + 1) %% 4;
    if (ASCEND_IS_AIV) { Duplicate(UB<float>(), float(own), 8); ALL;
        DataCopy(W<float>(8 * own), UB<float>(), 8); }
    %s;
    if (ASCEND_IS_AIV) { DataCopy(UB<float>(32), W<float>(8 * next), 8); ALL;
        DataCopy(C<float>(8 * own), UB<float>(32), 8); }"""
ZEROED = """if (ASCEND_IS_AIV) { Duplicate(UB<int>(512), 0, 8); ALL;
    DataCopy(W<int>(1024 + 8 * own), UB<int>(512), 8); } SyncAll<false>();"""
IN_MEMORY = "SyncAll<false>(W<int>(1024), UB<int>(1024))"
FLUSH = "DataCacheCleanAndInvalid<float, CacheLine::SINGLE_CACHE_LINE>(W<float>(3));"
FETCH = "DataCopy(UB<float>(), W<float>(), 8); ALL;"
STORE = "Fill(W<float>(), 8, 1.f); ALL;"


def without(*statements):
    body = DOUBLING
    for statement in statements:
        body = body.replace(statement, "")
    return body


COPIES = {
    "bound queue": COPYING % (BOUND % 1 + "pipe.InitBuffer(q, 2, 256)", *BY_VALUE),
    "depth 0": COPYING
    % (BOUND % 0 + "pipe.InitBuffer(q, 2, 256)", "q.AllocTensor(x)", "q.EnQue(x); q.DeQue(x)"),
    "eight buffers": COPYING.replace("i < 5", "i < 20")
    % (BOUND % 1 + "pipe.InitBuffer(q, 8, 256)", *BY_VALUE),
    "from a pool": COPYING
    % (
        f"TBufPool<TPosition::VECCALC> pool; pipe.InitBufPool(pool, 512); {BOUND % 1}"
        "pool.InitBuffer(q, 2, 256)",
        *BY_VALUE,
    ),
    "after Reset": COPYING
    % (
        BOUND % 1 + "pipe.InitBuffer(q, 1, 190000); auto all = q.AllocTensor<float>();"
        "q.FreeTensor(all); pipe.Reset(); pipe.InitBuffer(q, 2, 90000)",
        *BY_VALUE,
    ),
    "event ids": """VECTOR; TPipe pipe; TBuf<> buffer; pipe.InitBuffer(buffer, 1280);
        const auto x = buffer.Get<float>(320);
        const TEventID held = pipe.AllocEventID<HardEvent::MTE2_MTE3>();
        SET(MTE2_MTE3, held); DataCopy(x, A<float>(), x.GetSize());
        const TEventID id = GetTPipePtr()->FetchEventID(HardEvent::MTE2_MTE3);
        TQueSync<PIPE_MTE2, PIPE_MTE3> sync; sync.SetFlag(id); sync.WaitFlag(id);
        DataCopy(C<float>(), x, 320); WAIT(MTE2_MTE3, held)""",
    "reserved id with its wait right behind": """VECTOR; DataCopy(UB<float>(), A<float>(), 320);
        SET(MTE2_MTE3, 7); WAIT(MTE2_MTE3, 7); DataCopy(C<float>(), UB<float>(), 320)""",
    "scalars": "for (int i = 0; i < 320; ++i) C<float>()(i) = A<float>()(i)",
}
EXCHANGES = {
    "vector cores meet": EXCHANGE % "if (ASCEND_IS_AIV) SyncAll()",
    "all cores meet": EXCHANGE % "SyncAll<false>()",
    "meeting in memory": EXCHANGE.replace("% 4;", "% 4;" + ZEROED) % IN_MEMORY,
}
FAULTS = {
    "no FreeTensor": (
        without("in.FreeTensor(x);"),
        "snippet:2: AllocTensor can never end: the queue has no free buffer; no FreeTensor follows "
        "the DeQue at snippet:5",
    ),
    "no EnQue": (without("in.EnQue(x);"), "snippet:5: DeQue: the queue is empty"),
    "no DeQue": (without("x = in.DeQue<float>();"), "no DeQue since the EnQue at snippet:4"),
    "neither": (
        without("out.EnQue(y);", "y = out.DeQue<float>();"),
        "is missing. The tensor has had no EnQue and DeQue since the AllocTensor at snippet:6",
    ),
    "freed too early": (
        without("in.FreeTensor(x);").replace("Add(", "in.FreeTensor(x); Add("),
        "snippet:3: DataCopy: writes bytes [0, 256) of UB, not ordered after the Add at snippet:7",
    ),
    "freed twice": (
        DOUBLING.replace("out.EnQue", "in.FreeTensor(x); out.EnQue"),
        "snippet:9: FreeTensor: the tensor was given up by the FreeTensor at snippet:8",
    ),
    "wrong queue": (
        DOUBLING.replace("in.EnQue", "out.EnQue"),
        "snippet:4: EnQue: the tensor does not come from this queue",
    ),
    "past the buffer": (DOUBLING.replace("i), 64)", "i), 72)"), "the buffer ends at 256"),
    "too deep": (
        QUEUES + "in.EnQue(in.AllocTensor<half>());\nin.EnQue(in.AllocTensor<half>())",
        "snippet:2: EnQue: the queue is full at its depth of 1",
    ),
    "left queued": (QUEUES + "\nin.EnQue(in.AllocTensor<half>())", "snippet:2: EnQue: no DeQue"),
    "no InitBuffer": (
        "TPipe pipe; TQue<TPosition::A1, 1> q; q.DeQue<half>()",
        "InitBuffer was not",
    ),
    "stale queue": (QUEUES + "pipe.Reset(); in.AllocTensor<half>()", "since Reset or Destroy"),
    "too large": (
        "TPipe pipe; TQue<TPosition::B2, 1> q; pipe.InitBuffer(q, 2, 32800)",
        "bytes [32800, 65600) of L0B",
    ),
    "pool too small": (
        QUEUES + "TBufPool<TPosition::VECIN> pool; pipe.InitBufPool(pool, 256);"
        "pool.InitBuffer(in, 2, 256)",
        "of a pool that has 256",
    ),
    "out of ids": (
        "TPipe pipe; for (int i = 0; i < 6; ++i) pipe.AllocEventID<HardEvent::M_MTE1>()",
        "all 8 ids of M_MTE1 are taken",
    ),
    "own flag on a queue's id": (
        DOUBLING.replace("in.EnQue", "SET(MTE2_V, 0); in.EnQue"),
        "MTE2_V id 0 is set twice",
    ),
    "reserved id held": (
        "SET(M_FIX, 7);\nDataCopy(L1(), A(), 16); WAIT(M_FIX, 7)",
        "snippet:1: flag id 7 is reserved",
    ),
    "assertion": ('ascendc_assert(GetBlockNum() > 1, "few")', "assertion fails: GetBlockNum() > 1"),
    "no TPipe": ("GetTPipePtr()", "snippet:1: GetTPipePtr is called before a TPipe exists"),
    "not flushed": (
        f"VECTOR; {STORE}\nW<float>().SetValue(1, 2.f); ALL; {FETCH}",
        "only new copy of bytes [0, 64) of workspace, since the write at snippet:2",
    ),
    "not invalidated": (
        f"VECTOR; {STORE} W<float>().GetValue(0); ALL; {STORE} W<float>().GetValue(0)",
        "has an old copy of bytes [0, 64)",
    ),
    "never stored": ("W<float>().GetValue(0)", "of workspace, which hold data that was never"),
}
SHARED_FAULTS = {
    "no meeting": (EXCHANGE % "", "never written"),
    "cube cores stay away": (EXCHANGE % "if (ASCEND_IS_AIV) SyncAll<false>()", "can never end"),
    "counters not cleared": (EXCHANGE % IN_MEMORY, "SyncAll: reads bytes [4096, 4224)"),
    "one line on two cores": ("C<float>().SetValue(GetBlockIdx(), 1.f)", "another core's data"),
}
FLUSHED = f"""VECTOR; {STORE} W<float>().SetValue(1, W<float>().GetValue(0) + 2); {FLUSH} ALL;
    {FETCH} DataCopy(C<float>(), UB<float>(), 8)"""
snippets = Snippets(
    {"doubling": DOUBLING, "flushed": FLUSHED}
    | COPIES
    | EXCHANGES
    | {name: body for name, (body, _) in (FAULTS | SHARED_FAULTS).items()}
)
VALUES = np.arange(1, 321, dtype=np.float32)


def test_queues_order_a_double_buffered_loop():
    assert (snippets.run("doubling", VALUES)[:320] == 2 * VALUES).all()


@pytest.mark.parametrize("name", COPIES)
def test_copy_is_right(name):
    assert (snippets.run(name, VALUES)[:320] == VALUES).all()


@pytest.mark.parametrize("name", EXCHANGES)
def test_sync_all_orders_cores(name):
    assert snippets.run(name, blocks=2)[:32:8].tolist() == [1, 2, 3, 0]


def test_flushed_scalar_reaches_a_copy():
    assert snippets.run("flushed")[:3].tolist() == [1, 3, 1]


@pytest.mark.parametrize("name", FAULTS | SHARED_FAULTS)
def test_misuse_is_reported(name):
    message = snippets.error(name, blocks=2 if name in SHARED_FAULTS else 1)
    assert (FAULTS | SHARED_FAULTS)[name][1] in message


@pytest.mark.parametrize("knobs", [(), ("-DTILE_M=16", "-DTILE_N=32", "-DL0C_BUFFERS=2")])
def test_example_is_right_at_any_m(knobs):
    problem = "--m", 33, "--n", 70, "--k", 300, "--layout-b", "col"
    assert "is right" in run("check", EXAMPLE, *problem, "--certify", *knobs).output
