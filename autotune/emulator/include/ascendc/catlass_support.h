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

namespace AscendC {

template <class T>
struct SizeOfBits {
    static constexpr uint32_t value = emu::kBitsOf<T>;
};

}  // namespace AscendC
