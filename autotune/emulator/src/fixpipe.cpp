// Fixpipe: sums from L0C to global memory, scaled, rectified and converted on the way.
#include "ascendc/cube.h"
#include "instruction.h"
#include "multiply.h"

namespace emu {
namespace {

using AscendC::FixpipeParamsV220;

constexpr int64_t kMaxColumns = 4096;

const char* name_of_mode(QuantMode_t mode) {
    static const char* const names[] = {"NoQuant", "F322F16",     "F322BF16",
                                        "DEQF16",  "VDEQF16",     "REQ8",
                                        "VREQ8",   "QF322B8_PRE", "VQF322B8_PRE"};
    return names[mode];
}

bool is_per_column(QuantMode_t mode) { return is_one_of(mode, {VDEQF16, VREQ8, VQF322B8_PRE}); }
bool is_scaled(QuantMode_t mode) { return !is_one_of(mode, {NoQuant, F322F16, F322BF16}); }

bool can_convert(QuantMode_t mode, Type from, Type to) {
    switch (mode) {
        case NoQuant:
            return from == to && (from == Type::kF32 || from == Type::kI32);
        case F322F16:
            return from == Type::kF32 && to == Type::kF16;
        case F322BF16:
            return from == Type::kF32 && to == Type::kBf16;
        case DEQF16:
        case VDEQF16:
            return from == Type::kI32 && to == Type::kF16;
        case REQ8:
        case VREQ8:
            return from == Type::kI32 && size_of(to) == 1;
        default:
            return from == Type::kF32 && size_of(to) == 1;
    }
}

void check_fields(const Instruction& store, const FixpipeParamsV220& p, bool is_nz, Type from,
                  Type to, bool has_scales) {
    store.check_field("nSize", p.nSize, 0, kMaxColumns - 1);
    store.check_field("mSize", p.mSize, 0, is_nz ? UINT16_MAX : 8192);
    store.check_field("srcStride", p.srcStride, 0, UINT16_MAX);
    store.check_field("dstStride", p.dstStride, 1, UINT32_MAX);
    store.check_field("ndNum", p.ndNum, 0, UINT16_MAX);
    if (!can_convert(p.quantPre, from, to)) {
        store.refuse(format("quantPre %s is not a legal mode for %s -> %s",
                            name_of_mode(p.quantPre), name_of(from), name_of(to)));
    }
    if (has_scales != is_per_column(p.quantPre)) {
        store.refuse(format("quantPre %s %s a tensor of scales", name_of_mode(p.quantPre),
                            has_scales ? "cannot take" : "needs"));
    }
    if (!is_nz && p.ndNum > 1) {
        store.check_field("srcNdStride", p.srcNdStride, 1, 512);
        store.check_field("dstNdStride", p.dstNdStride, 1, UINT16_MAX);
    }
    if (p.isChannelSplit || (is_nz && size_of(to) == 1))
        unimplemented("Fixpipe that splits or merges channels", store.at);
    if (is_nz && p.nSize % 16)
        store.refuse(format("nSize is %ld; NZ output takes a multiple of 16", p.nSize));
}

// Turns sums into the output type, with the formulas of the vendor's samples.
class Converter {
  public:
    Converter(const FixpipeParamsV220& p, Type from, Type to)
        : from_(from), to_(to), relu_(p.reluEn) {}

    // Unpacks one column's 64-bit scale.
    void add_scale(const Instruction& store, uint64_t packed, bool is_used) {
        const float factor = bit_cast<float>(static_cast<uint32_t>(packed) & ~0x1fffu);
        if (is_used && factor != 0 && !__builtin_isnormal(factor))
            store.refuse(
                format("the scale 0x%lx is not set, or is infinite, NaN or subnormal", packed));
        if (is_used && from_ == Type::kI32 && (packed >> 36 & 1))
            unimplemented("a Fixpipe scale with a shift", store.at);
        factors_.push_back(factor);
        offsets_.push_back(static_cast<int64_t>(packed << 18) >> 55);
        lows_.push_back(packed >> 46 & 1 ? -128 : 0);
    }

