// What only CATLASS, and TileLang's templates over it, expect of the vendor's header.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>
#include <utility>

#include "cube.h"
#include "kernel.h"
#include "not_emulated.h"
#include "vector_blocks.h"

#ifndef CATLASS_ARCH
#define CATLASS_ARCH 2201
#endif

namespace AscendC {

template <class T>
struct SizeOfBits {
    static constexpr uint32_t value = emu::kBitsOf<T>;
};

// From the vendor's high-level API. TileLang spreads a bias or a scale over a tile with it.
template <class T, int32_t kDimensions, int32_t kAxis, bool kReusesSource = false>
void Broadcast(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* dst_shape,
               const uint32_t* src_shape, const LocalTensor<uint8_t>& /*work*/ = {},
               emu::Site at = emu::Site()) {
    static_assert(kDimensions == 1 || kDimensions == 2, "Broadcast takes 1 or 2 dimensions");
    const auto matrix = [](const uint32_t* shape) {
        return emu::Extent{kDimensions == 2 ? shape[0] : 1, shape[kDimensions - 1]};
    };
    emu::broadcast_matrix(dst, matrix(dst_shape), src, matrix(src_shape), kAxis == kDimensions - 1,
                          at);
}

}  // namespace AscendC
