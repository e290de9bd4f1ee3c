// Vector instructions that take no mask, and rearrange whole blocks.
#pragma once

#include "params.h"
#include "tensor.h"

namespace AscendC {

constexpr int32_t NCHW_CONV_ADDR_LIST_SIZE = 16;

struct TransDataTo5HDParams {
    TransDataTo5HDParams() {}
    TransDataTo5HDParams(bool dst_high, bool src_high, Field repeats, Field dst_repeat,
                         Field src_repeat)
        : dstHighHalf(dst_high),
          srcHighHalf(src_high),
          repeatTimes(repeats),
          dstRepStride(dst_repeat),
          srcRepStride(src_repeat) {}
    bool dstHighHalf = false, srcHighHalf = false;
    Field repeatTimes = 0, dstRepStride = 0, srcRepStride = 0;
};

struct GatherMaskParams {
    GatherMaskParams(Field block = 1, Field repeats = 0, Field repeat = 8, Field pattern = 8)
        : src0BlockStride(block),
          repeatTimes(repeats),
          src0RepeatStride(repeat),
          src1RepeatStride(pattern) {}
    Field src0BlockStride, repeatTimes, src0RepeatStride, src1RepeatStride;
};

}  // namespace AscendC

namespace emu {

// Sixteen places in UB: tensors, or else addresses.
struct BlockList {
    const Local* tensors;
    const void* addresses;
};

struct Extent {
    int64_t rows, columns;
};

EMU_API void broadcast_matrix(const Local& dst, const Extent& to, const Local& src,
                              const Extent& from, bool along_rows, const Site& at);
EMU_API void broadcast(const Local& dst, const Local& src, int64_t repeats,
                       const AscendC::BrcbRepeatParams& params, const Site& at);
// Returns how many elements it has kept.
EMU_API int64_t gather_pattern(const Local& dst, const Local& src, int64_t pattern,
                               const AscendC::GatherMaskParams& params, const Site& at);
EMU_API void transpose_tile(const Local& dst, const Local& src, const Site& at);
EMU_API void transpose_lists(Type type, const BlockList& dst, const BlockList& src,
                             const AscendC::TransDataTo5HDParams& params, const Site& at);

}  // namespace emu

namespace AscendC {

template <class T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats,
          const BrcbRepeatParams& params, emu::Site at = emu::Site()) {
    emu::broadcast(dst, src, repeats, params, at);
}

template <class T>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern, bool counts,
                uint32_t /*mask*/, const GatherMaskParams& params, uint64_t& kept,
                emu::Site at = emu::Site()) {
    if (counts) emu::unimplemented("GatherMask in counter mode", at);
    kept = emu::gather_pattern(dst, src, pattern, params, at);
}
template <class T, class U>
void GatherMask(const LocalTensor<T>&, const LocalTensor<T>&, const LocalTensor<U>&, bool, uint32_t,
                const GatherMaskParams&, uint64_t&, emu::Site at = emu::Site()) {
    emu::unimplemented("GatherMask with its pattern in a tensor", at);
}

template <class T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src, emu::Site at = emu::Site()) {
    emu::transpose_tile(dst, src, at);
}

template <class T>
void TransDataTo5HD(const LocalTensor<T> (&dst)[16], const LocalTensor<T> (&src)[16],
                    const TransDataTo5HDParams& params, emu::Site at = emu::Site()) {
    static_assert(sizeof dst == 16 * sizeof(emu::Local));
    emu::transpose_lists(emu::kTypeOf<T>, {dst, nullptr}, {src, nullptr}, params, at);
}
template <class T>
void TransDataTo5HD(const uint64_t* dst, const uint64_t* src, const TransDataTo5HDParams& params,
                    emu::Site at = emu::Site()) {
    emu::transpose_lists(emu::kTypeOf<T>, {nullptr, dst}, {nullptr, src}, params, at);
}
template <class T>
void TransDataTo5HD(const LocalTensor<uint64_t>&, const LocalTensor<uint64_t>&,
                    const TransDataTo5HDParams&, emu::Site at = emu::Site()) {
    emu::unimplemented("TransDataTo5HD with its addresses in UB", at);
}
// Not public, but TileLang calls it.
template <class T>
void TransDataTo5HDImpl(T* dst[16], T* src[16], const TransDataTo5HDParams& params,
                        emu::Site at = emu::Site()) {
    emu::transpose_lists(emu::kTypeOf<T>, {nullptr, dst}, {nullptr, src}, params, at);
}

}  // namespace AscendC
