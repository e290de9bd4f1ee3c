// What CATLASS expects of the vendor's header. Most of it is only named by templates that a cube
// GEMM does not instantiate; to use one of those is a compile or load error.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "cube.h"
#include "kernel.h"
#include "not_emulated.h"

#ifndef CATLASS_ARCH
#define CATLASS_ARCH 2201
#endif

#define unlikely(condition) (condition)

namespace AscendC {

template <class T>
struct SizeOfBits {
    static constexpr uint32_t value = emu::kBitsOf<T>;
};
template <class A, class B>
using IsSameType = std::is_same<A, B>;

constexpr uint32_t Ceil(uint32_t value, uint32_t step) { return (value + step - 1) / step; }

struct LoadData3DParamsV2Pro {
    Field channelSize = 0;
    bool enTranspose = false, fMatrixCtrl = false;
    uint64_t extConfig = 0, filterConfig = 0;
};

#define EMU_ONLY_NAMED(Name)                                        \
    template <class T = void, auto... kOptions, class... Arguments> \
    void Name(Arguments...)
EMU_ONLY_NAMED(Load3DSetFMatrixCal);
EMU_ONLY_NAMED(SetFixPipeConfig);
#undef EMU_ONLY_NAMED

}  // namespace AscendC
