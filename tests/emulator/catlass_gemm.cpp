// A GEMM whose every copy and Mmad is the vendor's, from the tile level of CATLASS.
// The headers are slow to compile, so one binary holds every layout, and `Options` picks one.
#include <array>

#include "catlass/arch/resource.hpp"
#include "catlass/gemm/tile/tile_copy.hpp"
#include "catlass/gemm/tile/tile_mmad.hpp"

using namespace AscendC;
using namespace Catlass;
using Chip = Arch::AtlasA2;
using Gemm::Tile::ScaleGranularity;
using Accumulator = Gemm::helper::ElementAccumulatorSelector<IN, IN>::ElementAccumulator;

constexpr uint32_t kTileM = 64, kTileN = 96, kL1K = 128, kL0K = 64;

enum Output : int64_t { kSums, kRectifiedSums, kNarrow, kNarrowNz };

struct Options {
    int64_t n, k, layout_a, layout_b;
    Output output;
    int64_t has_bias, has_unit_flag;
};

template <HardEvent kEvent>
void Sync() {
    SetFlag<kEvent>(0);
    WaitFlag<kEvent>(0);
}

template <class T>
GlobalTensor<T> Global(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer((__gm__ T*)address);
    return tensor;
}

struct Tile {
    GM_ADDR c;
    MatrixCoord whole, corner, shape;
    LocalTensor<Accumulator> sums;
    layout::zN in_l0c;
    uint8_t unit_flag;

    template <class Out, class Layout, bool kRelu = false,
              ScaleGranularity kScale = ScaleGranularity::NO_QUANT, class... Scale>
    void StoreAs(Scale... scale) const {
        const auto in_gm = Layout::template MakeLayout<Out>(whole.row(), whole.column());
        Gemm::Tile::CopyL0CToGm<Chip, Accumulator, Gemm::GemmType<Out, Layout>, kScale, kRelu> copy;
        copy.params = {scale...};
        copy(Global<Out>(c)[in_gm.GetOffset(corner)], sums, in_gm.GetTileLayout(shape), in_l0c,
             unit_flag);
    }

    template <class In>
    void Store(Output output) const {
        if (output == kSums) return StoreAs<Accumulator, layout::RowMajor>();
        if (output == kRectifiedSums) return StoreAs<Accumulator, layout::RowMajor, true>();
        if constexpr (sizeof(In) == 1) {
            StoreAs<half, layout::RowMajor, false, ScaleGranularity::PER_TENSOR>(0.125f);
        } else if constexpr (sizeof(In) == 2) {
            output == kNarrow ? StoreAs<In, layout::RowMajor>() : StoreAs<In, layout::zN>();
        }
    }
};

