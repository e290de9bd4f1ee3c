// C[m, N] = A[m, K] @ B[K, N] in fp16, with B stored [N, K], in the style of the vendor's
// tutorials: queues set every flag. It is right at any m. queue_gemm.yaml tunes the macros below.
#include "kernel_operator.h"

#ifndef TILE_M
#define TILE_M 128
#endif
#ifndef TILE_N
#define TILE_N 256
#endif
#ifndef TILE_K
#define TILE_K 256  // of one copy into L1
#endif
#ifndef STEP_K
#define STEP_K 64  // of one Mmad
#endif
#ifndef L1_BUFFERS
#define L1_BUFFERS 2
#endif
#ifndef L0C_BUFFERS
#define L0C_BUFFERS 1
#endif
#ifndef CORES
#define CORES 20
#endif

using namespace AscendC;

constexpr int64_t kN = AUTOTUNE_N, kK = AUTOTUNE_K, kTilesAcross = (kN + TILE_N - 1) / TILE_N;
static_assert(kK <= 65535, "a row's stride has to fit Nd2NzParams");

// Matrices on the core are cut into fractals of 16 x 16 elements.
constexpr int kSide = 16, kFractal = kSide * kSide;
__aicore__ inline uint16_t Fractals(int count) { return (count + kSide - 1) / kSide; }
__aicore__ inline uint16_t Clip(int64_t rest, int most) { return rest < most ? rest : most; }

class Gemm {
  public:
    __aicore__ inline void Init(TPipe& pipe, GM_ADDR a, GM_ADDR b, GM_ADDR c) {
        gm_a.SetGlobalBuffer((__gm__ half*)a);
        gm_b.SetGlobalBuffer((__gm__ half*)b);
        gm_c.SetGlobalBuffer((__gm__ half*)c);
        pipe.InitBuffer(l1_a, L1_BUFFERS, TILE_M * TILE_K * sizeof(half));
        pipe.InitBuffer(l1_b, L1_BUFFERS, TILE_N * TILE_K * sizeof(half));
        pipe.InitBuffer(l0_a, 2, TILE_M * STEP_K * sizeof(half));
        pipe.InitBuffer(l0_b, 2, TILE_N * STEP_K * sizeof(half));
        pipe.InitBuffer(l0_c, L0C_BUFFERS, TILE_M * TILE_N * sizeof(float));
    }

    __aicore__ inline void Process(int64_t m) {
        const int64_t tiles = (m + TILE_M - 1) / TILE_M * kTilesAcross;
        for (int64_t tile = GetBlockIdx(); tile < tiles; tile += GetBlockNum()) {
            const int64_t row = tile / kTilesAcross * TILE_M, column = tile % kTilesAcross * TILE_N;
            rows = Clip(m - row, TILE_M);
            columns = Clip(kN - column, TILE_N);
            LocalTensor<float> sums = l0_c.AllocTensor<float>();
            for (int64_t k = 0; k < kK; k += TILE_K) {
                const uint16_t depth = Clip(kK - k, TILE_K);
                CopyIn(l1_a, gm_a[row * kK + k], rows, depth);
                CopyIn(l1_b, gm_b[column * kK + k], columns, depth);
                Accumulate(sums, depth, k == 0);
            }
            l0_c.EnQue(sums);
            CopyOut(gm_c[row * kN + column]);
        }
    }

  private:
    template <class Queue>
    __aicore__ inline void CopyIn(Queue& queue, const GlobalTensor<half>& from, uint16_t height,
                                  uint16_t depth) {
        LocalTensor<half> to = queue.template AllocTensor<half>();
        DataCopy(to, from, Nd2NzParams(1, height, depth, 0, kK, Fractals(height) * kSide, 1, 0));
        queue.EnQue(to);
    }

    __aicore__ inline void Accumulate(const LocalTensor<float>& sums, int depth, bool is_first) {
        LocalTensor<half> a = l1_a.DeQue<half>();
        LocalTensor<half> b = l1_b.DeQue<half>();
        for (int k = 0; k < depth; k += STEP_K) {
            const uint16_t step = Clip(depth - k, STEP_K);
            SplitA(a[k * Fractals(rows) * kSide], Fractals(step));
            SplitB(b[k * Fractals(columns) * kSide], Fractals(step));
            Multiply(sums, step, is_first && k == 0);
        }
        l1_a.FreeTensor(a);
        l1_b.FreeTensor(b);
    }

    // L1 holds A's fractals column by column, and L0A takes them row by row.
    __aicore__ inline void SplitA(const LocalTensor<half>& from, uint16_t deep) {
        LocalTensor<half> to = l0_a.AllocTensor<half>();
        for (int i = 0; i < Fractals(rows); ++i) {
            LoadData(to[i * deep * kFractal], from[i * kFractal],
                     LoadData2DParams(0, deep, Fractals(rows), 0, 0, false, 0));
        }
        l0_a.EnQue(to);
    }

    __aicore__ inline void SplitB(const LocalTensor<half>& from, uint16_t deep) {
        LocalTensor<half> to = l0_b.AllocTensor<half>();
        LoadData(to, from, LoadData2DParams(0, deep * Fractals(columns), 1, 0, 0, false, 0));
        l0_b.EnQue(to);
    }

    __aicore__ inline void Multiply(const LocalTensor<float>& sums, uint16_t step, bool clears) {
        LocalTensor<half> a = l0_a.DeQue<half>();
        LocalTensor<half> b = l0_b.DeQue<half>();
        // Whole fractals of rows, since m = 1 would select another layout of A.
        Mmad(sums, a, b, MmadParams(Fractals(rows) * kSide, columns, step, 0, false, clears));
        // The cube orders only larger products by itself.
        if (Fractals(rows) * (columns / kSide) < 10) PipeBarrier<PIPE_M>();
        l0_a.FreeTensor(a);
        l0_b.FreeTensor(b);
    }

    __aicore__ inline void CopyOut(const GlobalTensor<half>& to) {
        LocalTensor<float> sums = l0_c.DeQue<float>();
        FixpipeParamsV220 params(columns, rows, Fractals(rows) * kSide, kN, false);
        params.quantPre = QuantMode_t::F322F16;
        Fixpipe(to, sums, params);
        l0_c.FreeTensor(sums);
    }

    GlobalTensor<half> gm_a, gm_b, gm_c;
    TQue<TPosition::A1, 1> l1_a;
    TQue<TPosition::B1, 1> l1_b;
    TQue<TPosition::A2, 1> l0_a;
    TQue<TPosition::B2, 1> l0_b;
    TQue<TPosition::CO1, 1> l0_c;
    uint16_t rows, columns;  // of the tile under way
};

extern "C" __global__ __aicore__ void queue_gemm(GM_ADDR a, GM_ADDR b, GM_ADDR c, int64_t m) {
    KERNEL_TASK_TYPE_DEFAULT(KERNEL_TYPE_AIC_ONLY);
    TPipe pipe;
    Gemm gemm;
    gemm.Init(pipe, a, b, c);
    gemm.Process(m);
}

extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c) {
    const int64_t tiles = (m + TILE_M - 1) / TILE_M * kTilesAcross;
    const uint32_t blocks = tiles < CORES ? tiles : CORES;
    queue_gemm<<<blocks, nullptr, stream>>>(a, b, c, m);
    return 0;
}
