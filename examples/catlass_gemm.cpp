// C[m, N] = A[m, K] @ B[K, N] in fp16, with B stored [N, K], built from CATLASS's templates.
// It is right at any m. catlass_gemm.yaml tunes the macros below.
#ifndef CATLASS_ARCH
#define CATLASS_ARCH 2201
#endif

// clang-format off
#include <acl/acl.h>
#include <catlass/catlass.hpp>
#include <catlass/arch/arch.hpp>
#include <catlass/layout/layout.hpp>
#include <catlass/gemm/gemm_type.hpp>
#include <catlass/gemm/block/block_mmad.hpp>
#include <catlass/gemm/block/block_swizzle.hpp>
#include <catlass/gemm/kernel/basic_matmul.hpp>
#include <catlass/gemm/device/device_gemm.hpp>
// clang-format on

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
#ifndef UNIT_FLAG
#define UNIT_FLAG 1  // lets Fixpipe start before a tile's last Mmad has ended
#endif
#ifndef SWIZZLE
#define SWIZZLE 3  // rows of tiles that are walked together
#endif
#ifndef CORES
#define CORES 20
#endif

using namespace Catlass;

using Rows = Gemm::GemmType<half, layout::RowMajor>;
using Columns = Gemm::GemmType<half, layout::ColumnMajor>;
using Tile =
    Gemm::Block::BlockMmad<Gemm::MmadAtlasA2Pingpong<UNIT_FLAG>, GemmShape<TILE_M, TILE_N, TILE_K>,
                           GemmShape<TILE_M, TILE_N, STEP_K>, Rows, Columns, Rows>;
using Order = Gemm::Block::GemmIdentityBlockSwizzle<SWIZZLE, 0>;
using Kernel = Gemm::Kernel::BasicMatmul<Tile, void, Order>;

extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c) {
    const GemmCoord shape{static_cast<uint32_t>(m), AUTOTUNE_N, AUTOTUNE_K};
    Gemm::Device::DeviceGemm<Kernel> gemm;
    gemm.Initialize({shape, a, b, c});
    return gemm(stream, CORES) != Status::kSuccess;
}
