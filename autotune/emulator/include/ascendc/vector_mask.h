// Which lanes a vector instruction covers: the mask register, and the arguments that set it.
#pragma once

#include "params.h"

namespace emu {

// A call's mask: the first `count` lanes of each repeat, or a bit for each lane.
struct Mask {
    template <class Count>
    Mask(Count count) : count(count) {}
    template <class Word>
    Mask(Word* bits) : bits(bits) {}
    int64_t count = 0;
    const uint64_t* bits = nullptr;  // low word first
};

// Without strides, `mask.count` elements in a row.
struct Lanes {
    Mask mask;
    bool sets_mask = true;  // else the register is used as it is
    int64_t repeats = 1;
    const AscendC::BinaryRepeatParams* strides = nullptr;
};

EMU_API void set_mask(const Mask& mask, const Site& at);
EMU_API void set_counter_mode(bool on);

}  // namespace emu

namespace AscendC {

enum class MaskMode : uint8_t { NORMAL, COUNTER };
constexpr uint64_t MASK_PLACEHOLDER = 0;
constexpr uint64_t MASK_PLACEHOLDER_LIST[2] = {};

inline void SetMaskCount() { emu::set_counter_mode(true); }
inline void SetMaskNorm() { emu::set_counter_mode(false); }

template <class T, MaskMode kMode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low, emu::Site at = emu::Site()) {
    const uint64_t bits[] = {low, high};
    emu::set_mask(bits, at);
}
template <class T, MaskMode kMode = MaskMode::NORMAL>
void SetVectorMask(int32_t count, emu::Site at = emu::Site()) {
    if (kMode == MaskMode::COUNTER) return SetVectorMask<T>(0, count, at);
    emu::set_mask(count, at);
}
inline void ResetMask() { SetVectorMask<uint16_t>(~uint64_t{0}, ~uint64_t{0}); }

}  // namespace AscendC
