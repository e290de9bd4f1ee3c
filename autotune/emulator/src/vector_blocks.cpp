#include "ascendc/vector_blocks.h"

#include "instruction.h"

namespace emu {
namespace {

using AscendC::TransDataTo5HDParams;
using Blocks = std::array<Local, kFractalRows>;

Blocks blocks_of(Type type, const BlockList& list) {
    Blocks blocks;
    for (int i = 0; i < kFractalRows; ++i) {
        blocks[i] = list.tensors
                        ? list.tensors[i]
                        : Local{Memory::kUb, type, get<int64_t>(list.addresses, i), UB_BYTES};
    }
    return blocks;
}

// Element j of each of the 16 sources, in their order, makes the j-th 16 elements of the targets.
void transpose_blocks(const char* name, Type type, const Blocks& dst, const Blocks& src,
                      const TransDataTo5HDParams& p, const Site& at) {
    Instruction transpose(name, CoreKind::kVector, PIPE_V, at);
    transpose.check_type(type, {Type::kI8, Type::kU8, Type::kI16, Type::kU16, Type::kF16,
                                Type::kI32, Type::kU32, Type::kF32});
    transpose.check_field("repeatTimes", p.repeatTimes, 0, UINT8_MAX);
    transpose.check_field("dstRepStride", p.dstRepStride, 0, UINT16_MAX);
    transpose.check_field("srcRepStride", p.srcRepStride, 0, UINT16_MAX);
    if (p.repeatTimes == 0) return;

    const int64_t size = size_of(type), length = size == 1 ? kBlock / 2 : kBlock;
    const auto region = [&](int64_t stride, bool high_half) {
        // A single repeat is moved by its stride.
        const int64_t begin =
            (p.repeatTimes == 1) * stride * kBlock + high_half * (kBlock - length);
        return Region{begin, length, p.repeatTimes, stride * kBlock};
    };
    std::vector<Operand> from, to;
    bool is_sound = true;
    for (const Local& block : src) {
        transpose.check_place("a source", block, Memory::kUb, kBlock);
        from.push_back(transpose.read(block, region(p.srcRepStride, p.srcHighHalf)));
        is_sound = is_sound && (!transpose.checks || from.back().is_sound());
    }
    for (const Local& block : dst) {
        transpose.check_place("a target", block, Memory::kUb, kBlock);
        to.push_back(transpose.write(block, region(p.dstRepStride, p.dstHighHalf)));
    }
    const auto move = [&](uint8_t* ub) {
        for (int64_t repeat = 0; repeat < p.repeatTimes; ++repeat) {
            uint8_t packed[kFractal];
            for (int64_t i = 0; i < kFractalRows; ++i) {
                const uint8_t* source = ub + from[i].region.start(repeat);
                for (int64_t byte = 0; byte < length; ++byte) {
                    const int64_t within = byte & (size - 1);
                    packed[(byte - within) * kFractalRows + i * size + within] = source[byte];
                }
            }
            for (int64_t i = 0; i < kFractalRows; ++i)
                std::memcpy(ub + to[i].region.start(repeat), packed + i * length, length);
        }
    };
    if (transpose.computes) move(to[0].memory);
    if (transpose.checks && is_sound) {
        for (const Operand& part : to) part.shadow->make_sound(part.region);
    } else if (transpose.checks) {
        for (const Operand& part : from) part.marks();
        for (const Operand& part : to) part.marks();
        move(to[0].marks() - to[0].region.begin);
        for (const Operand& part : to) part.shadow->summarise(part.region);
    }
    if (auto* program = transpose.program())
        program->vector(p.repeatTimes * (size == 1 ? 1 : 2), at.line);
}

}  // namespace

void transpose_lists(Type type, const BlockList& dst, const BlockList& src,
                     const TransDataTo5HDParams& params, const Site& at) {
    transpose_blocks("TransDataTo5HD", type, blocks_of(type, dst), blocks_of(type, src), params,
                     at);
}

void transpose_tile(const Local& dst, const Local& src, const Site& at) {
    if (size_of(dst.type) != 2)
        fail(at, "Transpose: %s is not a legal type here", name_of(dst.type));
    Blocks targets, sources;
    for (int row = 0; row < kFractalRows; ++row) {
        (targets[row] = dst).offset += row * kBlock;
        (sources[row] = src).offset += row * kBlock;
    }
    transpose_blocks("Transpose", dst.type, targets, sources, {false, false, 1, 0, 0}, at);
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
    brcb.core.vector_state.reset_mask();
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