    // `sums` holds the columns from `first` on, and is overwritten.
    void convert(uint8_t* to, float* sums, int64_t first, int64_t count) const {
        if (to_ == Type::kI32) {
            for (int64_t i = 0; i < count; ++i)
                put(to, i, std::max(get<int32_t>(sums, i), relu_ ? 0 : INT32_MIN));
            return;
        }
        if (from_ == Type::kI32) widen(from_, sums, sums, count);
        for (int64_t i = 0; i < count && relu_; ++i) sums[i] = sums[i] < 0 ? 0 : sums[i];
        for (int64_t i = 0; i < count && !factors_.empty(); ++i) sums[i] *= factors_[first + i];
        if (size_of(to_) > 1) return narrow(to_, sums, to, count);
        for (int64_t i = 0; i < count; ++i) {
            const int32_t low = lows_[first + i];
            to[i] =
                std::clamp(to_integer(sums[i], -256, 255) + offsets_[first + i], low, low + 255);
        }
    }

  private:
    Type from_, to_;
    bool relu_;
    std::vector<float> factors_;
    std::vector<int32_t> offsets_, lows_;
};

// The shape of one Fixpipe. A run of the output is a row, or for NZ a strip of 16 columns.
struct Tile {
    bool is_nz;
    int64_t rows, columns, strip_stride;

