// Three whole kernels of CATLASS, with B stored [N, K]. The buffer `choice` picks one.
// clang-format off
#include <algorithm>
#include <acl/acl.h>
#include <catlass/catlass.hpp>
#include <catlass/arch/arch.hpp>
#include <catlass/arch/cross_core_sync.hpp>
#include <catlass/layout/layout.hpp>
#include <catlass/gemm/gemm_type.hpp>
#include <catlass/gemm/block/block_mmad.hpp>
#include <catlass/gemm/block/block_swizzle.hpp>
#include <catlass/epilogue/block/block_epilogue.hpp>
#include <catlass/epilogue/tile/tile_broadcast_mul.hpp>
#include <catlass/epilogue/tile/tile_broadcast_one_blk.hpp>
#include <catlass/epilogue/tile/tile_copy.hpp>
#include <catlass/epilogue/tile/tile_swizzle.hpp>
#include <catlass/gemm/kernel/basic_matmul.hpp>
#include <catlass/gemm/kernel/quant_matmul_multistage_workspace.hpp>
#include <catlass/gemm/kernel/splitk_matmul.hpp>
// clang-format on

using namespace Catlass;
using namespace Catlass::Gemm;
namespace Finish = Catlass::Epilogue::Tile;

using Chip = Arch::AtlasA2;
template <class T>
using Rows = GemmType<T, layout::RowMajor>;
template <class Policy, class In, class Out>
using Product = Block::BlockMmad<Policy, GemmShape<64, 128, 128>, GemmShape<64, 128, 64>, Rows<In>,
                                 GemmType<In, layout::ColumnMajor>, Rows<Out>>;
using Order = Block::GemmIdentityBlockSwizzle<3, 0>;

using Basic = Kernel::BasicMatmul<Product<MmadAtlasA2Pingpong<false>, half, half>, void, Order>;

using SplitK = Kernel::SplitkMatmul<Product<MmadAtlasA2Pingpong<true>, half, float>, void,
                                    Block::SplitkGemmIdentityBlockSwizzle<3, 0>,
                                    Kernel::ReduceAdd<Chip, float, half, 1024>>;

using Scales = GemmType<float, layout::VectorLayout>;
using Piece = MatrixShape<16, 128>;
using Dequantise = Epilogue::Block::BlockEpilogue<
    Epilogue::EpilogueAtlasA2PerTokenDequant<2>, Rows<int32_t>, Scales, Scales, Rows<half>,
    Finish::TileRowBroadcastMul<Chip, Rows<float>, Piece>,
    Finish::TileBroadcastOneBlk<Chip, Rows<float>, Piece::ROW>,
    Finish::TileOneBlkColumnBroadcastMul<Chip, Rows<float>, Piece>,
    Finish::TileCopy<Chip, Rows<int32_t>, Scales, Scales, Rows<half>>,
    Finish::EpilogueHorizontalTileSwizzle>;
using Quantised = Kernel::QuantMatmulMultiStageWorkspace<
    Product<MmadAtlasA2PreloadAsyncWithCallback<1, 2, 2, 2, 1, false, true>, int8_t, int32_t>,
    Dequantise, Order, 2>;

template <class Operator, class... Arguments>
__global__ __aicore__ void run(uint64_t sync, Arguments... arguments) {
    AscendC::SetSyncBaseAddr(sync);
    Operator()(typename Operator::Params(arguments...));
}

extern "C" int gemm_launch(void* stream, int64_t rows, GM_ADDR a, GM_ADDR b, GM_ADDR c,
                           GM_ADDR scale, GM_ADDR token_scale, GM_ADDR choice, GM_ADDR workspace) {
    const uint32_t m = rows, n = AUTOTUNE_N, k = AUTOTUNE_K;
    const GemmCoord shape{m, n, k};
    const layout::RowMajor in_a{m, k}, in_c{m, n};
    const layout::ColumnMajor in_b{k, n};
    const layout::VectorLayout per_column{n}, per_row{m};
    uint64_t sync;
    uint32_t length;
    rtGetC2cCtrlAddr(&sync, &length);
    // clang-format off
    if (*choice == 0) run<Basic><<<2, nullptr, stream>>>(sync, shape, a, in_a, b, in_b, c, in_c);
    if (*choice == 1)
        run<SplitK><<<2, nullptr, stream>>>(sync, shape, a, in_a, b, in_b, c, in_c, workspace, 3u);
    if (*choice == 2)
        run<Quantised><<<2, nullptr, stream>>>(sync, shape, a, in_a, b, in_b, scale, per_column,
                                               token_scale, per_row, c, in_c, workspace);
    // clang-format on
    return 0;
}
