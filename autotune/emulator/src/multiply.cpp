// A register-blocked GEMM on the host's widest vectors. Operands are first widened into 32-bit
// words: one float, or as many integers as the host multiplies and sums in one lane.
#include "multiply.h"

#include <vector>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#endif

#include "transpose.h"

namespace emu {
namespace {

#if defined(__AVX512BW__)
constexpr int kLanes = 16, kRows = 8, kStrips = 3;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRows = 4, kStrips = 1;
#elif defined(__ARM_NEON)
constexpr int kLanes = 4, kRows = 4, kStrips = 1;
#else
constexpr int kLanes = 4, kRows = 2, kStrips = 1;
#endif
constexpr int kVectors = 16 / kLanes;  // in a row of a strip

typedef float Floats __attribute__((vector_size(kLanes * 4)));
typedef uint32_t Words __attribute__((vector_size(kLanes * 4)));
typedef uint16_t Halves __attribute__((vector_size(kLanes * 2)));

struct IntegerSums {
#if defined(__ARM_FEATURE_DOTPROD)
    using Wide = int8_t;
#else
    using Wide = int16_t;
#endif

    static Words add_product(Words sum, Words a, Words b) {
#if defined(__AVX512BW__) && defined(__AVX512VNNI__)
        return (Words)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#elif defined(__AVX512BW__)
        return sum + (Words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
        return sum + (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
        return sum + (Words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__ARM_FEATURE_DOTPROD)
        return (Words)vdotq_s32((int32x4_t)sum, (int8x16_t)a, (int8x16_t)b);
#else
        // Products of int8 values fit in 16 bits.
        return (Words)vpadalq_s16((int32x4_t)sum, vmulq_s16((int16x8_t)a, (int16x8_t)b));
#endif
    }
};

struct FloatSums {
    using Wide = float;
    static Words add_product(Words sum, Words a, Words b) {
        return (Words)((Floats)sum + (Floats)a * (Floats)b);
    }
};

// HF32's width is not documented for this chip; 10 mantissa bits is what TF32 keeps.
float round_to_hf32(float value) {
    const uint32_t bits = bit_cast<uint32_t>(value);
    return bit_cast<float>((bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu);
}

// kRows rows of kWidth strips. Each of their sums stays in a register.
template <class Sums, int kWidth>
void add_tile(uint8_t* c, int64_t c_pitch, const uint32_t* a, int64_t depth, const uint32_t* b) {
    constexpr int kAcross = kWidth * kVectors;
    const auto place = [&](int row, int i) {
        return c + i / kVectors * c_pitch + row * kL0cRow + i % kVectors * sizeof(Words);
    };
    Words sums[kRows * kAcross];
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kAcross; ++i) {
        sums[i] = get<Words>(place(i / kAcross, i % kAcross));
        __builtin_prefetch(place(i / kAcross + kRows, i % kAcross));
    }
#pragma GCC unroll 2
    for (int64_t word = 0; word < depth; ++word) {
#pragma GCC unroll 32
        for (int i = 0; i < kRows * kAcross; ++i) {
            const Words left = Words{} + a[i / kAcross * depth + word];
            const uint32_t* strip = b + i % kAcross / kVectors * 16 * depth;
            sums[i] =
                Sums::add_product(sums[i], left, get<Words>(strip, word * kVectors + i % kVectors));
        }
    }
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kAcross; ++i) put(place(i / kAcross, i % kAcross), 0, sums[i]);
}

// Widens 32-byte blocks, of which `count` elements lie before the end of K. `element(block, i)`
// gives the i-th of a block's kPerBlock.
template <class Wide, int kPerBlock, class Element>
struct Widener {
    static constexpr int kWords = kPerBlock * sizeof(Wide) / 4;

    void row(uint32_t* __restrict to, const uint8_t* __restrict block, int64_t count) const {
        for (int i = 0; i < kPerBlock; ++i) put<Wide>(to, i, element(block, i));
        for (int64_t i = count; i < kPerBlock; ++i) put<Wide>(to, i, 0);
    }
    // A fractal of B, with the words of its 16 columns side by side.
    void columns(uint32_t* to, const uint8_t* fractal, int64_t count) const {
        alignas(64) uint32_t words[16 * kWords];
        for (int i = 0; i < 16; ++i) row(words + i * kWords, fractal + i * kBlock, count);
        transpose<uint32_t, 16, kWords>(to, words);
    }

