// What every instruction that touches data does: check its fields, claim its bytes, and move both
// the values and the marks of unwritten data.
#pragma once

#include "error.h"
#include "machine.h"
#include "numbers.h"

namespace emu {

// Bytes that an instruction has claimed.
struct Operand {
    Region region;                   // from the start of the memory or buffer
    uint8_t* memory;                 // valid if the session computes
    Shadow* shadow;                  // null for inputs and outputs, which are always sound
    GlobalBuffer* buffer = nullptr;  // null on the core

    uint8_t* data() const { return memory + region.begin; }
    bool is_sound() const { return !shadow || shadow->is_sound(region); }
    Mark* marks() const { return shadow->expand(region) + region.begin; }
};

enum class CoreKind { kCube, kVector, kEither };

class Instruction {
  public:
    Instruction(const char* name, CoreKind kind, pipe_t pipe, const Site& at);

    [[noreturn]] void refuse(const std::string& why) const;
    void report(const std::string& hazard) const;
    void check_field(const char* field, int64_t value, int64_t low, int64_t high) const {
        if (value < low || value > high) refuse_field(field, value, low, high);
    }
    void check_type(Type type, std::initializer_list<Type> allowed) const;
    void check_place(const char* role, const Local& tensor, Memory memory,
                     int64_t alignment) const {
        if (tensor.memory != memory || (tensor.offset & (alignment - 1)))
            refuse_place(role, tensor, memory, alignment);
    }

    // For L0C, before it is claimed.
    void use_unit_flag(int64_t mode, const Local& l0c, Region region);
    void order_next() { access_.orders_next = true; }

    // Nothing more is issued until all that `pipe` was given has ended.
    void stall_scalar_unit(pipe_t pipe) const;
    // The time of that, for a stall that a kernel may not rely on.
    void time_stall(pipe_t pipe) const;

    // These check bounds and races. Regions count from the tensor's start, and are not empty.
    Operand read(const Local& tensor, const Region& region) { return claim(tensor, region, false); }
    Operand write(const Local& tensor, const Region& region) { return claim(tensor, region, true); }
    Operand read(const Global& tensor, const Region& region) {
        return claim(tensor, region, false);
    }
    Operand write(const Global& tensor, const Region& region) {
        return claim(tensor, region, true);
    }

    // For a copy onto the core. `move(to, from)` is given values, and again marks if need be.
    template <class Move>
    void move(const Operand& to, const Operand& from, Move move) const {
        if (computes) move(to.data(), from.data());
        if (!checks) return;
        if (from.is_sound()) return to.shadow->make_sound(to.region);
        move(to.marks(), from.marks());
        to.shadow->summarise(to.region);
    }

    // For a store to global memory, atomic or not. Each callback is (run, where to put it), and is
    // called for every run of `to`; `marks` only if the source is not sound.
    template <class Values, class Marks>
    void store(const Operand& to, Type type, Values values, bool is_sound, Marks marks) const {
        std::vector<uint8_t> row(core.atomic != Atomic::kNone || !is_sound ? to.region.length : 0);
        for (int64_t run = 0; run < to.region.count && computes; ++run) {
            uint8_t* target = to.memory + to.region.start(run);
            values(run, core.atomic == Atomic::kNone ? target : row.data());
            if (core.atomic != Atomic::kNone) apply_atomic(type, target, row);
        }
        if (is_sound && to.shadow && core.atomic == Atomic::kNone) to.shadow->make_sound(to.region);
        for (int64_t run = 0; run < to.region.count && !is_sound; ++run) {
            marks(run, row.data());
            store_marks(to, run, row);
        }
    }

    // Null unless instructions are recorded.
    timing::Program* program() const { return core.session.trace ? &core.program : nullptr; }
    timing::Transfer transfer(const Operand& global) const;

    Core& core;
    const Site& at;
    bool computes;  // where the session samples, it follows from the operands that were read
    const bool checks;

  private:
    [[noreturn]] void refuse_field(const char* field, int64_t value, int64_t low,
                                   int64_t high) const;
    [[noreturn]] void refuse_place(const char* role, const Local& tensor, Memory memory,
                                   int64_t alignment) const;
    bool auto_sync_after(const Access& earlier) const;
    void report_race(const char* buffer, const Race& race, const std::string& hint = "") const;
    void check_region(const char* buffer, const Region& region, int64_t end, bool is_fatal) const;
    Operand read_past_end(GlobalBuffer& buffer, const Region& region);
    Operand claim(const Local& tensor, Region region, bool writes);
    Operand claim(const Global& tensor, Region region, bool writes);
    void follow_read(bool is_sampled);
    void follow(SampledBlocks& blocks, const Region& region);
    GlobalBuffer& buffer_of(const Global& tensor) const;
    void apply_atomic(Type type, uint8_t* target, const std::vector<uint8_t>& row) const;
    void store_marks(const Operand& to, int64_t run, const std::vector<Mark>& marks) const;

    Access access_;
    bool has_written_ = false;
    std::vector<uint8_t> extended_;  // what a read past the end of an input sees
};

// Copies each run of a region to the same run of another.
inline void copy_runs(uint8_t* to, int64_t to_stride, const uint8_t* from, const Region& runs) {
    for (int64_t run = 0; run < runs.count; ++run) {
        std::memmove(to + run * to_stride, from + run * runs.stride, runs.length);
    }
}

}  // namespace emu
