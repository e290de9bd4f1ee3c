// A GEMM whose every copy and Mmad is the vendor's, from the tile level of CATLASS.
// The headers are slow to compile, so one binary holds every layout, and `sizes` picks one.
#include "catlass/arch/resource.hpp"
#include "catlass/gemm/tile/tile_copy.hpp"
#include "catlass/gemm/tile/tile_mmad.hpp"

using namespace AscendC;
using namespace Catlass;

constexpr uint32_t kTileM = 64, kTileN = 96, kL1K = 128, kL0K = 64;

template <HardEvent kEvent>
void Sync() {
    SetFlag<kEvent>(0);
    WaitFlag<kEvent>(0);
}

template <class In, class Out, class LayoutA, class LayoutB>
__global__ __aicore__ void Multiply(GM_ADDR a, GM_ADDR b, GM_ADDR c, uint32_t m, uint32_t n,
                                    uint32_t k_total) {
    using AType = Gemm::GemmType<In, LayoutA>;
    using BType = Gemm::GemmType<In, LayoutB>;
    using Copy =
        Gemm::Tile::TileCopy<Arch::AtlasA2, AType, BType, Gemm::GemmType<Out, layout::RowMajor>>;
    using Sum = typename Copy::ElementAccumulator;
    using LoadA = typename Copy::CopyL1ToL0A;
    using LoadB = typename Copy::CopyL1ToL0B;

    Arch::Resource<Arch::AtlasA2> memories;
    auto l1_a = memories.l1Buf.GetBufferByByte<In>(0);
    auto l1_b = memories.l1Buf.GetBufferByByte<In>(kTileM * kL1K * sizeof(In));
    auto l0_a = memories.l0ABuf.GetBufferByByte<In>(0);
    auto l0_b = memories.l0BBuf.GetBufferByByte<In>(0);
    auto l0_c = memories.l0CBuf.GetBufferByByte<Sum>(0);
    GlobalTensor<In> gm_a, gm_b;
    GlobalTensor<Out> gm_c;
    gm_a.SetGlobalBuffer((__gm__ In*)a);
    gm_b.SetGlobalBuffer((__gm__ In*)b);
    gm_c.SetGlobalBuffer((__gm__ Out*)c);
    const auto a_in_gm = LayoutA::template MakeLayout<In>(m, k_total);
    const auto b_in_gm = LayoutB::template MakeLayout<In>(k_total, n);
    const layout::RowMajor c_in_gm(m, n);
    const auto a_in_l1 = LoadA::LayoutSrc::template MakeLayout<In>(kTileM, kL1K);
    const auto b_in_l1 = LoadB::LayoutSrc::template MakeLayout<In>(kL1K, kTileN);

    const uint32_t row = GetBlockIdx() * kTileM, rows = min(kTileM, m - row);
    for (uint32_t column = 0; column < n; column += kTileN) {
        const uint32_t columns = min(kTileN, n - column);
        const uint32_t mmad_m = RoundUp<Gemm::helper::L1AlignHelper<In, LayoutA>::M_ALIGNED>(rows);
        const uint32_t mmad_n =
            RoundUp<Gemm::helper::L1AlignHelper<In, LayoutB>::N_ALIGNED>(columns);
        for (uint32_t k = 0; k < k_total; k += kL1K) {
            const uint32_t depth = min(kL1K, k_total - k);
            typename Copy::CopyGmToL1A()(l1_a, gm_a[a_in_gm.GetOffset(MatrixCoord{row, k})],
                                         a_in_l1, a_in_gm.GetTileLayout(MakeCoord(rows, depth)));
            typename Copy::CopyGmToL1B()(l1_b, gm_b[b_in_gm.GetOffset(MatrixCoord{k, column})],
                                         b_in_l1, b_in_gm.GetTileLayout(MakeCoord(depth, columns)));
            Sync<HardEvent::MTE2_MTE1>();
            for (uint32_t j = 0; j < depth; j += kL0K) {
                const uint32_t step = min(kL0K, depth - j);
                LoadA()(l0_a, l1_a[a_in_l1.GetOffset(MatrixCoord{0u, j})],
                        LoadA::LayoutDst::template MakeLayout<In>(mmad_m, step), a_in_l1);
                LoadB()(l0_b, l1_b[b_in_l1.GetOffset(MatrixCoord{j, 0u})],
                        LoadB::LayoutDst::template MakeLayout<In>(step, mmad_n), b_in_l1);
                Sync<HardEvent::MTE1_M>();
                Gemm::Tile::TileMmad<Arch::AtlasA2, AType, BType, void>()(
                    l0_c, l0_a, l0_b, mmad_m, mmad_n, step, k == 0 && j == 0);
                Sync<HardEvent::M_MTE1>();
            }
            Sync<HardEvent::MTE1_MTE2>();
        }
        Sync<HardEvent::M_FIX>();
        typename Copy::CopyL0CToGm()(gm_c[c_in_gm.GetOffset(MatrixCoord{row, column})], l0_c,
                                     c_in_gm.GetTileLayout(MakeCoord(rows, columns)),
                                     layout::zN::MakeLayoutInL0C(MakeCoord(mmad_m, mmad_n)));
        Sync<HardEvent::FIX_M>();
    }
}

struct Sizes {
    int64_t n, k, layout_a, layout_b;
};

template <class LayoutA>
void Launch(void* stream, uint32_t m, uint8_t* a, uint8_t* b, uint8_t* c, const Sizes& sizes) {
    const auto kernels = {Multiply<IN, OUT, LayoutA, layout::RowMajor>,
                          Multiply<IN, OUT, LayoutA, layout::ColumnMajor>,
                          Multiply<IN, OUT, LayoutA, layout::zN>,
                          Multiply<IN, OUT, LayoutA, layout::nZ>};
    const auto kernel = kernels.begin()[sizes.layout_b];
    kernel<<<CeilDiv(m, kTileM), nullptr, stream>>>(a, b, c, m, sizes.n, sizes.k);
}

extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c,
                           const Sizes* sizes) {
    (sizes->layout_a ? Launch<layout::ColumnMajor> : Launch<layout::RowMajor>)(stream, m, a, b, c,
                                                                               *sizes);
    return 0;
}
