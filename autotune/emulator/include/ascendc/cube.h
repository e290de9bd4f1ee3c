// The cube's path: L1 to L0A and L0B, Mmad, and L0C to global memory.
#pragma once

#include "params.h"
#include "tensor.h"

namespace emu {

EMU_API void load_2d(const Local& dst, const Local& src, const AscendC::LoadData2DParams& params,
                     const Site& at);
EMU_API void load_2d(const Local& dst, const Global& src, const AscendC::LoadData2DParams& params,
                     const Site& at);
EMU_API void load_transposed(const Local& dst, const Local& src,
                             const AscendC::LoadData2dTransposeParams& params, const Site& at);
EMU_API void set_feature_map(int64_t height, int64_t width, const uint8_t* padding,
                             AscendC::FmatrixMode side, const Site& at);
EMU_API void load_3d(const Local& dst, const Local& src, const AscendC::Load3dParams& params,
                     const Site& at);
EMU_API void load_3d(const Local& dst, const Local& src,
                     const AscendC::LoadData3DParamsV2Pro& params, const Site& at);
EMU_API void mmad(const Local& c, const Local& a, const Local& b, const Local* bias,
                  const AscendC::MmadParams& params, const Site& at);
EMU_API void fixpipe(const Global& dst, const Local& src, const Local* scales,
                     AscendC::CO2Layout layout, const AscendC::FixpipeParamsV220& params,
                     const Site& at);

// What a DataCopy from L0C takes from registers.
struct FixpipeRegisters {
    int64_t matrices = -1, src_matrix_stride = 0, dst_matrix_stride = 0;  // -1 until set
    uint64_t scale = ~uint64_t{0};
    Local scales{Memory::kNone, Type::kU64, 0, 0};
};
EMU_API FixpipeRegisters& fixpipe_registers();
EMU_API void copy_from_l0c(const Global& dst, const Local& src,
                           const AscendC::DataCopyCO12DstParams& params, const Site& at);

}  // namespace emu

namespace AscendC {

template <class T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LoadData2DParams& params,
              emu::Site at = emu::Site()) {
    emu::load_2d(dst, src, params, at);
}
template <class T>
void LoadData(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const LoadData2DParams& params,
              emu::Site at = emu::Site()) {
    emu::load_2d(dst, src, params, at);
}
template <class T>
void LoadDataWithTranspose(const LocalTensor<T>& dst, const LocalTensor<T>& src,
                           const LoadData2dTransposeParams& params, emu::Site at = emu::Site()) {
    emu::load_transposed(dst, src, params, at);
}

inline void SetFmatrix(int64_t height, int64_t width, const uint8_t padding[4], FmatrixMode side,
                       emu::Site at = emu::Site()) {
    emu::set_feature_map(height, width, padding, side, at);
}
// The vendor takes an IsResetLoad3dConfig by reference here, on which g++ 12 crashes.
template <class T, bool kSetsFeatureMap = true>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
              const LoadData3DParamsV2<T>& params, emu::Site at = emu::Site()) {
    if (kSetsFeatureMap) {
        SetFmatrix(params.l1H, params.l1W, params.padList, FmatrixMode::FMATRIX_LEFT, at);
    }
    emu::load_3d(dst, src, params, at);
}
template <class T>
void LoadData(const LocalTensor<T>& dst, const LocalTensor<T>& src,
              const LoadData3DParamsV2Pro& params, emu::Site at = emu::Site()) {
    emu::load_3d(dst, src, params, at);
}
inline void Load3DSetFMatrixCal(int64_t height, int64_t width, const uint8_t padding[4],
                                emu::Site at = emu::Site()) {
    SetFmatrix(height, width, padding, FmatrixMode::FMATRIX_LEFT, at);
}
inline void Load3DSetFMatrixBCal(int64_t height, int64_t width, const uint8_t padding[4],
                                 emu::Site at = emu::Site()) {
    SetFmatrix(height, width, padding, FmatrixMode::FMATRIX_RIGHT, at);
}
template <class T>
void SetLoadDataPaddingValue(T) {}  // a load that would pad is refused
inline void SetLoadDataBoundary(uint32_t bytes, emu::Site at = emu::Site()) {
    if (bytes) emu::unimplemented("LoadData that wraps at a boundary", at);
}
inline void SetLoadDataRepeat(const LoadDataRepeatParam& params, emu::Site at = emu::Site()) {
    if (params.repeatTime != 1) emu::unimplemented("a 3D LoadData that repeats", at);
}

