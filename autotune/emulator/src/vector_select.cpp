// Compare, which makes a bit for each lane, and Select, which chooses by such bits.
#include "vector_lanes.h"

namespace emu {
namespace {

using AscendC::CMPMODE;
using AscendC::SELMODE;

bool holds(CMPMODE mode, double a, double b) {
    const bool results[] = {(a < b), (a > b), a == b, a <= b, a >= b, a != b};
    return results[static_cast<int>(mode)];
}

}  // namespace

// It ignores the mask, and packs a bit for each lane of whole repeats.
void compare(CMPMODE mode, const Operands& call, const Lanes& lanes, const Site& at) {
    Instruction instruction(call.name, CoreKind::kVector, PIPE_V, at);
    const Type type = call.left->type;
    const int64_t size = size_of(type), width = kRepeatBytes / size;
    check_places(instruction, call);
    instruction.check_type(call.dst->type, {Type::kI8, Type::kU8});
    if (type != Type::kI32 || mode != CMPMODE::EQ)
        instruction.check_type(type, {Type::kF16, Type::kF32});
    if (lanes.strides) {
        check_strides(instruction, lanes, {UINT8_MAX, UINT8_MAX});
    } else {
        instruction.check_field("the count", lanes.mask.count, 0, INT32_MAX);
        if (lanes.mask.count % width)
            instruction.report(format("the count is %ld; it must fill whole repeats of %ld",
                                      lanes.mask.count, width));
    }
    const Pass pass{0, lanes.strides ? lanes.repeats : lanes.mask.count / width, {{0, width}}};
    if (pass.repeats == 0) return;

    std::vector<Walk> sources{{*call.left, Side::kLeft, pass, lanes, width}};
    if (call.right) sources.emplace_back(*call.right, Side::kRight, pass, lanes, width);
    for (Walk& source : sources) source.claim(instruction, false);
    const Operand bits = instruction.write(*call.dst, {0, pass.repeats * width / 8});
    spread_scalar(call, type, pass);
    for (int64_t repeat = 0; repeat < pass.repeats && instruction.computes; ++repeat) {
        const auto [left, right] = gather_sources(sources, bits.memory, repeat);
        uint8_t* bytes = bits.data() + repeat * width / 8;
        std::fill_n(bytes, width / 8, 0);
        for (int64_t i = 0; i < width; ++i)
            bytes[i / 8] |= holds(mode, number_at(type, left, i), number_at(type, right, i))
                            << i % 8;
    }
    charge(instruction, {pass}, width);
    if (!instruction.checks) return;

    // The count is often rounded up past the data, so a byte is sound if any of its lanes is.
    const Mark* ub = sources.front().marks();
    sources.back().marks();
    Mark* marks = bits.marks();
    for (int64_t repeat = 0; repeat < pass.repeats; ++repeat) {
        const auto [left, right] = gather_sources(sources, ub, repeat);
        for (int64_t i = 0; i < width; ++i) {
            const Mark mark =
                std::max(worst_of(left, i, size), call.right ? worst_of(right, i, size) : Mark{0});
            Mark& byte = marks[(repeat * width + i) / 8];
            byte = i % 8 ? std::min(byte, mark) : mark;
        }
    }
    bits.shadow->summarise(bits.region);
}

void choose(SELMODE mode, const Local& choices, const Operands& call, const Lanes& lanes,
            const Site& at) {
    Instruction select(call.name, CoreKind::kVector, PIPE_V, at);
    const Type type = call.dst->type;
    const int64_t size = size_of(type), width = kRepeatBytes / size;
    check_places(select, call);
    select.check_place("selMask", choices, Memory::kUb, kBlock);
    select.check_type(type, {Type::kF16, Type::kF32});
    if ((mode == SELMODE::VSEL_TENSOR_SCALAR_MODE) == (call.right != nullptr))
        select.refuse("src1 is a scalar in VSEL_TENSOR_SCALAR_MODE, and in no other mode");

    const std::vector<Pass> passes =
        passes_of(select, lanes, width, Counted::kRepeats, {UINT8_MAX, UINT8_MAX});
    const int64_t step = mode == SELMODE::VSEL_CMPMASK_SPR ? 0 : width / 8;
    for (const Pass& pass : passes) {
        const int64_t used = ceil_div(pass.runs.back().lane + pass.runs.back().count, 8);
        const Operand bits =
            select.read(choices, {pass.first_repeat * step, used, pass.repeats, step});
        const Walks walks(select, call, pass, lanes, width);
        const auto takes_left = [&](int64_t repeat, int64_t lane) {
            return bits.data()[repeat * step + lane / 8] >> lane % 8 & 1;
        };
        uint8_t* result = room_for(Side::kTarget);
        if (select.checks) {
            const Mark* bit_marks = bits.marks();
            for (const Walk& source : walks.sources) source.marks();
            Mark* ub = walks.target.marks();
            for (int64_t repeat = 0; repeat < pass.repeats; ++repeat) {
                const auto marks = gather_sources(walks.sources, ub, repeat);
                pass.for_lanes([&](int64_t lane, int64_t i) {
                    const Mark a = worst_of(marks[0], i, size);
                    const Mark b = call.right ? worst_of(marks[1], i, size) : 0;
                    // A run without values cannot tell which lane is dropped.
                    const Mark kept = !select.computes           ? std::min(a, b)
                                      : takes_left(repeat, lane) ? a
                                                                 : b;
                    std::fill_n(result + i * size, size,
                                std::max(kept, bit_marks[repeat * step + lane / 8]));
                });
                walks.target.scatter(ub, result, repeat);
            }
            walks.target.summarise();
        }
        spread_scalar(call, type, pass);
        for (int64_t repeat = 0; repeat < pass.repeats && select.computes; ++repeat) {
            const auto values = gather_sources(walks.sources, bits.memory, repeat);
            pass.for_lanes([&](int64_t lane, int64_t i) {
                std::memcpy(result + i * size, values[!takes_left(repeat, lane)] + i * size, size);
            });
            walks.target.scatter(bits.memory, result, repeat);
        }
    }
    charge(select, passes, width);
}

}  // namespace emu
