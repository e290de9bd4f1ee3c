// The constants, type traits and macros that come with the vendor's header.
#pragma once

#include "types.h"

#define likely(condition) (condition)
#define unlikely(condition) (condition)
#define ASSERT(...)  // as on a card

// Only the mixed mode of Matmul reads the workspace that the framework sets aside.
inline uint8_t* GetSysWorkSpacePtr() { return nullptr; }

namespace AscendC {

constexpr int32_t BLOCK_CUBE = 16, CUBE_MAX_SIZE = 256, BYTE_PER_FRACTAL = 512;
constexpr int32_t ONE_BYTE_BIT_SIZE = 8, MAX_REPEAT_TIMES = 255, DEFAULT_C0_SIZE = 32;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8;
constexpr uint16_t ONE_BLK_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256;
constexpr uint32_t TOTAL_L1_SIZE = 512 << 10, TOTAL_UB_SIZE = 192 << 10;
constexpr uint32_t TOTAL_L0A_SIZE = 64 << 10, TOTAL_L0B_SIZE = 64 << 10, TOTAL_L0C_SIZE = 128 << 10;

constexpr uint32_t DivCeil(uint32_t value, uint32_t step) { return (value + step - 1) / step; }
constexpr uint32_t Ceil(uint32_t value, uint32_t step) { return DivCeil(value, step); }
constexpr uint32_t ConstCeil(uint32_t value, uint32_t step) { return DivCeil(value, step); }
constexpr uint32_t AlignUp(uint32_t value, uint32_t step) { return DivCeil(value, step) * step; }
constexpr int32_t CeilDivision(int32_t value, int32_t step) {
    return step ? (value + step - 1) / step : 0;
}

template <class A, class B>
struct IsSameType {
    static constexpr bool value = __is_same(A, B);
};
template <bool kIsFirst, class First, class Second>
struct Conditional {
    using type = First;
};
template <class First, class Second>
struct Conditional<false, First, Second> {
    using type = Second;
};

}  // namespace AscendC
