// The constants, type traits and macros that come with the vendor's header.
#pragma once

#include "kernel.h"

#define likely(condition) (condition)
#define unlikely(condition) (condition)
#define __kfc_workspace__
#define ASSERT(...)  // as on a card
#define ascendc_assert(condition, ...) \
    ((condition) ? void() : emu::report_assertion(emu::Site(), "%s", #condition))
#undef assert
#define assert ascendc_assert

// Only the mixed mode of Matmul reads the workspace that the framework sets aside.
inline uint8_t* GetSysWorkSpacePtr() { return nullptr; }

namespace AscendC {

constexpr int32_t BLOCK_CUBE = 16, CUBE_MAX_SIZE = 256, BYTE_PER_FRACTAL = 512;
constexpr int32_t ONE_BYTE_BIT_SIZE = 8, MAX_REPEAT_TIMES = 255, DEFAULT_C0_SIZE = 32;
constexpr int32_t DEFAULT_BLK_NUM = 8, DEFAULT_BLK_STRIDE = 1, DEFAULT_REPEAT_STRIDE = 8;
constexpr uint16_t ONE_BLK_SIZE = 32, ONE_REPEAT_BYTE_SIZE = 256;
constexpr uint32_t TOTAL_L1_SIZE = 512 << 10, TOTAL_UB_SIZE = 192 << 10;
constexpr uint32_t TOTAL_L0A_SIZE = 64 << 10, TOTAL_L0B_SIZE = 64 << 10, TOTAL_L0C_SIZE = 128 << 10;

inline void ICachePreLoad(int64_t) {}  // a hint

constexpr uint32_t DivCeil(uint32_t value, uint32_t step) { return (value + step - 1) / step; }
constexpr uint32_t Ceil(uint32_t value, uint32_t step) { return DivCeil(value, step); }
constexpr uint32_t ConstCeil(uint32_t value, uint32_t step) { return DivCeil(value, step); }
constexpr uint32_t AlignUp(uint32_t value, uint32_t step) { return DivCeil(value, step) * step; }
constexpr int32_t CeilDivision(int32_t value, int32_t step) {
    return step ? (value + step - 1) / step : 0;
}

// What a kernel prints is dropped: it is run many times, in a worker.
template <class... Arguments>
void printf(const char*, Arguments...) {}
template <class... Arguments>
void PRINTF(const char*, Arguments...) {}
template <class... Arguments>
void DumpTensor(const Arguments&...) {}

namespace Std {

template <class A, class B>
constexpr bool is_same_v = __is_same(A, B);
template <class A, class B>
struct is_same {
    static constexpr bool value = is_same_v<A, B>;
};

template <bool kIsFirst, class First, class Second>
struct conditional {
    using type = First;
};
template <class First, class Second>
struct conditional<false, First, Second> {
    using type = Second;
};
template <bool kIsFirst, class First, class Second>
using conditional_t = typename conditional<kIsFirst, First, Second>::type;

using ::max, ::min;

}  // namespace Std

template <class A, class B>
using IsSameType = Std::is_same<A, B>;
template <bool kIsFirst, class First, class Second>
using Conditional = Std::conditional<kIsFirst, First, Second>;

}  // namespace AscendC
