"""Kernels that each show one cost of the timing model: an empty launch, or plain copies."""

from collections.abc import Iterator
from typing import NamedTuple

from autotune.space import Chip, Problem

_KERNEL = """#include "kernel_operator.h"

extern "C" __global__ __aicore__ void probe(GM_ADDR a, GM_ADDR b, GM_ADDR c, int64_t m) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_%(kind)s);
%(body)s}

extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c) {
    probe<<<%(blocks)d, nullptr, stream>>>(a, b, c, m);
    return 0;
}
"""
# Each core copies its own rows in tiles of 64 x WIDTH, through the slots of 128 KiB in turn.
_COPIES = """    using namespace AscendC;
    constexpr uint32_t WIDTH = %(width)d, STRIDE = %(stride)d, ROWS = %(rows)d, PASSES = %(passes)d;
    constexpr uint32_t ELEMENTS = 65536, SLOTS = ELEMENTS / (64 * WIDTH);
    TPipe pipe;
    TBuf<TPosition::%(place)s> buffer;
    pipe.InitBuffer(buffer, ELEMENTS * sizeof(half));
    LocalTensor<half> tiles = buffer.Get<half>();
    GlobalTensor<half> matrix;
    matrix.SetGlobalBuffer((__gm__ half*)%(operand)s + GetBlockIdx() * %(share)d * STRIDE);
%(fill)s    uint32_t slot = 0;
    for (uint32_t row = 0; row < PASSES * ROWS; row += 64) {
        for (uint32_t col = 0; col + WIDTH <= STRIDE; col += WIDTH) {
            LocalTensor<half> tile = tiles[slot * 64 * WIDTH];
            GlobalTensor<half> rows = matrix[row %% ROWS * STRIDE + col];
            %(copy)s;
            if (++slot == SLOTS) {
                slot = 0;
                PipeBarrier<PIPE_MTE2>();
            }
        }
    }
    PipeBarrier<PIPE_ALL>();
"""
_ROWS = "DataCopyExtParams(64, 2 * WIDTH, %s, 0)"
_PATHS = {
    "to L1": {
        "place": "A1",
        "copy": "DataCopy(tile, rows, Nd2NzParams(1, 64, WIDTH, 0, STRIDE, 64, 1, 0))",
    },
    "to UB": {
        "copy": f"DataCopyPad(tile, rows, {_ROWS % '2 * (STRIDE - WIDTH), 0'}, "
        "DataCopyPadExtParams<half>())"
    },
    "from UB": {
        "operand": "c",
        "fill": "    Duplicate(tiles, half(1), ELEMENTS / 2);\n"
        "    Duplicate(tiles[ELEMENTS / 2], half(1), ELEMENTS / 2);\n"
        "    PipeBarrier<PIPE_ALL>();\n",
        "copy": f"DataCopyPad(rows, tile, {_ROWS % '0, 2 * (STRIDE - WIDTH)'})",
    },
}


class Probe(NamedTuple):
    name: str  # a report holds only this, so a probe that changes needs a new one
    problem: Problem  # whose operands it takes
    source: str


def probes(chip: Chip) -> Iterator[Probe]:
    for kind in ("AIC_ONLY", "AIV_ONLY", "MIX_AIC_1_1", "MIX_AIC_1_2"):
        for name, blocks in (("one block", 1), ("all cores", chip.cores)):
            source = _KERNEL % {"kind": kind, "body": "", "blocks": blocks}
            yield Probe(f"empty {kind}, {name}", Problem(m=16, n=16, k=16), source)
    for path in _PATHS:
        yield _copies(f"{path}, wide rows", path, chip.cores)
        yield _copies(f"{path}, narrow rows", path, chip.cores, width=32)
        yield _copies(f"{path}, unaligned rows", path, chip.cores, stride=4351)
        yield _copies(f"{path}, one core", path, 1)
    yield _copies("to L1, colliding stride", "to L1", chip.cores, stride=8192, rows=128)
    for name, blocks in (("one core", 1), ("all cores", chip.cores)):
        yield _copies(f"to L1 from L2, {name}", "to L1", blocks, rows=64, passes=16)
    yield _copies("to L1, one address", "to L1", chip.cores, rows=64, passes=16, is_shared=True)


def _copies(
    name: str,
    path: str,
    blocks: int,
    width: int = 256,
    stride: int = 4352,
    rows: int = 256,
    passes: int = 1,
    is_shared: bool = False,
) -> Probe:
    values = {"place": "VECCALC", "operand": "b", "fill": "", **_PATHS[path]}
    sizes = {"width": width, "stride": stride, "rows": rows, "passes": passes}
    body = _COPIES % (values | sizes | {"share": 0 if is_shared else rows})
    kind = "AIC_ONLY" if path == "to L1" else "AIV_ONLY"
    m, k = (blocks * rows, 16) if path == "from UB" else (16, blocks * rows)
    source = _KERNEL % {"kind": kind, "body": body, "blocks": blocks}
    return Probe(name, Problem(m=m, n=stride, k=k), source)
