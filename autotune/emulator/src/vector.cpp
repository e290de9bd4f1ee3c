// Element-wise instructions on UB.
#include "ascendc/vector.h"

#include "instruction.h"

namespace emu {
namespace {

using AscendC::RoundMode;

constexpr int64_t kRepeatBytes = 8 * kBlock;

// One operand's way through UB, and the regions claimed for it.
struct Walk {
    Walk(const Local& tensor, const Lanes& lanes, int64_t block_stride, int64_t repeat_stride)
        : tensor(tensor),
          size(size_of(tensor.type)),
          bytes(lanes.count * size),
          repeats(lanes.repeats),
          block_stride(block_stride * kBlock),
          repeat_stride(repeat_stride * kBlock) {}

    void claim(Instruction& instruction, bool writes) {
        // A target may be rewritten by every repeat, as in a running sum.
        const auto add = [&](int64_t begin, int64_t length) {
            const Region region = Region{begin, length, repeats, repeat_stride}.merged();
            claimed.push_back(writes ? instruction.write(tensor, region)
                                     : instruction.read(tensor, region));
        };
        if (block_stride == kBlock || block_stride == 0)
            return add(0, block_stride ? bytes : std::min(bytes, kBlock));
        for (int64_t done = 0; done < bytes; done += kBlock)
            add(done / kBlock * block_stride, std::min(kBlock, bytes - done));
    }

    bool is_sound() const {
        return std::all_of(claimed.begin(), claimed.end(),
                           [](const Operand& part) { return part.is_sound(); });
    }
    uint8_t* values() const { return claimed[0].data(); }
    Mark* marks() const {
        for (const Operand& part : claimed) part.marks();
        return claimed[0].marks();
    }

    // Calls copy(offset in UB, offset in the packed lanes, length) for the pieces of one repeat.
    template <class Copy>
    void for_pieces(int64_t repeat, Copy copy) const {
        const int64_t step = block_stride == kBlock ? bytes : kBlock;
        for (int64_t done = 0; done < bytes; done += step)
            copy(repeat * repeat_stride + done / kBlock * block_stride, done,
                 std::min(step, bytes - done));
    }
    void gather(uint8_t* packed, const uint8_t* start, int64_t repeat) const {
        for_pieces(repeat, [&](int64_t at, int64_t lane, int64_t length) {
            std::memcpy(packed + lane, start + at, length);
        });
    }
    void scatter(uint8_t* start, const uint8_t* packed, int64_t repeat) const {
        for_pieces(repeat, [&](int64_t at, int64_t lane, int64_t length) {
            std::memcpy(start + at, packed + lane, length);
        });
    }

