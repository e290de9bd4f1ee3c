// DataCopy in its forms, DataCopyPad, and InitConstValue.
#include "ascendc/transfer.h"

#include "instruction.h"

namespace emu {
namespace {

using AscendC::DataCopyExtParams;
using AscendC::DataCopyParams;
using AscendC::Nd2NzParams;

constexpr int64_t kBiasBlock = 64, kScaleBlock = 128;

// Returns false if there is nothing to copy.
bool check_fields(const Instruction& copy, const DataCopyParams& p) {
    copy.check_field("blockCount", p.blockCount, 0, 4095);
    copy.check_field("blockLen", p.blockLen, 0, UINT16_MAX);
    copy.check_field("srcStride", p.srcStride, 0, UINT16_MAX);
    copy.check_field("dstStride", p.dstStride, 0, UINT16_MAX);
    return p.blockCount > 0 && p.blockLen > 0;
}

bool check_fields(const Instruction& copy, const DataCopyExtParams& p, Type type) {
    copy.check_field("blockCount", p.blockCount, 0, 4095);
    copy.check_field("blockLen", p.blockLen, 0, 2097151);
    copy.check_field("srcStride", p.srcStride, 0, UINT32_MAX);
    copy.check_field("dstStride", p.dstStride, 0, UINT32_MAX);
    if (p.blockLen % size_of(type))
        copy.refuse(format("blockLen is %ld, not a whole number of %s", p.blockLen, name_of(type)));
    return p.blockCount > 0 && p.blockLen > 0;
}

// A stride that is not used may be 0, below its documented range: the vendor's library does that.
bool check_fields(const Instruction& copy, const Nd2NzParams& p, Type type) {
    copy.check_field("ndNum", p.ndNum, 0, 4095);
    copy.check_field("nValue", p.nValue, 0, 16384);
    copy.check_field("dValue", p.dValue, 0, UINT16_MAX);
    copy.check_field("srcNdMatrixStride", p.srcNdMatrixStride, 0, UINT16_MAX);
    copy.check_field("srcDValue", p.srcDValue, p.nValue > 1, UINT16_MAX);
    copy.check_field("dstNzC0Stride", p.dstNzC0Stride, p.dValue * size_of(type) > kBlock, 16384);
    copy.check_field("dstNzNStride", p.dstNzNStride, p.nValue > 1, 16384);
    copy.check_field("dstNzMatrixStride", p.dstNzMatrixStride, 0, UINT16_MAX);
    if (size_of(type) > 4) copy.refuse(format("%s is not a legal type here", name_of(type)));
    if (p.ndNum > 1 && p.dstNzMatrixStride * size_of(type) % kBlock)
        copy.refuse("dstNzMatrixStride misaligns the matrices; it must span whole 32-byte blocks");
    return p.ndNum > 0 && p.nValue > 0 && p.dValue > 0;
}

Region with_gaps(int64_t count, int64_t length, int64_t gap) {
    return {0, length, count, length + gap};
}

void copy_onto_core(const Instruction& copy, const Operand& to, const Operand& from) {
    copy.move(to, from, [&](uint8_t* target, const uint8_t* source) {
        copy_runs(target, to.region.stride, source, from.region);
    });
}

void copy_off_core(Instruction& copy, const Global& dst, const Region& written, const Local& src,
                   const Region& read) {
    const Operand from = copy.read(src, read), to = copy.write(dst, written);
    const bool is_sound = !copy.checks || from.is_sound();
    const Mark* marks = is_sound ? nullptr : from.marks();
    copy.store(
        to, dst.type,
        [&](int64_t run, uint8_t* row) {
            std::memcpy(row, from.data() + run * read.stride, read.length);
        },
        is_sound,
        [&](int64_t run, Mark* row) { std::memcpy(row, marks + run * read.stride, read.length); });
    if (auto* program = copy.program())
        program->write(timed(PIPE_MTE3), copy.transfer(to), copy.at.line);
}

// Cuts rows into 32-byte blocks, the last filled up with zeros, and lays those `block_stride`
// apart.
void rows_to_blocks(uint8_t* to, int64_t row_stride, int64_t block_stride, const uint8_t* from,
                    const Region& rows) {
    const int64_t whole = rows.length / kBlock, rest = rows.length % kBlock;
    // A few rows at a time fill whole cache lines. They lie too far apart for the hardware to
    // prefetch.
    constexpr int64_t kBand = 4, kAhead = 8;
    for (int64_t first = 0; first < rows.count; first += kBand) {
        const int64_t end = std::min(first + kBand, rows.count);
        for (int64_t block = 0; block < whole; ++block) {
            for (int64_t row = first; row < end; ++row) {
                const uint8_t* source = from + row * rows.stride + block * kBlock;
                if (block % 2 == 0) __builtin_prefetch(source + kAhead * rows.stride);
                std::memcpy(to + row * row_stride + block * block_stride, source, kBlock);
            }
        }
    }
    for (int64_t row = 0; row < rows.count && rest; ++row) {
        uint8_t* last = to + row * row_stride + whole * block_stride;
        std::memset(last, 0, kBlock);
        std::memcpy(last, from + row * rows.stride + whole * kBlock, rest);
    }
}

void copy_matrix_to_nz(Instruction& copy, const Local& dst, int64_t offset, const Operand& from,
                       const Nd2NzParams& p) {
    const int64_t row_stride = p.dstNzNStride * kBlock, block_stride = p.dstNzC0Stride * kBlock;
    const int64_t blocks = ceil_div(from.region.length, kBlock);
    const auto copy_part = [&](const Region& written, const Operand& part) {
        copy.move(copy.write(dst, written), part, [&](uint8_t* to, const uint8_t* source) {
            rows_to_blocks(to, row_stride, block_stride, source, part.region);
        });
    };
    if (p.dstNzNStride == 1 || p.nValue == 1)
        return copy_part({offset, p.nValue * kBlock, blocks, block_stride}, from);
    for (int64_t block = 0; block < blocks; ++block) {  // no one region holds both strides
        Operand column = from;
        column.region.begin += block * kBlock;
        column.region.length = std::min(kBlock, from.region.length - block * kBlock);
        copy_part({offset + block * block_stride, kBlock, p.nValue, row_stride}, column);
    }
}

void copy_to_bias_table(const Local& dst, const Local& src, const DataCopyParams& p,
                        const Site& at) {
    Instruction copy("DataCopy", CoreKind::kCube, PIPE_MTE1, at);
    copy.check_place("the source", src, Memory::kL1, kBlock);
    copy.check_place("the target", dst, Memory::kBiasTable, kBiasBlock);
    copy.check_type(dst.type, {Type::kF32, Type::kI32});
    const bool widens = src.type == Type::kF16 && dst.type == Type::kF32;
    if (src.type != dst.type && !widens)
        copy.refuse(
            format("the bias table cannot turn %s into %s", name_of(src.type), name_of(dst.type)));
    if (!check_fields(copy, p)) return;
    if (p.blockCount > 1) unimplemented("a copy of several blocks to the bias table", at);

    const int64_t bytes = p.blockLen * kBiasBlock, count = bytes / size_of(src.type);
    const Operand from = copy.read(src, {0, bytes}), to = copy.write(dst, {0, count * 4});
    if (auto* program = copy.program()) program->load_table(timed(PIPE_MTE1), bytes, at.line);
    if (!widens) return copy_onto_core(copy, to, from);
    if (copy.computes) widen(src.type, from.data(), reinterpret_cast<float*>(to.data()), count);
    if (!copy.checks) return;
    resize_marks(to.marks(), 4, from.marks(), 2, count);
    to.shadow->summarise(to.region);
}

void copy_to_scale_buffer(const Local& dst, const Local& src, const DataCopyParams& p,
                          const Site& at) {
    Instruction copy("DataCopy", CoreKind::kCube, PIPE_FIX, at);
    copy.check_place("the source", src, Memory::kL1, kBlock);
    copy.check_place("the target", dst, Memory::kScaleBuffer, kScaleBlock);
    if (!check_fields(copy, p)) return;
    if (p.blockCount > 1) unimplemented("a copy of several blocks to the scale buffer", at);
    const Region bytes{0, p.blockLen * kScaleBlock};
    const Operand from = copy.read(src, bytes);
    copy_onto_core(copy, copy.write(dst, bytes), from);
    if (auto* program = copy.program()) program->load_table(timed(PIPE_FIX), bytes.length, at.line);
}

}  // namespace

void copy_in(const Local& dst, const Global& src, const DataCopyParams& p, const Site& at) {
    const bool to_ub = dst.memory == Memory::kUb;
    Instruction copy("DataCopy", to_ub ? CoreKind::kVector : CoreKind::kCube, PIPE_MTE2, at);
    copy.check_place("the target", dst, to_ub ? Memory::kUb : Memory::kL1, kBlock);
    if (!check_fields(copy, p)) return;
    const Operand from =
        copy.read(src, with_gaps(p.blockCount, p.blockLen * kBlock, p.srcStride * kBlock));
    const Operand to =
        copy.write(dst, with_gaps(p.blockCount, p.blockLen * kBlock, p.dstStride * kBlock));
    copy_onto_core(copy, to, from);
    if (auto* program = copy.program())
        program->read(timed(PIPE_MTE2), copy.transfer(from), at.line);
}

void copy_out(const Global& dst, const Local& src, const DataCopyParams& p, const Site& at) {
    const bool from_l1 = src.memory == Memory::kL1;
    Instruction copy("DataCopy", from_l1 ? CoreKind::kCube : CoreKind::kVector, PIPE_MTE3, at);
    copy.check_place("the source", src, from_l1 ? Memory::kL1 : Memory::kUb, kBlock);
    if (!check_fields(copy, p)) return;
    copy_off_core(copy, dst, with_gaps(p.blockCount, p.blockLen * kBlock, p.dstStride * kBlock),
                  src, with_gaps(p.blockCount, p.blockLen * kBlock, p.srcStride * kBlock));
}

void copy_local(const Local& dst, const Local& src, const DataCopyParams& p, const Site& at) {
    if (dst.memory == Memory::kBiasTable) return copy_to_bias_table(dst, src, p, at);
    if (dst.memory == Memory::kScaleBuffer) return copy_to_scale_buffer(dst, src, p, at);
    if (dst.memory != Memory::kUb || src.memory != Memory::kUb || dst.type != src.type) {
        unimplemented(
            format("DataCopy from %s to %s", spec_of(src.memory).name, spec_of(dst.memory).name)
                .c_str(),
            at);
    }
    Instruction copy("DataCopy", CoreKind::kVector, PIPE_V, at);
    copy.check_place("the source", src, Memory::kUb, kBlock);
    copy.check_place("the target", dst, Memory::kUb, kBlock);
    if (!check_fields(copy, p)) return;
    const Operand from =
        copy.read(src, with_gaps(p.blockCount, p.blockLen * kBlock, p.srcStride * kBlock));
    const Operand to =
        copy.write(dst, with_gaps(p.blockCount, p.blockLen * kBlock, p.dstStride * kBlock));
    copy_onto_core(copy, to, from);
    if (auto* program = copy.program())
        program->move(timed(PIPE_V), p.blockCount * p.blockLen * kBlock, at.line);
}

void copy_nd_to_nz(const Local& dst, const Global& src, const Nd2NzParams& p, const Site& at) {
    const bool to_ub = dst.memory == Memory::kUb;
    Instruction copy("DataCopy", to_ub ? CoreKind::kVector : CoreKind::kCube, PIPE_MTE2, at);
    copy.check_place("the target", dst, to_ub ? Memory::kUb : Memory::kL1, kBlock);
    if (!check_fields(copy, p, src.type)) return;
    const int64_t size = size_of(src.type);
    for (int64_t matrix = 0; matrix < p.ndNum; ++matrix) {
        const Operand from = copy.read(src, {matrix * p.srcNdMatrixStride * size, p.dValue * size,
                                             p.nValue, p.srcDValue * size});
        copy_matrix_to_nz(copy, dst, matrix * p.dstNzMatrixStride * size, from, p);
        if (auto* program = copy.program()) {
            timing::Transfer transfer = copy.transfer(from);
            transfer.converts = true;
            program->read(timed(PIPE_MTE2), transfer, at.line);
        }
    }
}

DataCopyExtParams widened(const DataCopyParams& p, const Site& at) {
    if (std::max({p.blockLen, p.srcStride, p.dstStride}) > UINT16_MAX)
        fail(at, "DataCopyPad: a field of DataCopyParams is over 65535; on a card it wraps");
    return {p.blockCount, p.blockLen, p.srcStride, p.dstStride, 0};
}

void set_pad_value(const void* value, Type type) {
    std::memcpy(&this_core().vector_state.pad_value.emplace(), value, size_of(type));
}

void copy_in_padded(const Local& dst, const Global& src, const DataCopyExtParams& p,
                    const AscendC::Padding& padding, const void* value, const Site& at) {
    if (dst.memory == Memory::kL1) unimplemented("DataCopyPad into L1", at);
    Instruction copy("DataCopyPad", CoreKind::kVector, PIPE_MTE2, at);
    const int64_t size = size_of(dst.type);
    copy.check_place("the target", dst, Memory::kUb, kBlock);
    copy.check_field("leftPadding", padding.leftPadding, 0, kBlock / size);
    copy.check_field("rightPadding", padding.rightPadding, 0, kBlock / size);
    if (!check_fields(copy, p, dst.type)) return;

    const int64_t left = padding.leftPadding * size;
    const int64_t padded = round_up(left + p.blockLen + padding.rightPadding * size, kBlock);
    const Operand from = copy.read(src, with_gaps(p.blockCount, p.blockLen, p.srcStride));
    const Operand rows = copy.write(dst, with_gaps(p.blockCount, padded, p.dstStride * kBlock));
    // Rows are filled up to whole blocks, with the value only if some padding was asked for.
    const std::optional<uint64_t>& preset = copy.core.vector_state.pad_value;
    if (!padding.isPad) value = preset ? &*preset : nullptr;
    const bool has_value = value && padding.leftPadding + padding.rightPadding > 0;
    for (int64_t row = 0; row < p.blockCount && padded > p.blockLen; ++row) {
        for (const Region& edge :
             {Region{rows.region.start(row), left},
              Region{rows.region.start(row) + left + p.blockLen, padded - left - p.blockLen}}) {
            const uint64_t poison = ~uint64_t{0};
            if (copy.computes)
                repeat_value(rows.memory + edge.begin, edge.length, has_value ? value : &poison,
                             size);
            if (!copy.checks) continue;
            std::memset(rows.shadow->expand(edge) + edge.begin,
                        has_value ? 0 : mark_of(Memory::kUb), edge.length);
            rows.shadow->summarise(edge);
        }
    }
    Operand to = rows;
    to.region.begin += left;
    to.region.length = p.blockLen;
    copy_onto_core(copy, to, from);
    if (auto* program = copy.program())
        program->read(timed(PIPE_MTE2), copy.transfer(from), at.line);
}

void copy_out_padded(const Global& dst, const Local& src, const DataCopyExtParams& p,
                     const Site& at) {
    Instruction copy("DataCopyPad", CoreKind::kVector, PIPE_MTE3, at);
    copy.check_place("the source", src, Memory::kUb, kBlock);
    if (!check_fields(copy, p, src.type)) return;
    const Region read{0, p.blockLen, p.blockCount,
                      round_up(p.blockLen, kBlock) + p.srcStride * kBlock};
    copy_off_core(copy, dst, with_gaps(p.blockCount, p.blockLen, p.dstStride), src, read);
}

void fill(const Local& dst, const AscendC::FillParams& p, const void* value, const Site& at) {
    const bool in_l0 = dst.memory == Memory::kL0A || dst.memory == Memory::kL0B;
    const pipe_t pipe = in_l0 ? PIPE_MTE1 : PIPE_MTE2;
    const int64_t unit = in_l0 ? kFractal : kBlock;
    Instruction fill("InitConstValue", CoreKind::kCube, pipe, at);
    fill.check_place("the target", dst, in_l0 ? dst.memory : Memory::kL1, unit);
    fill.check_type(dst.type, {Type::kI16, Type::kU16, Type::kF16, Type::kBf16, Type::kI32,
                               Type::kU32, Type::kF32});
    fill.check_field("repeatTimes", p.repeatTimes, 0, INT16_MAX);
    fill.check_field("blockNum", p.blockNum, 0, INT16_MAX);
    fill.check_field("dstGap", p.dstGap, 0, INT16_MAX);
    const Region region = with_gaps(p.repeatTimes, p.blockNum * unit, p.dstGap * unit);
    if (region.empty()) return;
    const Operand to = fill.write(dst, region);
    for (int64_t run = 0; run < region.count && fill.computes; ++run) {
        repeat_value(to.data() + region.start(run), region.length, value, size_of(dst.type));
    }
    if (fill.checks) to.shadow->make_sound(to.region);
    if (auto* program = fill.program())
        program->move(timed(pipe), region.count * region.length, at.line);
}

// The vendor's stores from a piece of UB that no buffer has, and does nothing on a cube core.
void fill(const Global& dst, int64_t count, const void* value, const Site& at) {
    if (!on_vector_core() || count == 0) return;
    Instruction fill("Fill", CoreKind::kVector, PIPE_MTE3, at);
    const int64_t size = size_of(dst.type);
    const Operand to = fill.write(dst, {0, count * size});
    const auto values = [&](int64_t, uint8_t* row) {
        repeat_value(row, count * size, value, size);
    };
    fill.store(to, dst.type, values, true, [](int64_t, Mark*) {});
    if (auto* program = fill.program())
        program->write(timed(PIPE_MTE3), fill.transfer(to), at.line);
    barrier(PIPE_MTE3, at);
}

}  // namespace emu
