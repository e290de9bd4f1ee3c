"""The vendor's timings of plain reads of a large fp16 matrix, which isolate the memory system.

Figures: MTE2 or core time on 24 cube or 48 vector cores at 1850 MHz, from cannmirror/asc-devkit
at 0da921b91aeb, examples/01_simd_cpp_api/05_best_practices/04_memory_access/data_copy/README.md.
"""

from dataclasses import dataclass

from autotune.emulator.kernel import Buffer, EmulatedKernel, Source
from autotune.model.calibration import Sample
from autotune.space import CHIPS

CHIP = CHIPS["Ascend910B1"]
SIDE = 12288

KERNEL = """
#include "kernel_operator.h"
using namespace AscendC;

extern "C" __global__ __aicore__ void read(GM_ADDR matrix, int64_t m) {
    KERNEL_TASK_TYPE_DEFAULT(TO_UB ? KERNEL_TYPE_MIX_AIC_1_2 : KERNEL_TYPE_AIC_ONLY);
    if ASCEND_IS_AIC {
        if (TO_UB) return;
    }
    GlobalTensor<half> gm;
    gm.SetGlobalBuffer((__gm__ half*)matrix);
    LocalTensor<half> tile(TO_UB ? TPosition::VECIN : TPosition::A1, 0, 64 * WIDTH);
    const int64_t share = m / (TO_UB ? 48 : 24), first = GetBlockIdx() * share, slice = N / PASSES;
    for (int64_t turn = 0; turn < PASSES * PASSES; ++turn) {
        for (int64_t row = first; row < first + share; row += 64) {
            for (int64_t col = 0; col < slice; col += WIDTH) {
                const uint16_t width = min<int64_t>(WIDTH, slice - col);
                const auto from = gm[row * N + turn / PASSES * slice + col];
                if (TO_UB) {
                    const DataCopyExtParams rows(64, 2 * width, 2 * (N - width), 0, 0);
                    DataCopyPad(tile, from, rows, DataCopyPadExtParams<half>());
                } else {
                    DataCopy(tile, from, Nd2NzParams(1, 64, width, 0, N, 64, 1, 0));
                }
            }
        }
    }
}

extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* matrix) {
    read<<<24, nullptr, stream>>>(matrix, m);
    return 0;
}
"""


@dataclass(frozen=True)
class Copy:
    """Each core reads its own rows in tiles of 64 x `width`."""

    target: str
    width: int
    time_us: float
    n: int = SIDE
    passes: int = 1  # the matrix is cut into this many slices, each read this many times

    def __str__(self) -> str:
        return f"to {self.target}, 64x{self.width} tiles, stride {self.n}, passes {self.passes}"

    def sample(self) -> Sample:
        values = {"TO_UB": int(self.target == "UB"), "WIDTH": self.width, "N": self.n}
        values["PASSES"] = self.passes
        head = "".join(f"constexpr int {name} = {value};\n" for name, value in values.items())
        with EmulatedKernel(Source(head + KERNEL, is_strict=False), CHIP) as kernel:
            trace = kernel.trace(SIDE, [Buffer("matrix", 2 * SIDE * self.n)])
        return Sample(trace, CHIP, "cold", self.time_us, has_launch=False)


COPIES = (
    Copy("L1", 256, 214.519),
    Copy("L1", 64, 283.508),
    Copy("L1", 256, 422.515, n=SIDE - 1),
    Copy("L1", 1024, 397.8, passes=4),
    Copy("UB", 1024, 202.657),
    Copy("UB", 64, 220.772),
    Copy("UB", 1024, 259.047, n=SIDE - 1),
    Copy("UB", 1024, 354.56, passes=4),
)
