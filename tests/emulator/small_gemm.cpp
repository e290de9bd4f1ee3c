// C[m, N] = A[m, K] @ B[K, N] in fp16, with B stored [N, K]. Each block takes 16 rows.
#include "kernel_operator.h"

using namespace AscendC;

constexpr int kTile = 16, kStep = 32, kPaddedN = (N + 15) / 16 * 16;

extern "C" __global__ __aicore__ void gemm(GM_ADDR a, GM_ADDR b, GM_ADDR c, int64_t m) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
    GlobalTensor<half> gm_a, gm_b, gm_c;
    gm_a.SetGlobalBuffer((__gm__ half*)a);
    gm_b.SetGlobalBuffer((__gm__ half*)b);
    gm_c.SetGlobalBuffer((__gm__ half*)c);
    LocalTensor<half> l1_a(TPosition::A1, 0, 4096), l1_b(TPosition::B1, 8192, 32768);
    LocalTensor<half> l0_a(TPosition::A2, 0, 32768), l0_b(TPosition::B2, 0, 32768);
    LocalTensor<float> l0_c(TPosition::CO1, 0, 32768);

    const int64_t row = GetBlockIdx() * kTile, rows = min<int64_t>(kTile, m - row);
    DataCopy(l1_a, gm_a[row * K], Nd2NzParams(1, rows, K, 0, K, kTile, 1, 0));
    DataCopy(l1_b, gm_b, Nd2NzParams(1, N, K, 0, K, kPaddedN, 1, 0));
    SetFlag<HardEvent::MTE2_MTE1>(0);
    WaitFlag<HardEvent::MTE2_MTE1>(0);
    for (int k = 0; k < K; k += kStep) {
        const int depth = min(kStep, K - k), fractals = (depth + 15) / 16;
        LoadData(l0_a[k * kTile], l1_a[k * kTile], {0, fractals, 1, 0, 0, false, 0});
        LoadData(l0_b[k * kPaddedN], l1_b[k * kPaddedN],
                 {0, fractals * kPaddedN / 16, 1, 0, 0, false, 0});
        SetFlag<HardEvent::MTE1_M>(0);
        WaitFlag<HardEvent::MTE1_M>(0);
        Mmad(l0_c, l0_a[k * kTile], l0_b[k * kPaddedN], {kTile, kPaddedN, depth, 0, false, k == 0});
        PipeBarrier<PIPE_M>();
    }
    SetFlag<HardEvent::M_FIX>(0);
    WaitFlag<HardEvent::M_FIX>(0);
    FixpipeParamsV220 params(N, rows, kTile, N, false);
    params.quantPre = F322F16;
    Fixpipe(gm_c[row * N], l0_c, params);
}

extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c) {
    gemm<<<(m + kTile - 1) / kTile, nullptr, stream>>>(a, b, c, m);
    return 0;
}