template <class LayoutA, class LayoutB>
__global__ __aicore__ void Multiply(GM_ADDR a, GM_ADDR b, GM_ADDR c, GM_ADDR bias, uint32_t m,
                                    Options options) {
    using AType = Gemm::GemmType<IN, LayoutA>;
    using BType = Gemm::GemmType<IN, LayoutB>;
    using BiasType = Gemm::GemmType<BIAS_TYPE, layout::VectorLayout>;
    using Copies = Gemm::Tile::TileCopy<Chip, AType, BType,
                                        Gemm::GemmType<Accumulator, layout::RowMajor>, BiasType>;
    using LoadA = typename Copies::CopyL1ToL0A;
    using LoadB = typename Copies::CopyL1ToL0B;

    Arch::Resource<Chip> memories;
    auto l1_a = memories.l1Buf.GetBufferByByte<IN>(0);
    auto l1_b = l1_a[kTileM * kL1K];
    auto l1_bias = l1_b[kL1K * kTileN].ReinterpretCast<BIAS_TYPE>();
    auto l0_a = memories.l0ABuf.GetBufferByByte<IN>(0);
    auto l0_b = memories.l0BBuf.GetBufferByByte<IN>(0);
    auto l0_c = memories.l0CBuf.GetBufferByByte<Accumulator>(0);
    auto table = memories.btBuf.GetBufferByByte<Accumulator>(0);
    const uint32_t n = options.n, k_total = options.k;
    const auto a_in_gm = LayoutA::template MakeLayout<IN>(m, k_total);
    const auto b_in_gm = LayoutB::template MakeLayout<IN>(k_total, n);
    const auto a_in_l1 = LoadA::LayoutSrc::template MakeLayout<IN>(kTileM, kL1K);
    const auto b_in_l1 = LoadB::LayoutSrc::template MakeLayout<IN>(kL1K, kTileN);
    const layout::VectorLayout bias_layout(kTileN);
    Gemm::Tile::TileMmad<Chip, AType, BType, BiasType> mmad;

    const uint32_t row = GetBlockIdx() * kTileM, rows = min(kTileM, m - row);
    for (uint32_t column = 0; column < n; column += kTileN) {
        const uint32_t columns = min(kTileN, n - column);
        const uint32_t mmad_m = RoundUp<Gemm::helper::L1AlignHelper<IN, LayoutA>::M_ALIGNED>(rows);
        const uint32_t mmad_n =
            RoundUp<Gemm::helper::L1AlignHelper<IN, LayoutB>::N_ALIGNED>(columns);
        typename Copies::CopyGmToL1Bias()(l1_bias, Global<BIAS_TYPE>(bias)[column], bias_layout,
                                          bias_layout);
        Sync<HardEvent::MTE2_MTE1>();
        typename Copies::CopyL1ToBT()(table, l1_bias, bias_layout, bias_layout);
        for (uint32_t k = 0; k < k_total; k += kL1K) {
            const uint32_t depth = min(kL1K, k_total - k);
            typename Copies::CopyGmToL1A()(l1_a,
                                           Global<IN>(a)[a_in_gm.GetOffset(MatrixCoord{row, k})],
                                           a_in_l1, a_in_gm.GetTileLayout(MakeCoord(rows, depth)));
            typename Copies::CopyGmToL1B()(
                l1_b, Global<IN>(b)[b_in_gm.GetOffset(MatrixCoord{k, column})], b_in_l1,
                b_in_gm.GetTileLayout(MakeCoord(depth, columns)));
            Sync<HardEvent::MTE2_MTE1>();
            for (uint32_t j = 0; j < depth; j += kL0K) {
                const uint32_t step = min(kL0K, depth - j);
                LoadA()(l0_a, l1_a[a_in_l1.GetOffset(MatrixCoord{0u, j})],
                        LoadA::LayoutDst::template MakeLayout<IN>(mmad_m, step), a_in_l1);
                LoadB()(l0_b, l1_b[b_in_l1.GetOffset(MatrixCoord{j, 0u})],
                        LoadB::LayoutDst::template MakeLayout<IN>(step, mmad_n), b_in_l1);
                Sync<HardEvent::MTE1_M>();
                const bool is_first = k + j == 0, is_last = k + j + step == k_total;
                const uint8_t unit_flag = options.has_unit_flag ? 2 + is_last : 0;
                if (is_first && options.has_bias) {
                    mmad(l0_c, l0_a, l0_b, table, mmad_m, mmad_n, step, true, unit_flag);
                } else {
                    mmad(l0_c, l0_a, l0_b, mmad_m, mmad_n, step, is_first, unit_flag);
                }
                Sync<HardEvent::M_MTE1>();
            }
            Sync<HardEvent::MTE1_MTE2>();
        }
        if (!options.has_unit_flag) Sync<HardEvent::M_FIX>();
        const Tile tile{c,
                        {m, n},
                        {row, column},
                        {rows, columns},
                        l0_c,
                        layout::zN::MakeLayoutInL0C(MakeCoord(mmad_m, mmad_n)),
                        uint8_t(3 * options.has_unit_flag)};
        tile.Store<IN>(options.output);
        if (!options.has_unit_flag) Sync<HardEvent::FIX_M>();
    }
}

template <class LayoutA>
constexpr std::array kKernels{Multiply<LayoutA, layout::RowMajor>,
                              Multiply<LayoutA, layout::ColumnMajor>, Multiply<LayoutA, layout::zN>,
                              Multiply<LayoutA, layout::nZ>};

extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c,
                           uint8_t* bias, const Options* options) {
    const auto kernel = (options->layout_a ? kKernels<layout::ColumnMajor>
                                           : kKernels<layout::RowMajor>)[options->layout_b];
    kernel<<<CeilDiv(m, kTileM), nullptr, stream>>>(a, b, c, bias, m, *options);
    return 0;
}
