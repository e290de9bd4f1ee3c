// LoadData and LoadDataWithTranspose: fractals from L1 to L0A and L0B.
#include "ascendc/cube.h"
#include "instruction.h"
#include "transpose.h"

namespace emu {
namespace {

using AscendC::Load3dParams;

// Transposing takes a square of elements, which is one fractal of 16-bit types and two of the
// others: 8-bit ones above each other, 32-bit ones side by side. This makes fractal `part` of the
// transposed square from the fractals `first` and `second`.
void transpose_square(int64_t size, int64_t part, uint8_t* to, const uint8_t* first,
                      const uint8_t* second) {
    if (size == 2) return transpose<uint16_t, 16, 16>(to, first);
    uint8_t source[kFractal];
    if (size == 1) {
        for (int64_t row = 0; row < 2 * kFractalRows; ++row) {
            const uint8_t* fractal = row < kFractalRows ? first : second;
            std::memcpy(source + row * 16, fractal + row % kFractalRows * kBlock + part * 16, 16);
        }
        return transpose<uint8_t, 32, 16>(to, source);
    }
    transpose<uint32_t, 8, 8>(to, first + part * kFractal / 2);
    transpose<uint32_t, 8, 8>(to + kFractal / 2, second + part * kFractal / 2);
}

// The same for int4, whose square is four fractals above each other. Each byte that it makes comes
// from two rows. Those of values give a half each, and of marks the worse one counts.
void transpose_int4(int64_t part, uint8_t* to, const uint8_t* square, bool are_marks) {
    constexpr int kHalf = kFractalRows / 2;
    uint8_t even[kBlock * kHalf], odd[kBlock * kHalf];  // by pair of rows, then by byte
    for (int pair = 0; pair < kBlock; ++pair) {
        const uint8_t* upper = square + 2 * pair * kBlock + part * kHalf;
        for (int i = 0; i < kHalf; ++i) {
            const uint8_t first = upper[i], second = upper[kBlock + i];
            even[pair * kHalf + i] = are_marks ? std::max(first, second) : first & 15 | second << 4;
            odd[pair * kHalf + i] = are_marks ? std::max(first, second) : first >> 4 | second & 240;
        }
    }
    for (int i = 0; i < kHalf; ++i) {
        for (int pair = 0; pair < kBlock; ++pair) {
            to[2 * i * kBlock + pair] = even[pair * kHalf + i];
            to[(2 * i + 1) * kBlock + pair] = odd[pair * kHalf + i];
        }
    }
}

void check_operands(const Instruction& load, const Local& dst, const Local& src) {
    load.check_place("the source", src, Memory::kL1, kBlock);
    load.check_place("the target", dst, dst.memory == Memory::kL0B ? Memory::kL0B : Memory::kL0A,
                     kFractal);
    if (size_of(src.type) > 4)
        load.refuse(format("%s is not a legal type here", name_of(src.type)));
}

template <class Params>
void check_repeats(const Instruction& load, const Params& p) {
    load.check_field("startIndex", p.startIndex, 0, UINT16_MAX);
    load.check_field("repeatTimes", p.repeatTimes, 0, UINT8_MAX);
    load.check_field("srcStride", p.srcStride, 0, UINT16_MAX);
    load.check_field("dstGap", p.dstGap, 0, UINT16_MAX);
    load.check_field("addrMode", p.addrMode, 0, 0);
}

void record(const Instruction& load, const Local& dst, int64_t fractals) {
    timing::Program* program = load.program();
    if (!program) return;
    if (dst.memory == Memory::kL0A) return program->load_a(fractals * kFractal, load.at.line);
    program->load_b(fractals * kFractal, load.at.line);
}

// Returns the rows of the matrix in L1, or 0 if there is nothing to load.
int64_t check_window(const Instruction& load, const Load3dParams& p, int64_t size) {
    const int64_t c0 = kBlock / size, rows = load.core.feature_map_rows[p.fMatrixCtrl];
    const bool is_pointwise = p.strideW == 1 && p.strideH == 1 && p.filterW == 1 &&
                              p.filterH == 1 && p.dilationFilterW == 1 && p.dilationFilterH == 1 &&
                              !p.filterSizeW && !p.filterSizeH && !p.enSmallK;
    if (!is_pointwise) unimplemented("LoadData for convolutions other than 1 x 1", load.at);
    load.check_field("channelSize", p.channelSize, 0, UINT16_MAX);
    load.check_field("kExtension", p.kExtension, 0, UINT16_MAX);
    load.check_field("mExtension", p.mExtension, 0, UINT16_MAX);
    load.check_field("kStartPt", p.kStartPt, 0, UINT16_MAX);
    load.check_field("mStartPt", p.mStartPt, 0, INT16_MAX);
    if (rows < 0) load.refuse("SetFmatrix was not called for the side that fMatrixCtrl selects");
    if (rows == 0 || p.channelSize == 0 || p.kExtension == 0 || p.mExtension == 0) return 0;
    if (p.channelSize % c0)
        unimplemented("a channelSize that is not a whole number of fractals", load.at);

    const int64_t row_end = p.mStartPt + p.mExtension, column_end = p.kStartPt + p.kExtension;
    if (row_end > round_up(rows, kFractalRows) || column_end > p.channelSize) {
        load.refuse(format("the window ends at row %ld and column %ld of a %ld x %ld matrix",
                           row_end, column_end, rows, p.channelSize));
    }
    // The documents excuse a window at the matrix's edge; the vendor's argument checks do not.
    const bool ragged_rows = p.mStartPt % kFractalRows || p.mExtension % kFractalRows;
    if (p.kStartPt % c0 || p.kExtension % c0 || (ragged_rows && size < 4))
        load.refuse("the window is misaligned: it must be whole fractals");
    return rows;
}

}  // namespace

void load_2d(const Local& dst, const Local& src, const AscendC::LoadData2DParams& p,
             const Site& at) {
    Instruction load("LoadData", CoreKind::kCube, PIPE_MTE1, at);
    check_operands(load, dst, src);
    check_repeats(load, p);
    load.check_field("sid", p.sid, 0, 15);
    if (p.ifTranspose && size_of(src.type) != 2)
        load.refuse(format("ifTranspose takes 16-bit types, not %s", name_of(src.type)));
    if (p.repeatTimes == 0) return;

    const Operand from =
        load.read(src, {p.startIndex * kFractal, kFractal, p.repeatTimes, p.srcStride * kFractal});
    const Operand to = load.write(dst, {0, kFractal, p.repeatTimes, (1 + p.dstGap) * kFractal});
    load.move(to, from, [&](uint8_t* target, const uint8_t* source) {
        if (!p.ifTranspose) return copy_runs(target, to.region.stride, source, from.region);
        for (int64_t i = 0; i < p.repeatTimes; ++i) {
            transpose_square(2, 0, target + i * to.region.stride, source + i * from.region.stride,
                             nullptr);
        }
    });
    record(load, dst, p.repeatTimes);
}

void load_2d(const Local& dst, const Global& src, const AscendC::LoadData2DParams& p,
             const Site& at) {
    Instruction load("LoadData", CoreKind::kCube, PIPE_MTE2, at);
    const bool in_l0 = dst.memory == Memory::kL0A || dst.memory == Memory::kL0B;
    load.check_place("the target", dst, in_l0 ? dst.memory : Memory::kL1,
                     in_l0 ? kFractal : kBlock);
    check_repeats(load, p);
    if (p.ifTranspose) load.refuse("a load from global memory cannot transpose");
    if (src.type == Type::kI4) load.refuse("a load from global memory takes no int4b_t");
    if (p.repeatTimes == 0) return;

    const Operand from =
        load.read(src, {p.startIndex * kFractal, kFractal, p.repeatTimes, p.srcStride * kFractal});
    const Operand to = load.write(dst, {0, kFractal, p.repeatTimes, (1 + p.dstGap) * kFractal});
    load.move(to, from, [&](uint8_t* target, const uint8_t* source) {
        copy_runs(target, to.region.stride, source, from.region);
    });
    if (auto* program = load.program())
        program->read(timed(PIPE_MTE2), load.transfer(from), at.line);
}

void load_transposed(const Local& dst, const Local& src,
                     const AscendC::LoadData2dTransposeParams& p, const Site& at) {
    Instruction load("LoadDataWithTranspose", CoreKind::kCube, PIPE_MTE1, at);
    check_operands(load, dst, src);
    load.check_type(src.type, {Type::kI4, Type::kI8, Type::kU8, Type::kF16, Type::kBf16, Type::kI32,
                               Type::kU32, Type::kF32});
    const bool is_int4 = src.type == Type::kI4;
    if (is_int4 && dst.memory != Memory::kL0B) load.refuse("int4b_t is transposed only into L0B");
    check_repeats(load, p);
    load.check_field("dstFracGap", p.dstFracGap, 0, UINT16_MAX);
    if (p.repeatTimes == 0) return;

    // The vendor's Matmul lets the next such load overwrite this one's spare fractal.
    if (!load.core.session.is_strict) load.order_next();
    const int64_t size = size_of(src.type), parts = is_int4 ? 4 : size == 2 ? 1 : 2;
    const int64_t square = parts * kFractal;
    const Operand from =
        load.read(src, {p.startIndex * square, square, p.repeatTimes, p.srcStride * square});
    for (int64_t part = 0; part < parts; ++part) {
        const Operand to = load.write(dst, {part * (1 + p.dstFracGap) * kFractal, kFractal,
                                            p.repeatTimes, (1 + p.dstGap) * kFractal});
        load.move(to, from, [&](uint8_t* target, const uint8_t* source) {
            const bool are_marks = !load.computes || target != to.data();
            for (int64_t i = 0; i < p.repeatTimes; ++i, source += from.region.stride) {
                uint8_t* fractal = target + i * to.region.stride;
                if (is_int4) {
                    transpose_int4(part, fractal, source, are_marks);
                } else {
                    transpose_square(size, part, fractal, source, source + kFractal);
                }
            }
        });
    }
    record(load, dst, parts * p.repeatTimes);
}

void set_feature_map(int64_t height, int64_t width, const uint8_t* padding,
                     AscendC::FmatrixMode side, const Site& at) {
    if (std::min(height, width) < 0 || std::max(height, width) > INT16_MAX) {
        fail(at, "l1H and l1W are %ld and %ld, out of their range of 0 to %d", height, width,
             INT16_MAX);
    }
    if (get<uint32_t>(padding) != 0) unimplemented("LoadData with a padded feature map", at);
    this_core().feature_map_rows[static_cast<int>(side)] = height * width;
}

// As a 1 x 1 convolution this loads a window of an NZ matrix. L0A takes it as zZ, transposed or
// not. L0B takes it as nZ, which transposes each fractal but leaves it in its place.
void load_3d(const Local& dst, const Local& src, const Load3dParams& p, const Site& at) {
    Instruction load("LoadData", CoreKind::kCube, PIPE_MTE1, at);
    check_operands(load, dst, src);
    if (src.type == Type::kI4) unimplemented("a 3D LoadData of int4b_t", at);
    const int64_t size = size_of(src.type);
    const bool to_b = dst.memory == Memory::kL0B, transposes = to_b || p.enTranspose;
    if (transposes && size == 1)
        load.refuse(
            "LoadData3DParamsV2 cannot transpose an 8-bit type, and into L0B it always transposes");
    const int64_t pitch = check_window(load, p, size) * kBlock;
    if (pitch == 0) return;

    const int64_t down = ceil_div(p.mExtension, kFractalRows),
                  strips = ceil_div(p.kExtension * size, kBlock);
    const int64_t parts = transposes && size == 4 ? 2 : 1, across = ceil_div(strips, parts);
    const Operand from = load.read(src, {p.kStartPt * size / kBlock * pitch + p.mStartPt * kBlock,
                                         down * kFractal, strips, pitch});
    const Operand to = load.write(dst, {0, down * across * parts * kFractal});
    load.move(to, from, [&](uint8_t* target, const uint8_t* source) {
        for (int64_t row = 0; row < down * parts; ++row) {
            for (int64_t column = 0; column < across; ++column) {
                const uint8_t* first = source + column * parts * pitch + row / parts * kFractal;
                const uint8_t* second = column * parts + 1 < strips ? first + pitch : first;
                uint8_t* fractal = target + (transposes && !to_b ? column * down * parts + row
                                                                 : row * across + column) *
                                                kFractal;
                if (transposes) {
                    transpose_square(size, row % parts, fractal, first, second);
                } else {
                    std::memcpy(fractal, first, kFractal);
                }
            }
        }
    });
    record(load, dst, to.region.length / kFractal);
}

void load_3d(const Local& dst, const Local& src, const AscendC::LoadData3DParamsV2Pro& p,
             const Site& at) {
    const auto window = [&](int index) { return get<uint16_t>(&p.extConfig, index); };
    const auto filter = [&](int index) { return get<uint8_t>(&p.filterConfig, index); };
    const Load3dParams unpacked{{},
                                0,
                                0,
                                p.channelSize,
                                window(0),
                                window(1),
                                window(2),
                                window(3),
                                filter(0),
                                filter(1),
                                filter(2),
                                filter(3),
                                filter(4),
                                filter(5),
                                p.enTranspose,
                                p.enSmallK,
                                p.filterSizeW,
                                p.filterSizeH,
                                p.fMatrixCtrl};
    load_3d(dst, src, unpacked, at);
}

}  // namespace emu