template <class C, class A, class B>
void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b,
          const MmadParams& params, emu::Site at = emu::Site()) {
    emu::mmad(c, a, b, nullptr, params, at);
}
template <class C, class A, class B, class Bias>
void Mmad(const LocalTensor<C>& c, const LocalTensor<A>& a, const LocalTensor<B>& b,
          const LocalTensor<Bias>& bias, const MmadParams& params, emu::Site at = emu::Site()) {
    emu::mmad(c, a, b, &bias, params, at);
}

template <class Dst, class Src, const FixpipeConfig& kConfig = CFG_ROW_MAJOR>
void Fixpipe(const GlobalTensor<Dst>& dst, const LocalTensor<Src>& src,
             const FixpipeParamsV220& params, emu::Site at = emu::Site()) {
    emu::fixpipe(dst, src, nullptr, kConfig.format, params, at);
}
template <class Dst, class Src, const FixpipeConfig& kConfig = CFG_ROW_MAJOR>
void Fixpipe(const GlobalTensor<Dst>& dst, const LocalTensor<Src>& src,
             const LocalTensor<uint64_t>& scales, const FixpipeParamsV220& params,
             emu::Site at = emu::Site()) {
    emu::fixpipe(dst, src, &scales, kConfig.format, params, at);
}
template <class Dst, class Src, const FixpipeConfig& kConfig = CFG_ROW_MAJOR>
void Fixpipe(const LocalTensor<Dst>&, const LocalTensor<Src>&, const FixpipeParamsV220&,
             emu::Site at = emu::Site()) {
    emu::unimplemented("Fixpipe to L1", at);
}
template <class Dst, class Src, const FixpipeConfig& kConfig = CFG_ROW_MAJOR>
void Fixpipe(const LocalTensor<Dst>&, const LocalTensor<Src>&, const LocalTensor<uint64_t>&,
             const FixpipeParamsV220&, emu::Site at = emu::Site()) {
    emu::unimplemented("Fixpipe to L1", at);
}

inline void SetFixpipeNz2ndFlag(int64_t matrices, int64_t src_stride, int64_t dst_stride) {
    emu::FixpipeRegisters& registers = emu::fixpipe_registers();
    registers.matrices = matrices;
    registers.src_matrix_stride = src_stride;
    registers.dst_matrix_stride = dst_stride;
}
inline void SetFixpipePreQuantFlag(uint64_t scale) { emu::fixpipe_registers().scale = scale; }
template <class T, bool kIsForRelu = false>
void SetFixPipeConfig(const LocalTensor<T>& scales, bool /*unit_flag*/ = false) {
    if (!kIsForRelu) emu::fixpipe_registers().scales = scales;
}
template <class Dst, class Src>
void DataCopy(const GlobalTensor<Dst>& dst, const LocalTensor<Src>& src,
              const DataCopyCO12DstParams& params, emu::Site at = emu::Site()) {
    emu::copy_from_l0c(dst, src, params, at);
}
template <class Dst, class Src>
void DataCopy(const LocalTensor<Dst>&, const LocalTensor<Src>&, const DataCopyCO12DstParams&,
              emu::Site at = emu::Site()) {
    emu::unimplemented("DataCopy from L0C to L1", at);
}

}  // namespace AscendC
