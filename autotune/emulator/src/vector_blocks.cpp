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

int64_t gather_pattern(const Local& dst, const Local& src, int64_t pattern,
                       const AscendC::GatherMaskParams& p, const Site& at) {
    Instruction gather("GatherMask", CoreKind::kVector, PIPE_V, at);
    gather.check_place("the source", src, Memory::kUb, kBlock);
    gather.check_place("the target", dst, Memory::kUb, kBlock);
    gather.check_type(src.type, {Type::kI16, Type::kU16, Type::kF16, Type::kBf16, Type::kI32,
                                 Type::kU32, Type::kF32});
    gather.check_field("src1Pattern", pattern, 1, 7);
    gather.check_field("repeatTimes", p.repeatTimes, 0, UINT16_MAX);
    gather.check_field("src0RepeatStride", p.src0RepeatStride, 0, UINT16_MAX);
    if (p.src0BlockStride != 1) unimplemented("GatherMask with gaps between its blocks", at);
    if (p.repeatTimes == 0) return 0;

    // The patterns keep one element of every two, of every four, or all.
    const int64_t step = pattern < 3   ? 2
                         : pattern < 7 ? 4
                                       : 1,
                  first = (pattern - (pattern < 3 ? 1 : 3)) % step;
    const int64_t size = size_of(src.type), each = 8 * kBlock / size / step;
    const Operand from =
        gather.read(src, {0, 8 * kBlock, p.repeatTimes, p.src0RepeatStride * kBlock});
    const Operand to = gather.write(dst, {0, p.repeatTimes * each * size});
    gather.move(to, from, [&](uint8_t* target, const uint8_t* source) {
        for (int64_t i = 0; i < p.repeatTimes * each; ++i) {
            const uint8_t* repeat = source + i / each * from.region.stride;
            std::memmove(target + i * size, repeat + (i % each * step + first) * size, size);
        }
    });
    if (auto* program = gather.program()) program->vector(p.repeatTimes, at.line);
    // It reads the count from a register, though the compiler may drop that if it is unused.
    if (gather.core.session.is_strict) {
        gather.time_stall(PIPE_V);
    } else {
        gather.stall_scalar_unit(PIPE_V);
    }
    return p.repeatTimes * each;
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

// The vendor's is several instructions and a barrier. Their work space is not modelled.
void broadcast_matrix(const Local& dst, const Extent& to, const Local& src, const Extent& from,
                      bool along_rows, const Site& at) {
    Instruction spread("Broadcast", CoreKind::kVector, PIPE_V, at);
    const int64_t size = size_of(dst.type), row_bytes = to.columns * size;
    spread.check_place("the target", dst, Memory::kUb, kBlock);
    spread.check_place("the source", src, Memory::kUb, kBlock);
    spread.check_type(dst.type, {Type::kI8, Type::kU8, Type::kF16, Type::kF32});
    spread.check_field("the count of rows", to.rows, 1, UB_BYTES);
    spread.check_field("the count of columns", to.columns, 1, UB_BYTES);
    const bool spreads_row = !along_rows && from.rows == 1 && to.rows > 1;
    const bool spreads_column = along_rows && from.columns == 1;
    const bool is_scalar = from.rows * from.columns == 1;
    if (!is_scalar &&
        ((from.rows != to.rows && !spreads_row) || (from.columns != to.columns && !spreads_column)))
        spread.refuse("the shapes may differ only on the axis, where the source's must be 1");
    if (spreads_row && !is_scalar && row_bytes % kBlock)
        spread.refuse("on axis 0, a row must fill whole 32-byte blocks");

    const Operand source = spread.read(src, {0, from.rows * from.columns * size});
    const Operand target = spread.write(dst, {0, to.rows * row_bytes});
    if (!overlap(target.region, source.region).empty())
        spread.refuse("the target overlaps the source");
    spread.move(target, source, [&](uint8_t* row, const uint8_t* values) {
        for (int64_t i = 0; i < to.rows; ++i, row += row_bytes) {
            const uint8_t* first = values + i % from.rows * from.columns * size;
            if (from.columns == 1) repeat_value(row, row_bytes, first, size);
            if (from.columns > 1) std::memcpy(row, first, row_bytes);
        }
    });
    spread.core.vector_state.reset_mask();
    if (auto* program = spread.program())
        program->vector(to.rows * ceil_div(row_bytes, 8 * kBlock), at.line);
    barrier(PIPE_V, at);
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
