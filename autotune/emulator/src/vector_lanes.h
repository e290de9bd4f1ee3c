// The elements that a vector instruction covers, and where each operand keeps them in UB.
#pragma once

#include "ascendc/vector.h"
#include "instruction.h"

namespace emu {

constexpr int64_t kRepeatBytes = 8 * kBlock;

constexpr int64_t bits_of(Type type) { return type == Type::kI4 ? 4 : 8 * size_of(type); }

// One element of a 16-bit or 32-bit type. Floats round to nearest even, and integers wrap.
inline double number_at(Type type, const void* array, int64_t index) {
    switch (type) {
        case Type::kF32:
            return get<float>(array, index);
        case Type::kF16:
            return from_f16(get<uint16_t>(array, index));
        case Type::kBf16:
            return from_bf16(get<uint16_t>(array, index));
        case Type::kI16:
            return get<int16_t>(array, index);
        case Type::kU16:
            return get<uint16_t>(array, index);
        case Type::kI32:
            return get<int32_t>(array, index);
        default:
            return get<uint32_t>(array, index);
    }
}
inline void put_number(Type type, void* array, int64_t index, double value) {
    if (type == Type::kF32) return put<float>(array, index, value);
    if (type == Type::kF16) return put<uint16_t>(array, index, to_f16(value));
    if (size_of(type) == 2) return put<uint16_t>(array, index, static_cast<int64_t>(value));
    put<uint32_t>(array, index, static_cast<int64_t>(value));
}

// Repeats that share a mask. A count of elements may leave a last repeat with a shorter one.
struct Pass {
    struct Run {
        int64_t lane, count;
    };

    int64_t lanes() const;
    // Calls visit(lane in the repeat, its index among the active lanes).
    template <class Visit>
    void for_lanes(Visit visit) const {
        int64_t index = 0;
        for (const Run& run : runs) {
            for (int64_t i = 0; i < run.count; ++i) visit(run.lane + i, index++);
        }
    }

    int64_t first_repeat, repeats;
    std::vector<Run> runs;
};

// What a count in the mask register stands for.
enum class Counted {
    kRepeats,    // whole repeats, and then the rest
    kOneRow,     // the same bytes, as one long repeat: quicker, where there are no strides
    kEachRepeat  // the length of every repeat
};

struct StrideLimits {
    int64_t block, repeat, repeats = UINT8_MAX;
};

void check_strides(const Instruction& instruction, const Lanes& lanes, const StrideLimits& limits);

// Checks the fields, and leaves the mask register as the vendor's call does. `width` is the number
// of lanes in a repeat. There are no passes if the instruction does nothing.
std::vector<Pass> passes_of(const Instruction& instruction, const Lanes& lanes, int64_t width,
                            Counted counted, const StrideLimits& limits);

enum class Side { kTarget, kLeft, kRight };

// One operand in one pass. Its active lanes are handled packed, one repeat at a time.
class Walk {
  public:
    Walk(const Local& tensor, Side side, const Pass& pass, const Lanes& lanes, int64_t width);

    void claim(Instruction& instruction, bool writes);
    // Repeats are pipelined, so a target may lie on a source only if it overwrites nothing unread.
    void check_overlap(const Instruction& instruction, const Walk& source) const;

    bool is_sound() const;
    void make_sound() const;
    void summarise() const;
    // Both give the start of UB's own array.
    uint8_t* values() const { return claimed_[0].memory; }
    Mark* marks() const;

    // Into room that belongs to this operand's side.
    uint8_t* gather(const uint8_t* ub, int64_t repeat) const;
    void scatter(uint8_t* ub, const uint8_t* packed, int64_t repeat) const;

    const Local& tensor;
    const Side side;

  private:
    int64_t block_stride_, repeat_stride_;
    std::vector<Region> pieces_;  // from the tensor's start
    std::vector<Operand> claimed_;
};

// Room for the packed lanes of one operand, and beyond those, for as much working data.
uint8_t* room_for(Side side);
float* floats_for(Side side);

// The operands of an element-wise instruction in one pass, claimed and checked.
struct Walks {
    Walks(Instruction& instruction, const Operands& call, const Pass& pass, const Lanes& lanes,
          int64_t width, bool reads_target = false);

    // Each lane of the target gets the worst mark of the lanes that it was computed from.
    void propagate_marks() const;

    const Pass& pass;
    const bool reads_target;
    Walk target;
    std::vector<Walk> sources;
};

// The packed lanes of the two sources in one repeat. `ub` holds values or marks.
std::array<const uint8_t*, 2> gather_sources(const std::vector<Walk>& sources, const uint8_t* ub,
                                             int64_t repeat);
// Lays the call's scalar, if it has one, where the right source is gathered.
void spread_scalar(const Operands& call, Type type, const Pass& pass);
Mark worst_of(const Mark* marks, int64_t index, int64_t size);

void check_places(const Instruction& instruction, const Operands& call);
// Charges the repeats of these passes.
void charge(const Instruction& instruction, const std::vector<Pass>& passes, int64_t width,
            int64_t cycles_per_repeat = 1);

}  // namespace emu
