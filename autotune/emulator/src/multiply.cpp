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
constexpr int kLanes = 16, kRows = 8;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRows = 4;
#elif defined(__ARM_NEON)
constexpr int kLanes = 4, kRows = 4;
#else
constexpr int kLanes = 4, kRows = 2;
#endif
constexpr int kVectors = 16 / kLanes;  // in a row of a strip

typedef float Floats __attribute__((vector_size(kLanes * 4)));
typedef uint32_t Words __attribute__((vector_size(kLanes * 4)));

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

template <class Sums>
void add_tile(uint8_t* c, const uint32_t* a, int64_t depth, const uint32_t* b) {
    Words sums[kRows * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) sums[i] = get<Words>(c, i);
    for (int64_t word = 0; word < depth; ++word) {
#pragma GCC unroll 16
        for (int i = 0; i < kRows * kVectors; ++i) {
            const Words left = Words{} + a[i / kVectors * depth + word];
            sums[i] =
                Sums::add_product(sums[i], left, get<Words>(b, word * kVectors + i % kVectors));
        }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows * kVectors; ++i) put(c, i, sums[i]);
}

// `widen(block, i)` gives the i-th of the kPerBlock elements in 32 bytes.
template <class Sums, int kPerBlock, class Widen>
void multiply_as(const Product& p, uint8_t* c, const uint8_t* a, const uint8_t* b, Widen widen) {
    using Wide = typename Sums::Wide;
    constexpr int kWordsPerBlock = kPerBlock * sizeof(Wide) / 4;
    const int64_t k_fractals = p.k_fractals(), depth = k_fractals * kWordsPerBlock,
                  rows = round_up(p.m, kRows);
    const auto widen_block = [&](uint32_t* __restrict to, const uint8_t* __restrict from,
                                 int64_t k_fractal) {
        for (int i = 0; i < kPerBlock; ++i) put<Wide>(to, i, widen(from, i));
        for (int64_t i = p.k - k_fractal * kPerBlock; i < kPerBlock; ++i) put<Wide>(to, i, 0);
    };

    thread_local std::vector<uint32_t> scratch;
    scratch.resize(std::max<size_t>(scratch.size(), (rows + 17) * depth + 16));
    uint32_t* strip_of_b = scratch.data() + -reinterpret_cast<uintptr_t>(scratch.data()) % 64 / 4;
    uint32_t* rows_of_a = strip_of_b + 16 * depth;

    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t f = 0; f < k_fractals; ++f)
            widen_block(rows_of_a + row * depth + f * kWordsPerBlock, a + p.a_offset(row, f), f);
    }
    for (int64_t strip = 0; strip < p.strips(); ++strip) {
        for (int64_t f = 0; f < k_fractals; ++f) {
            alignas(64) uint32_t columns[16 * kWordsPerBlock];
            const uint8_t* fractal = b + p.b_offset(strip * 16, f);
            for (int column = 0; column < 16; ++column)
                widen_block(columns + column * kWordsPerBlock, fractal + column * kBlock, f);
            transpose<uint32_t, 16, kWordsPerBlock>(strip_of_b + f * kWordsPerBlock * 16, columns);
        }
        for (int64_t row = 0; row < rows; row += kRows) {
            add_tile<Sums>(c + p.c_offset(row, strip), rows_of_a + row * depth, depth, strip_of_b);
        }
    }
}

}  // namespace

void multiply(const Product& p, uint8_t* c, const uint8_t* a, const uint8_t* b) {
    using Block = const uint8_t*;
    switch (p.type) {
        case Type::kI4:
            return multiply_as<IntegerSums, 64>(p, c, a, b,
                                                [](Block x, int i) { return int4_at(x, i); });
        case Type::kI8:
            return multiply_as<IntegerSums, 32>(p, c, a, b,
                                                [](Block x, int i) { return get<int8_t>(x, i); });
        case Type::kF16:
            return multiply_as<FloatSums, 16>(
                p, c, a, b, [](Block x, int i) { return from_f16(get<uint16_t>(x, i)); });
        case Type::kBf16:
            return multiply_as<FloatSums, 16>(
                p, c, a, b, [](Block x, int i) { return from_bf16(get<uint16_t>(x, i)); });
        default:
            return multiply_as<FloatSums, 8>(p, c, a, b, [hf32 = p.hf32](Block x, int i) {
                return hf32 ? round_to_hf32(get<float>(x, i)) : get<float>(x, i);
            });
    }
}

}  // namespace emu