    // Calls visit(row of sums, first column, columns, element of the run) for each row of `run`.
    template <class Visit>
    void for_rows(const uint8_t* l0c, int64_t run, Visit visit) const {
        alignas(64) float sums[kMaxColumns];
        if (!is_nz) {
            for (int64_t strip = 0; strip * 16 < columns; ++strip)
                std::memcpy(sums + strip * 16, l0c + strip * strip_stride + run * kL0cRow, kL0cRow);
            return visit(sums, 0, columns, 0);
        }
        for (int64_t row = 0; row < rows; ++row) {
            std::memcpy(sums, l0c + run * strip_stride + row * kL0cRow, kL0cRow);
            visit(sums, run * 16, 16, row * 16);
        }
    }
};

void store_matrix(Instruction& store, const Global& dst, const Local& src, const Local* scales,
                  const Tile& tile, const FixpipeParamsV220& p) {
    const int64_t size = size_of(dst.type), strips = ceil_div(p.nSize, 16);
    const Operand table = scales ? store.read(*scales, {0, strips * 16 * 8}) : Operand{};
    store.use_unit_flag(p.unitFlag, src,
                        {0, round_up(p.mSize, kFractalRows) * kL0cRow, strips, tile.strip_stride});
    const Operand from = store.read(src, {0, p.mSize * kL0cRow, strips, tile.strip_stride});
    const Operand to =
        store.write(dst, tile.is_nz ? Region{0, p.mSize * 16 * size, strips, p.dstStride * kBlock}
                                    : Region{0, p.nSize * size, p.mSize, p.dstStride * size});
    if (tile.is_nz && to.region.begin % kBlock) {
        store.refuse(format("NZ output is misaligned: byte %ld of %s is not a multiple of %ld",
                            to.region.begin, to.buffer->name, kBlock));
    }

    const Mark* table_marks = store.checks && !table.is_sound() ? table.marks() : nullptr;
    const auto mark_of_scale = [&](int64_t column) {
        return table_marks
                   ? *std::max_element(table_marks + 8 * column, table_marks + 8 * column + 8)
                   : Mark{0};
    };
    Converter converter(p, src.type, dst.type);
    for (int64_t column = 0; column < p.nSize && store.computes && is_scaled(p.quantPre);
         ++column) {
        converter.add_scale(store, scales ? get<uint64_t>(table.data(), column) : p.deqScalar,
                            mark_of_scale(column) == 0);
    }
    const auto values = [&](int64_t run, uint8_t* out) {
        tile.for_rows(from.data(), run,
                      [&](float* sums, int64_t first, int64_t count, int64_t element) {
                          converter.convert(out + element * size, sums, first, count);
                      });
    };

    const bool is_sound = !store.checks || (from.is_sound() && !table_marks);
    const Mark* sum_marks = is_sound ? nullptr : from.marks();
    const auto marks = [&](int64_t run, Mark* out) {
        tile.for_rows(
            sum_marks, run, [&](const float* sums, int64_t first, int64_t count, int64_t element) {
                // NZ output cannot leave out the padding of its last strip, and where that starts
                // is unknown.
                const int64_t real = tile.is_nz && run == strips - 1 && !to.shadow ? 1 : count;
                for (int64_t i = 0; i < count; ++i) {
                    const Mark mark =
                        i < real ? std::max(get<Mark>(sums, 4 * i), mark_of_scale(first + i)) : 0;
                    std::fill_n(out + (element + i) * size, size, mark);
                }
            });
    };
    store.store(to, dst.type, values, is_sound, marks);

    if (auto* program = store.program()) {
        if (scales && scales->memory == Memory::kL1)
            program->load_table(timed(PIPE_FIX), table.region.length, store.at.line);
        timing::Transfer transfer = store.transfer(to);
        transfer.core_bytes = strips * from.region.length;
        transfer.converts = !tile.is_nz;
        program->fixpipe(transfer, src.offset, p.unitFlag, store.at.line);
    }
}

void store_matrices(Instruction& store, Global dst, Local src, const Local* scales, bool is_nz,
                    const FixpipeParamsV220& p) {
    store.check_place("the source", src, Memory::kL0C, kL0cRow);
    check_fields(store, p, is_nz, src.type, dst.type, scales);
    if (p.mSize == 0 || p.nSize == 0 || p.ndNum == 0) return;
    for (int64_t matrix = 0; matrix < (is_nz ? 1 : p.ndNum); ++matrix) {
        store_matrix(store, dst, src, scales, {is_nz, p.mSize, p.nSize, p.srcStride * kL0cRow}, p);
        src.offset += p.srcNdStride * kFractalRows * kL0cRow;
        dst.offset += p.dstNdStride * size_of(dst.type);
    }
}

}  // namespace

void fixpipe(const Global& dst, const Local& src, const Local* scales, AscendC::CO2Layout layout,
             const FixpipeParamsV220& p, const Site& at) {
    this_core().pipes.barrier(PIPE_FIX);  // the vendor's wrapper issues one
    Instruction store("Fixpipe", CoreKind::kCube, PIPE_FIX, at);
    if (layout == AscendC::CO2Layout::COLUMN_MAJOR)
        store.refuse("this chip has no column-major form");
    if (scales) store.check_place("the scale tensor", *scales, Memory::kL1, kBlock);
    store_matrices(store, dst, src, scales, layout == AscendC::CO2Layout::NZ, p);
}

FixpipeRegisters& fixpipe_registers() { return this_core().fixpipe_registers; }

void copy_from_l0c(const Global& dst, const Local& src, const AscendC::DataCopyCO12DstParams& p,
                   const Site& at) {
    Instruction store("DataCopy", CoreKind::kCube, PIPE_FIX, at);
    const FixpipeRegisters& set = store.core.fixpipe_registers;
    if (p.reluPre > 1) unimplemented("a ReLU with a slope on the way out of L0C", at);
    if (p.nz2ndEn && set.matrices < 0) store.refuse("nz2ndEn needs SetFixpipeNz2ndFlag first");
    const Local* scales = is_per_column(p.quantPre) ? &set.scales : nullptr;
    if (scales)
        store.check_place("the tensor of SetFixPipeConfig", *scales, Memory::kScaleBuffer, 128);
    store_matrices(store, dst, src, scales, !p.nz2ndEn,
                   {p.nSize, p.mSize, p.srcStride, p.dstStride, p.reluPre == 1, p.quantPre,
                    set.scale, p.nz2ndEn ? set.matrices : 1, set.src_matrix_stride,
                    set.dst_matrix_stride, p.unitFlag, p.channelSplit});
}

}  // namespace emu