    const Local& tensor;
    int64_t size, bytes, repeats, block_stride, repeat_stride;
    std::vector<Operand> claimed;
};

void check_cast(const Instruction& cast, Type from, Type to, RoundMode mode) {
    const auto is = [&](Type a, Type b) { return from == a && to == b; };
    const bool is_exact =
        is(Type::kF16, Type::kF32) || is(Type::kBf16, Type::kF32) || is(Type::kI8, Type::kF16);
    const bool takes_none = is_exact || is(Type::kF32, Type::kF16) || is(Type::kI32, Type::kF32) ||
                            is(Type::kF16, Type::kI8);
    const bool needs_mode =
        is(Type::kF32, Type::kBf16) || is(Type::kF32, Type::kF32) ||
        (to == Type::kI32 && is_one_of(from, {Type::kF32, Type::kF16, Type::kBf16}));
    if (!takes_none && !needs_mode)
        cast.refuse(format("%s -> %s is not a legal cast, or not one that the emulator implements",
                           name_of(from), name_of(to)));
    if (mode == RoundMode::CAST_NONE ? needs_mode : is_exact) {
        cast.refuse(format("%s -> %s %s CAST_NONE", name_of(from), name_of(to),
                           is_exact ? "takes only" : "does not take"));
    }
    if (mode != RoundMode::CAST_NONE && mode != RoundMode::CAST_RINT)
        unimplemented("rounding other than to nearest even", cast.at);
}

void check_call(const Instruction& instruction, const VectorCall& call, const Lanes& lanes,
                int64_t widest) {
    instruction.check_place("the target", *call.dst, Memory::kUb, kBlock);
    for (const Local* source : {call.left, call.right}) {
        if (source) instruction.check_place("a source", *source, Memory::kUb, kBlock);
    }
    if (call.op == VectorOp::kCast) {
        check_cast(instruction, call.left->type, call.dst->type, call.rounding);
    } else if (call.op == VectorOp::kDuplicate) {
        instruction.check_type(call.dst->type, {Type::kI16, Type::kU16, Type::kF16, Type::kBf16,
                                                Type::kI32, Type::kU32, Type::kF32});
    } else {
        instruction.check_type(call.dst->type, {Type::kI16, Type::kF16, Type::kI32, Type::kF32});
    }
    if (!lanes.strides) return instruction.check_field("the count", lanes.count, 0, INT32_MAX);
    const AscendC::BinaryRepeatParams& s = *lanes.strides;
    instruction.check_field("the mask", lanes.count, 0, kRepeatBytes / widest);
    instruction.check_field("repeatTime", lanes.repeats, 0, UINT8_MAX);
    for (const int64_t stride : {s.dstBlkStride, s.src0BlkStride, s.src1BlkStride, s.dstRepStride,
                                 s.src0RepStride, s.src1RepStride}) {
        instruction.check_field("a stride", stride, 0, UINT8_MAX);
    }
}

// Repeats are pipelined, so a target may lie on a source only if it overwrites nothing still
// unread.
void check_in_place(const Instruction& instruction, const Walk& target, const Walk& source) {
    const bool same_steps = target.block_stride == source.block_stride &&
                            (target.repeats == 1 || target.repeat_stride <= source.repeat_stride);
    if (target.tensor.offset == source.tensor.offset && target.size <= source.size && same_steps)
        return;
    for (const Operand& written : target.claimed) {
        for (const Operand& read : source.claimed) {
            const Region shared = overlap(written.region, read.region);
            if (shared.empty()) continue;
            instruction.refuse(
                format("the target partly overlaps a source, at bytes [%ld, %ld) of UB",
                       shared.begin, shared.end()));
        }
    }
}

// Room for the packed lanes of one operand.
uint8_t* scratch(int operand) {
    constexpr int64_t kBytes = 4 * spec_of(Memory::kUb).bytes;
    thread_local std::unique_ptr<uint8_t[]> bytes(new uint8_t[3 * kBytes]);
    return &bytes[operand * kBytes];
}

void compute(const VectorCall& call, const Walk& target, const std::vector<Walk>& sources,
             int64_t count) {
    uint8_t *left = scratch(0), *right = scratch(1), *result = scratch(2);
    if (call.scalar) repeat_value(right, target.bytes, call.scalar, target.size);
    for (int64_t repeat = 0; repeat < target.repeats; ++repeat) {
        for (size_t i = 0; i < sources.size(); ++i)
            sources[i].gather(scratch(i), sources[i].values(), repeat);
        if (call.op == VectorOp::kCast) {
            float* wide = reinterpret_cast<float*>(right);
            widen(call.left->type, left, wide, count);
            const bool to_whole_numbers = call.left->type == call.dst->type;
            for (int64_t i = 0; i < count && to_whole_numbers; ++i)
                wide[i] = __builtin_rintf(wide[i]);
            narrow(call.dst->type, wide, result, count);
        } else if (call.op != VectorOp::kDuplicate) {
            combine(static_cast<Arithmetic>(call.op), call.dst->type, result, left, right, count);
        }
        target.scatter(target.values(), call.op == VectorOp::kDuplicate ? right : result, repeat);
    }
}

void propagate_marks(const Walk& target, const std::vector<Walk>& sources, int64_t count) {
    if (std::all_of(sources.begin(), sources.end(),
                    [](const Walk& source) { return source.is_sound(); })) {
        for (const Operand& part : target.claimed) part.shadow->make_sound(part.region);
        return;
    }
    const Mark* starts[] = {sources.front().marks(), sources.back().marks()};
    Mark *stored = target.marks(), *left = scratch(0), *right = scratch(1), *result = scratch(2);
    for (int64_t repeat = 0; repeat < target.repeats; ++repeat) {
        sources.front().gather(left, starts[0], repeat);
        sources.back().gather(right, starts[1], repeat);
        for (int64_t i = 0, bytes = sources.front().bytes; i < bytes; ++i)
            left[i] = std::max(left[i], right[i]);
        resize_marks(result, target.size, left, sources.front().size, count);
        target.scatter(stored, result, repeat);
    }
    for (const Operand& part : target.claimed) part.shadow->summarise(part.region);
}

}  // namespace

static_assert(int(VectorOp::kAdd) == int(Arithmetic::kAdd) &&
              int(VectorOp::kMin) == int(Arithmetic::kMin));

void vector(const VectorCall& call, const Lanes& lanes, const Site& at) {
    Instruction instruction(call.name, CoreKind::kVector, PIPE_V, at);
    const int64_t widest =
        std::max(size_of(call.dst->type), call.left ? size_of(call.left->type) : 0);
    check_call(instruction, call, lanes, widest);
    if (lanes.count == 0 || lanes.repeats == 0) return;

    const AscendC::BinaryRepeatParams strides =
        lanes.strides ? *lanes.strides : AscendC::BinaryRepeatParams();
    std::vector<Walk> sources;
    if (call.left)
        sources.emplace_back(*call.left, lanes, strides.src0BlkStride, strides.src0RepStride);
    if (call.right)
        sources.emplace_back(*call.right, lanes, strides.src1BlkStride, strides.src1RepStride);
    Walk target(*call.dst, lanes, strides.dstBlkStride, strides.dstRepStride);
    for (Walk& source : sources) source.claim(instruction, false);
    target.claim(instruction, true);
    for (const Walk& source : sources) check_in_place(instruction, target, source);

    if (instruction.computes) compute(call, target, sources, lanes.count);
    if (instruction.checks) propagate_marks(target, sources, lanes.count);
    if (auto* program = instruction.program())
        program->vector(lanes.repeats * ceil_div(lanes.count * widest, kRepeatBytes), at.line);
}

// Each repeat takes 8 elements and fills a block with each.
void broadcast(const Local& dst, const Local& src, int64_t repeats,
               const AscendC::BrcbRepeatParams& p, const Site& at) {
    Instruction brcb("Brcb", CoreKind::kVector, PIPE_V, at);
    brcb.check_place("the target", dst, Memory::kUb, kBlock);
    brcb.check_place("the source", src, Memory::kUb, kBlock);
    brcb.check_type(dst.type, {Type::kI16, Type::kU16, Type::kF16, Type::kBf16, Type::kI32,
                               Type::kU32, Type::kF32});
    brcb.check_field("repeatTime", repeats, 0, UINT8_MAX);
    brcb.check_field("dstBlkStride", p.dstBlkStride, 1, UINT8_MAX);
    brcb.check_field("dstRepStride", p.dstRepStride, 0, 4095);
    if (repeats == 0) return;

    const int64_t size = size_of(dst.type), block_stride = p.dstBlkStride * kBlock;
    const Operand from = brcb.read(src, {0, repeats * 8 * size});
    for (int64_t lane = 0; lane < 8; ++lane) {
        const Operand to =
            brcb.write(dst, {lane * block_stride, kBlock, repeats, p.dstRepStride * kBlock});
        if (!overlap(to.region.merged(), from.region).empty())
            brcb.refuse("the target overlaps the source");
        brcb.move(to, from, [&](uint8_t* target, const uint8_t* source) {
            for (int64_t i = 0; i < repeats; ++i)
                repeat_value(target + i * to.region.stride, kBlock, source + (i * 8 + lane) * size,
                             size);
        });
    }
    if (auto* program = brcb.program()) program->vector(repeats, at.line);
}

}  // namespace emu
