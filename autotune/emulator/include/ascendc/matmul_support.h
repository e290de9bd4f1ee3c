// What the vendor's Matmul headers expect of the basic API, beyond what kernels use.
#pragma once

#include <tuple>
#include <type_traits>
#include <utility>

#include "kernel_operator.h"
#include "kernel_tiling/kernel_tiling.h"
#include "not_emulated.h"

// They reach the real basic API by relative paths, which only its include guards can cut off.
#define ASCENDC_MODULE_BASIC_INTERFACE_H
#define ASCENDC_KERNEL_MACROS_H
#define KERNEL_TENSOR_H
#define LIB_QUANTIZATION_ASCEND_ANTIQUANT_H

#define __BLOCK_LOCAL__
#define __ASC_USE_RESERVED_UBUF__(...)
// The vendor's own checks, which on a card are left out.
#define ASCENDC_ASSERT(condition, ...) \
    do {                               \
        if (!(condition)) __VA_ARGS__; \
    } while (false)
#define KERNEL_LOG(level, ...) emu::report_assertion(emu::Site(), __VA_ARGS__)

// Types of later chips.
struct fp8_e8m0_t {};
struct fp8_e5m2_t {};
struct fp8_e4m3fn_t {};
struct fp4x2_e2m1_t {};
struct fp4x2_e1m2_t {};

inline uint64_t get_imm(uint64_t value) { return value; }
enum addr_cal_mode_t { inc, dec };  // LoadData's addrMode

namespace AscendC {

namespace Std {
using std::get, std::integral_constant, std::make_tuple, std::tuple, std::tuple_element,
    std::tuple_size_v;
}

constexpr int32_t HALF_FACTOR = 2, INT4_TWO = 2, MIX_NUM = 2, B16_BYTE_SIZE = 2, B32_BYTE_SIZE = 4;

template <class T>
using TensorTrait = T;
template <bool kRow, bool kColumn, class A, class B, class C, class D>
using ConditionalMulti =
    Conditional<kRow, std::conditional_t<kColumn, A, B>, std::conditional_t<kColumn, C, D>>;
template <class T, class... Types>
constexpr bool SupportType() {
    return (std::is_same_v<T, Types> || ...);
}

struct AscendCUtils {
    static constexpr int32_t GetC0Count(int32_t element_bytes) {
        return ONE_BLK_SIZE / element_bytes;
    }
};

inline void InitShareBufStart(TPipe*, uint32_t mode, const uint32_t* bytes, uint32_t,
                              uint8_t sub_block) {
    emu::begin_sharing(emu::Memory::kL1, bytes[0], mode == 1 && sub_block == 1);
    emu::begin_sharing(emu::Memory::kL0C, bytes[1], mode == 1 && sub_block == 1);
}
inline void InitShareBufEnd(TPipe*) {
    emu::end_sharing(emu::Memory::kL1);
    emu::end_sharing(emu::Memory::kL0C);
}

inline int64_t GetSubBlockIdxImpl() { return GetSubBlockIdx(); }
inline void Barrier() {}  // for the compiler

// Only named, by code for other chips and for the mixed mode.
class KfcCommClient;
enum class DeqScale { DEQ_NONE, DEQ, VDEQ, DEQ8, VDEQ8, DEQ16, VDEQ16 };
enum class BlockMode { BLOCK_MODE_NORMAL, BLOCK_MODE_MATRIX, BLOCK_MODE_VECTOR };
struct DataCopyEnhancedParams {
    BlockMode blockMode;
    DeqScale deqScale;
    uint64_t deqValue, deqTensorAddr;
    uint8_t sidStoreMode;
};
template <class T>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const DataCopyParams& params,
              const DataCopyEnhancedParams& /*ignored on this chip*/, emu::Site at = emu::Site()) {
    DataCopy(dst, src, params, at);
}
struct LoadData2DParamsV2 {
    Field mStartPosition, kStartPosition, mStep, kStep, srcStride, dstStride, ifTranspose, sid;
};
EMU_NOT_EMULATED(AscendAntiQuant)
EMU_NOT_EMULATED(MmadWithSparse)
EMU_NOT_EMULATED(NotifyEvent)
EMU_NOT_EMULATED(WaitEvent)

}  // namespace AscendC
