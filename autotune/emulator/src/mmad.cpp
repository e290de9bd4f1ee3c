// Mmad: its checks, where its sums start from, and which of them unwritten data spoils.
#include "ascendc/cube.h"
#include "instruction.h"
#include "multiply.h"

namespace emu {
namespace {

constexpr int64_t kSelfOrderingFractals =
    10;  // from this size on, the hardware orders accumulation

void check_operands(const Instruction& mmad, const Local& c, const Local& a, const Local& b,
                    const Local* bias) {
    mmad.check_place("the result", c, Memory::kL0C, 1024);
    mmad.check_place("the left matrix", a, Memory::kL0A, kFractal);
    mmad.check_place("the right matrix", b, Memory::kL0B, kFractal);
    if (bias) mmad.check_place("the bias", *bias, Memory::kBiasTable, 128);
    const Type sum = is_one_of(a.type, {Type::kI4, Type::kI8}) ? Type::kI32 : Type::kF32;
    if (!is_one_of(a.type, {Type::kI4, Type::kI8, Type::kF16, Type::kBf16, Type::kF32}) ||
        b.type != a.type || c.type != sum) {
        mmad.refuse(format("%s x %s -> %s is not a legal type combination", name_of(a.type),
                           name_of(b.type), name_of(c.type)));
    }
    if (bias) mmad.check_type(bias->type, {sum});
}

// Sets every row of the result to the bias. Works on values and on marks.
void spread_bias(const Product& p, uint8_t* c, const uint8_t* bias) {
    for (int64_t strip = 0; strip < p.strips(); ++strip) {
        for (int64_t row = 0; row < p.padded_m(); ++row)
            std::memcpy(c + p.c_offset(row, strip), bias + strip * kL0cRow, kL0cRow);
    }
}

// The worst mark among the k elements of a row of A or a column of B.
template <class Offset>
Mark mark_along_k(const Product& p, const Operand& matrix, Offset offset_of) {
    Mark mark = 0;
    for (int64_t f = 0; f < p.k_fractals() && mark == 0; ++f) {
        mark = matrix.shadow->worst_mark(matrix.region.begin + offset_of(f),
                                         std::min(kBlock, p.k_bytes() - f * kBlock));
    }
    return mark;
}

// A sum is spoilt if its row or its column is, or if it lies in the padding past m or n.
void spoil_sums(const Product& p, const Operand& c, const Operand& a, const Operand& b) {
    const bool is_a_sound = a.is_sound(), is_b_sound = b.is_sound();
    if (is_a_sound && is_b_sound && p.m == p.padded_m() && p.n % 16 == 0) return;
    const Mark padding = mark_of(Memory::kL0C);

    for (int64_t row = 0; row < p.padded_m(); ++row) {
        const Mark mark = row >= p.m ? padding
                          : is_a_sound
                              ? 0
                              : mark_along_k(p, a, [&](int64_t f) { return p.a_offset(row, f); });
        if (mark)
            c.shadow->fill_blocks(
                {c.region.begin + p.c_offset(row, 0), kL0cRow, p.strips(), p.c_offset(0, 1)}, mark);
    }
    for (int64_t strip = 0; strip < p.strips(); ++strip) {
        Mark columns[kL0cRow], any = 0;
        for (int64_t i = 0, column = strip * 16; i < 16; ++i, ++column) {
            const Mark mark =
                column >= p.n ? padding
                : is_b_sound  ? 0
                             : mark_along_k(p, b, [&](int64_t f) { return p.b_offset(column, f); });
            std::memset(columns + 4 * i, mark, 4);
            any |= mark;
        }
        if (!any) continue;
        const Region cells{c.region.begin + p.c_offset(0, strip), p.m * kL0cRow};
        Mark* marks = c.shadow->expand(cells) + cells.begin;
        for (int64_t row = 0; row < p.m; ++row, marks += kL0cRow) {
            for (int64_t i = 0; i < kL0cRow; ++i) marks[i] = std::max(marks[i], columns[i]);
        }
        c.shadow->summarise(cells);
    }
}

}  // namespace

void mmad(const Local& c, const Local& a, const Local& b, const Local* bias,
          const AscendC::MmadParams& params, const Site& at) {
    Instruction mmad("Mmad", CoreKind::kCube, PIPE_M, at);
    check_operands(mmad, c, a, b, bias);
    mmad.check_field("m", params.m, 0, 4095);
    mmad.check_field("n", params.n, 0, 4095);
    mmad.check_field("k", params.k, 0, 4095);
    if (a.type == Type::kI4 && params.k % 2) mmad.refuse("k must be even for int4b_t");
    if (params.m == 0 || params.n == 0 || params.k == 0) return;
    const bool clears = params.cmatrixInitVal && (bias || !params.isBias);
    const Local table{Memory::kBiasTable, c.type, 0, spec_of(Memory::kBiasTable).bytes};
    if (!bias && params.cmatrixSource) bias = &table;

    Product p{a.type, params.m, params.n, params.k, 0, mmad.core.hf32 && a.type == Type::kF32};
    p.a_row_fractals =
        round_up(p.k_fractals(), params.kDirectionAlign && a.type == Type::kF32 ? 2 : 1);
    const Region a_rows{0, p.k_fractals() * kFractal, p.padded_m() / kFractalRows,
                        p.a_row_fractals * kFractal};
    const Operand left = mmad.read(a, p.m == 1 ? Region{0, p.k_fractals() * kBlock} : a_rows);
    const Operand right = mmad.read(b, {0, p.b_offset(0, p.k_fractals())});
    const Region result{0, p.c_offset(0, p.strips())};
    mmad.use_unit_flag(params.unitFlag, c, result);
    if (p.m / 16 * (p.n / 16) >= kSelfOrderingFractals) mmad.order_next();
    const bool adds_bias = bias && !clears;
    const Operand biases = adds_bias ? mmad.read(*bias, {0, p.strips() * kL0cRow}) : Operand{};
    const Operand sums = mmad.write(c, result);

    if (clears) {
        if (mmad.computes) std::memset(sums.data(), 0, result.length);
        if (mmad.checks) sums.shadow->make_sound(sums.region);
    } else if (adds_bias) {
        mmad.move(sums, biases,
                  [&](uint8_t* to, const uint8_t* from) { spread_bias(p, to, from); });
    }
    if (mmad.computes) multiply(p, sums.data(), left.data(), right.data());
    if (mmad.checks) spoil_sums(p, sums, left, right);
    if (auto* program = mmad.program()) {
        const int64_t size = p.hf32 ? 2 : size_of(p.type);  // HF32 takes one cycle a fractal
        program->mmad(p.m, p.n, p.k_bytes() / size, size, c.offset, params.unitFlag, at.line);
    }
}

}  // namespace emu
