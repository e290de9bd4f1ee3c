// Sums, maxima and minima over the lanes of a block, of a repeat, or of a whole tensor.
#pragma once

#include "tensor.h"
#include "vector_mask.h"

namespace AscendC {

enum class ReduceType : uint8_t { SUM, MAX, MIN };
enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };

}  // namespace AscendC

namespace emu {

struct Reduction {
    const char* name;
    AscendC::ReduceType type;
    const Local& dst;
    const Local& src;
    AscendC::ReduceOrder order = AscendC::ReduceOrder::ORDER_ONLY_VALUE;
};

// These leave a result for each block, and for each repeat.
EMU_API void reduce_blocks(const Reduction& call, const Lanes& lanes, const Site& at);
EMU_API void reduce_repeats(const Reduction& call, const Lanes& lanes, const Site& at);
EMU_API void reduce_all(const Reduction& call, const Local& work, bool with_index,
                        const Lanes& lanes, const Site& at);

}  // namespace emu

namespace AscendC {

#define EMU_TENSORS const LocalTensor<T>&dst, const LocalTensor<T>&src
#define EMU_STRIDES Field dst_repeat, Field src_block, Field src_repeat
#define EMU_REDUCE(function, Name, type, ...)                                     \
    const BinaryRepeatParams strides(1, src_block, 1, dst_repeat, src_repeat, 8); \
    emu::function({#Name, type, dst, src, __VA_ARGS__}, {mask, kSetsMask, repeats, &strides}, at)
#define EMU_REDUCTIONS(Op, TYPE)                                                              \
    template <class T, bool kSetsMask = true>                                                 \
    void BlockReduce##Op(EMU_TENSORS, int64_t repeats, emu::Mask mask, EMU_STRIDES,           \
                         emu::Site at = emu::Site()) {                                        \
        EMU_REDUCE(reduce_blocks, BlockReduce##Op, ReduceType::TYPE, );                       \
    }                                                                                         \
    template <class T, bool kSetsMask = true>                                                 \
    void WholeReduce##Op(EMU_TENSORS, emu::Mask mask, int64_t repeats, EMU_STRIDES,           \
                         ReduceOrder order = {}, emu::Site at = emu::Site()) {                \
        EMU_REDUCE(reduce_repeats, WholeReduce##Op, ReduceType::TYPE, order);                 \
    }                                                                                         \
    template <class T, bool kSetsMask = true>                                                 \
    void Reduce##Op(EMU_TENSORS, const LocalTensor<T>& work, int64_t count,                   \
                    bool with_index = false, emu::Site at = emu::Site()) {                    \
        emu::reduce_all({"Reduce" #Op, ReduceType::TYPE, dst, src}, work, with_index,         \
                        {count, kSetsMask}, at);                                              \
    }                                                                                         \
    template <class T>                                                                        \
    void Reduce##Op(EMU_TENSORS, const LocalTensor<T>& work, emu::Mask mask, int64_t repeats, \
                    Field src_repeat, bool with_index = false, emu::Site at = emu::Site()) {  \
        const BinaryRepeatParams strides(1, 1, 1, 1, src_repeat, 8);                          \
        emu::reduce_all({"Reduce" #Op, ReduceType::TYPE, dst, src}, work, with_index,         \
                        {mask, true, repeats, &strides}, at);                                 \
    }
EMU_REDUCTIONS(Sum, SUM)
EMU_REDUCTIONS(Max, MAX)
EMU_REDUCTIONS(Min, MIN)

template <class T, bool kSetsMask = true>
void RepeatReduceSum(EMU_TENSORS, int64_t repeats, emu::Mask mask, Field /*dst_block*/,
                     Field src_block, Field dst_repeat, Field src_repeat,
                     emu::Site at = emu::Site()) {
    EMU_REDUCE(reduce_repeats, RepeatReduceSum, ReduceType::SUM, );
}

// The names that CANN 9.1 gives to the same two instructions.
template <ReduceType kType, class T, class = T, bool kSetsMask = true>
void ReduceDataBlock(EMU_TENSORS, emu::Mask mask, int64_t repeats, EMU_STRIDES,
                     emu::Site at = emu::Site()) {
    EMU_REDUCE(reduce_blocks, ReduceDataBlock, kType, );
}
template <ReduceType kType, class T, class = T, bool kSetsMask = true>
void ReduceRepeat(EMU_TENSORS, emu::Mask mask, int64_t repeats, EMU_STRIDES, ReduceOrder order = {},
                  emu::Site at = emu::Site()) {
    EMU_REDUCE(reduce_repeats, ReduceRepeat, kType, order);
}
#undef EMU_TENSORS
#undef EMU_STRIDES
#undef EMU_REDUCE
#undef EMU_REDUCTIONS

}  // namespace AscendC
