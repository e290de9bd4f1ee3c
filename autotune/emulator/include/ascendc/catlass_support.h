// What CATLASS expects of the vendor's header. Most of it is only named by templates that a cube
// GEMM does not instantiate; to use one of those is a compile or load error.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "cube.h"
#include "kernel.h"

#ifndef CATLASS_ARCH
#define CATLASS_ARCH 2201
#endif

#define unlikely(condition) (condition)

namespace AscendC {

struct int4b_t {};

template <class T>
struct SizeOfBits {
    static constexpr uint32_t value = std::is_same_v<T, int4b_t> ? 4 : 8 * sizeof(T);
};
template <class A, class B>
using IsSameType = std::is_same<A, B>;

enum class MaskMode { NORMAL, COUNTER };
constexpr uint64_t MASK_PLACEHOLDER = 0;

struct LoadData3DParamsV2Pro {
    Field channelSize = 0;
    bool enTranspose = false, fMatrixCtrl = false;
    uint64_t extConfig = 0, filterConfig = 0;
};

struct TransDataTo5HDParams {
    bool dstHighHalf = false, srcHighHalf = false;
    Field repeatTimes = 0, dstRepStride = 0, srcRepStride = 0;
    TransDataTo5HDParams(bool = false, bool = false, Field = 0, Field = 0, Field = 0) {}
};

#define EMU_ONLY_NAMED(Name)                                        \
    template <class T = void, auto... kOptions, class... Arguments> \
    void Name(Arguments...)
EMU_ONLY_NAMED(Load3DSetFMatrixCal);
EMU_ONLY_NAMED(LoadDataWithSparse);
EMU_ONLY_NAMED(SetFixPipeConfig);
EMU_ONLY_NAMED(SetMaskCount);
EMU_ONLY_NAMED(SetVectorMask);
EMU_ONLY_NAMED(ShiftLeft);
EMU_ONLY_NAMED(TransDataTo5HD);
#undef EMU_ONLY_NAMED
template <class T>
void And(LocalTensor<T>, LocalTensor<T>, LocalTensor<T>, Field, Field, const BinaryRepeatParams&);
template <class T>
void Or(LocalTensor<T>, LocalTensor<T>, LocalTensor<T>, Field);

}  // namespace AscendC