    Element element;
};

template <class Wide, int kPerBlock, class Element>
Widener<Wide, kPerBlock, Element> widener(Element element) {
    return {element};
}

// The same for 16-bit floats, which is quicker on whole vectors and with B transposed in pairs.
template <Type kType>
struct HalfWidener {
    static constexpr int kWords = 16;

    static Words widen(Words bits) {
        if (kType == Type::kBf16) return bits << 16;
        const Words magnitude = (bits & 0x7fff) << 13, sign = (bits & 0x8000) << 16;
        const Words is_special = (Words)(magnitude >= 0x7c00 << 13);
        return (Words)((Floats)magnitude * 0x1p112f) | (is_special & 0x7f800000) | sign;
    }
    void row(uint32_t* to, const uint8_t* block, int64_t count) const {
        for (int i = 0; i < kVectors; ++i)
            put(to, i, widen(__builtin_convertvector(get<Halves>(block, i), Words)));
        if (count < kWords) std::fill(to + count, to + kWords, 0);
    }
    void columns(uint32_t* to, const uint8_t* fractal, int64_t count) const {
        alignas(64) uint32_t pairs[8 * 16];
        transpose<uint32_t, 16, 8>(pairs, fractal);
        for (int i = 0; i < 8 * kVectors; ++i) {
            const int place = i + i / kVectors * kVectors;
            put(to, place, widen(get<Words>(pairs, i)));
            put(to, place + kVectors, widen(get<Words>(pairs, i) >> 16));
        }
        if (count < kWords) std::fill(to + 16 * count, to + 16 * kWords, 0);
    }
};

template <class Sums, class Widen>
void multiply_as(const Product& p, uint8_t* c, const uint8_t* a, const uint8_t* b, Widen widen) {
    constexpr int kPerBlock = Widen::kWords * 4 / sizeof(typename Sums::Wide);
    const int64_t k_fractals = p.k_fractals(), depth = k_fractals * Widen::kWords,
                  rows = round_up(p.m, kRows);
    thread_local std::vector<uint32_t> scratch;
    scratch.resize(std::max<size_t>(scratch.size(), (rows + 16 * kStrips + 1) * depth + 16));
    uint32_t* strips_of_b = scratch.data() + -reinterpret_cast<uintptr_t>(scratch.data()) % 64 / 4;
    uint32_t* rows_of_a = strips_of_b + 16 * kStrips * depth;

    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t f = 0; f < k_fractals; ++f) {
            widen.row(rows_of_a + row * depth + f * Widen::kWords, a + p.a_offset(row, f),
                      p.k - f * kPerBlock);
        }
    }
    for (int64_t first = 0; first < p.strips(); first += kStrips) {
        const int64_t width = std::min<int64_t>(kStrips, p.strips() - first);
        for (int64_t strip = 0; strip < width; ++strip) {
            for (int64_t f = 0; f < k_fractals; ++f) {
                widen.columns(strips_of_b + 16 * (strip * depth + f * Widen::kWords),
                              b + p.b_offset((first + strip) * 16, f), p.k - f * kPerBlock);
            }
        }
        const auto add = width == 1   ? add_tile<Sums, 1>
                         : width == 2 ? add_tile<Sums, 2>
                                      : add_tile<Sums, kStrips>;
        for (int64_t row = 0; row < rows; row += kRows) {
            add(c + p.c_offset(row, first), p.c_offset(0, 1), rows_of_a + row * depth, depth,
                strips_of_b);
        }
    }
}

}  // namespace

void multiply(const Product& p, uint8_t* c, const uint8_t* a, const uint8_t* b) {
    using Block = const uint8_t*;
    using Integer = IntegerSums::Wide;
    const auto int4 = [](Block x, int i) { return int4_at(x, i); };
    const auto int8 = [](Block x, int i) { return get<int8_t>(x, i); };
    const auto fp32 = [hf32 = p.hf32](Block x, int i) {
        return hf32 ? round_to_hf32(get<float>(x, i)) : get<float>(x, i);
    };
    switch (p.type) {
        case Type::kI4:
            return multiply_as<IntegerSums>(p, c, a, b, widener<Integer, 64>(int4));
        case Type::kI8:
            return multiply_as<IntegerSums>(p, c, a, b, widener<Integer, 32>(int8));
        case Type::kF16:
            return multiply_as<FloatSums>(p, c, a, b, HalfWidener<Type::kF16>());
        case Type::kBf16:
            return multiply_as<FloatSums>(p, c, a, b, HalfWidener<Type::kBf16>());
        default:
            return multiply_as<FloatSums>(p, c, a, b, widener<float, 8>(fp32));
    }
}

}  // namespace emu
