"""Wraps a few lines of Ascend C in a kernel, and runs them."""

import functools

import numpy as np
import pytest

from autotune.emulator.kernel import Buffer, EmulatedKernel, Source
from autotune.errors import Failure
from autotune.space.chip import find_chip

CHIP = find_chip("910B3")

# `m` picks the snippet, so that one compiler run serves a whole table of them.
_TEXT = """
#include "kernel_operator.h"
using namespace AscendC;
using bf16 = bfloat16_t;
#define SET(event, id) SetFlag<HardEvent::event>(id)
#define WAIT(event, id) WaitFlag<HardEvent::event>(id)
#define SYNC(event) SET(event, 0), WAIT(event, 0)
#define ALL PipeBarrier<PIPE_ALL>()
#define MIXED KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_MIX_AIC_1_2)
#define VECTOR MIXED; if (ASCEND_IS_AIC || GetSubBlockIdx()) return
#define ON_CORE(name, position) template <class T = half> LocalTensor<T> name(int byte = 0) \\
    { return {TPosition::position, uint32_t(byte), 1 << 20}; }
ON_CORE(L1, A1) ON_CORE(L0A, A2) ON_CORE(L0B, B2) ON_CORE(L0C, CO1) ON_CORE(BT, C2)
ON_CORE(UB, VECCALC)
uint8_t* pointers[4];
#define IN_GM(name, index) template <class T = half> GlobalTensor<T> name(long element = 0) \\
    { GlobalTensor<T> t; t.SetGlobalBuffer((T*)pointers[index]); return t[element]; }
IN_GM(A, 0) IN_GM(B, 1) IN_GM(C, 2) IN_GM(W, 3)
LoadData2DParams Fractals(int count) { return {0, count, 1, 0, 0, false, 0}; }
MmadParams Product(int m, int n, int k, bool clear = true, int unit = 0) {
    return {m, n, k, unit, false, clear};
}
FixpipeParamsV220 Rows(int m, int n, QuantMode_t mode = NoQuant, int unit = 0) {
    FixpipeParamsV220 p(n, m, (m + 15) / 16 * 16, n, false);
    p.quantPre = mode;
    p.unitFlag = unit;
    return p;
}
// Leaves the first 8 KiB of a in L0A, and of b in L0B.
void Operands() {
    DataCopy(L1(), A(), 4096), DataCopy(L1(8192), B(), 4096), ALL;
    LoadData(L0A(), L1(), Fractals(16)), LoadData(L0B(), L1(8192), Fractals(16)), ALL;
}
%s
extern "C" int gemm_launch(void* stream, int64_t m, GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR w) {
    void (*const snippets[])() = {%s};
    pointers[0] = a, pointers[1] = b, pointers[2] = c, pointers[3] = w;
    const auto snippet = snippets[m / 1000];
    snippet<<<m %% 1000, nullptr, stream>>>();
    return 0;
}
"""
_BYTES = 65536


class Snippets:
    """Named bodies of kernels. Messages count lines from each body's start."""

    def __init__(self, bodies, is_generated=False, header="kernel_operator.h"):
        self._include = f'#include "{header}"'
        self._bodies = bodies
        self._is_generated = is_generated

    @functools.cached_property
    def _kernel(self):
        functions = "".join(
            f'void snippet{index}() {{\n#line 1 "snippet"\n{body.strip()};\n}}\n'
            for index, body in enumerate(self._bodies.values())
        )
        names = ", ".join(f"snippet{index}" for index in range(len(self._bodies)))
        source = Source(self._include + _TEXT % (functions, names), is_strict=self._is_generated)
        return EmulatedKernel(source, CHIP)

    def run(self, name, a=(), b=(), c=(), blocks=1, dtype=np.float32):
        """Returns all of c. The run without arithmetic has to pass too."""
        buffers = _buffers(a, b, c)
        self._kernel.check(self._selector(name, blocks), buffers)
        self._kernel.run(self._selector(name, blocks), buffers)
        return buffers[2].data.view(dtype)

    def error(self, name, blocks=1):
        """The message, which has to be the same with and without arithmetic."""
        messages = set()
        for call in (self._kernel.run, self._kernel.check):
            with pytest.raises(Failure) as raised:
                call(self._selector(name, blocks), _buffers((), (), ()))
            messages.add(str(raised.value))
        (message,) = messages
        return message

    def _selector(self, name, blocks):
        return list(self._bodies).index(name) * 1000 + blocks


def _buffers(a, b, c):
    names = "a", "b", "c", "workspace"
    buffers = [as_buffer(name, np.zeros(_BYTES, np.uint8)) for name in names]
    for buffer, array in zip(buffers, (a, b, c), strict=False):
        given = as_buffer("", array).data
        buffer.data[: given.size] = given
    return buffers


def as_buffer(name, array):
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return Buffer(name, data.size, data.ctypes.data, data)


def to_nz(matrix):
    """Strips of 32 bytes, each with its rows padded to a multiple of 16."""
    rows, columns = matrix.shape
    width = 32 // matrix.itemsize
    padded = np.zeros((-(-rows // 16) * 16, -(-columns // width) * width), matrix.dtype)
    padded[:rows, :columns] = matrix
    return padded.reshape(len(padded), -1, width).swapaxes(0, 1)
