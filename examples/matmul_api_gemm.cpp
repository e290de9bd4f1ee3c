// A GEMM through the vendor's high-level Matmul, one tile of C at a time. It needs the vendor's
// headers: see docs/own-kernels.md. The defaults are for fp16 with row-major operands.
#define ASCENDC_CUBE_ONLY
#include "kernel_operator.h"
#include "lib/matmul_intf.h"

#ifndef DTYPE_IN
#define DTYPE_IN half
#endif
#ifndef DTYPE_OUT
#define DTYPE_OUT half
#endif
#ifndef FORMAT_B
#define FORMAT_B ND
#endif
#ifndef FORMAT_C
#define FORMAT_C ND
#endif
#ifndef TRANSPOSE_A
#define TRANSPOSE_A false
#endif
#ifndef TRANSPOSE_B
#define TRANSPOSE_B false
#endif
#ifndef CONFIG
#define CONFIG CFG_MDL
#endif
#ifndef TILE_M
#define TILE_M 128
#endif
#ifndef TILE_N
#define TILE_N 256
#endif
// DTYPE_BIAS names the type of a bias. SCALE is TENSOR or CHANNEL, for scales in their 64-bit form.
#define TENSOR 1
#define CHANNEL 2

using namespace AscendC;

constexpr int64_t kN = AUTOTUNE_N, kK = AUTOTUNE_K, kTilesAcross = (kN + TILE_N - 1) / TILE_N;
constexpr int64_t kCores = 20, kBlock = 32 / sizeof(DTYPE_IN);

using A = MatmulType<TPosition::GM, CubeFormat::ND, DTYPE_IN, TRANSPOSE_A>;
using B = MatmulType<TPosition::GM, CubeFormat::FORMAT_B, DTYPE_IN, TRANSPOSE_B>;
using C = MatmulType<TPosition::GM, CubeFormat::FORMAT_C, DTYPE_OUT>;
#ifdef DTYPE_BIAS
using Bias = MatmulType<TPosition::GM, CubeFormat::ND, DTYPE_BIAS>;
#else
using Bias = MatmulType<TPosition::GM, CubeFormat::ND, GetMmDstType<DTYPE_IN>::Type>;
#endif

template <class T>
__aicore__ inline GlobalTensor<T> At(GM_ADDR address, int64_t index) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address + index);
    return tensor;
}

// Where a tile's columns start in B. NZ has strips of 32 bytes, with rows padded to 16.
__aicore__ inline int64_t StartOfB(int64_t column) {
    if (B::format == CubeFormat::ND) return TRANSPOSE_B ? column * kK : column;
    return TRANSPOSE_B ? column * kBlock : column * ((kK + 15) / 16 * 16);
}

__global__ __cube__ void gemm(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR bias, GM_ADDR scale,
                              TCubeTiling tiling) {
    TPipe pipe;
    Matmul<A, B, C, Bias, CONFIG> matmul;
    REGIST_MATMUL_OBJ(&pipe, GetSysWorkSpacePtr(), matmul, &tiling);
    const int64_t m = tiling.M, padded_m = (m + 15) / 16 * 16;
    if (C::format == CubeFormat::NZ && !TRANSPOSE_A) matmul.SetOrgShape(padded_m, kN, kK);

    const int64_t tiles = (m + TILE_M - 1) / TILE_M * kTilesAcross;
    for (int64_t tile = GetBlockIdx(); tile < tiles; tile += GetBlockNum()) {
        const int64_t row = tile / kTilesAcross * TILE_M, column = tile % kTilesAcross * TILE_N;
        matmul.SetSingleShape(m - row < TILE_M ? m - row : TILE_M,
                              kN - column < TILE_N ? kN - column : TILE_N, kK);
        matmul.SetTensorA(At<DTYPE_IN>(a, TRANSPOSE_A ? row : row * kK), TRANSPOSE_A);
        matmul.SetTensorB(At<DTYPE_IN>(b, StartOfB(column)), TRANSPOSE_B);
#ifdef DTYPE_BIAS
        matmul.SetBias(At<DTYPE_BIAS>(bias, column));
#endif
#if SCALE == TENSOR
        matmul.SetQuantScalar(At<uint64_t>(scale, 0).GetValue(0));
#elif SCALE == CHANNEL
        matmul.SetQuantVector(At<uint64_t>(scale, column));
#endif
        const bool is_nz = C::format == CubeFormat::NZ;
        matmul.IterateAll(
            At<DTYPE_OUT>(c, is_nz ? column * padded_m + row * 16 : row * kN + column));
    }
    matmul.End();
}

// `first` and `second` are whichever of the bias and the scale the problem has.
extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c,
                           uint8_t* first, uint8_t* second) {
    TCubeTiling tiling{};
    tiling.M = m;
    tiling.N = kN;
    tiling.Ka = tiling.Kb = tiling.singleCoreK = kK;
    tiling.singleCoreM = tiling.baseM = TILE_M;
    tiling.singleCoreN = tiling.baseN = TILE_N;
    tiling.baseK = 4 * kBlock;
    tiling.stepM = tiling.stepN = 1;
    tiling.stepKa = tiling.stepKb = 4;    // blocks of baseK in one copy into L1
    tiling.depthA1 = tiling.depthB1 = 8;  // and in L1 at once
    tiling.dbL0A = tiling.dbL0B = 2;
    tiling.dbL0C = 1;
#ifdef DTYPE_BIAS
    tiling.isBias = 1;
#endif
    const int64_t tiles = (m + TILE_M - 1) / TILE_M * kTilesAcross;
    tiling.usedCoreNum = tiles < kCores ? tiles : kCores;
    gemm<<<tiling.usedCoreNum, nullptr, stream>>>(a, b, c, first, tiling.isBias ? second : first,
                                                  tiling);
    return 0;
}
