// Element types and conversions between them. They are free of branches, so that loops vectorise.
#pragma once

#include <cstring>
#include <initializer_list>

#include "ascendc/types.h"

namespace emu {

constexpr int64_t size_of(Type type) {
    return type <= Type::kU8 ? 1 : type <= Type::kBf16 ? 2 : type <= Type::kF32 ? 4 : 8;
}

inline const char* name_of(Type type) {
    static const char* const names[] = {"int4b_t", "int8_t",     "uint8_t",  "int16_t",  "uint16_t",
                                        "half",    "bfloat16_t", "int32_t",  "uint32_t", "float",
                                        "int64_t", "uint64_t",   "this type"};
    return names[static_cast<int>(type)];
}

template <class T>
constexpr bool is_one_of(T value, std::initializer_list<T> choices) {
    for (const T choice : choices) {
        if (value == choice) return true;
    }
    return false;
}

// Element `index` of an array of any alignment.
template <class T>
T get(const void* array, int64_t index = 0) {
    T value;
    std::memcpy(&value, static_cast<const uint8_t*>(array) + index * sizeof(T), sizeof(T));
    return value;
}

// Of two in a byte, the first has the low bits.
inline int int4_at(const uint8_t* array, int64_t index) {
    return (array[index >> 1] >> (index & 1) * 4 & 15 ^ 8) - 8;
}

template <class T>
void put(void* array, int64_t index, T value) {
    std::memcpy(static_cast<uint8_t*>(array) + index * sizeof(T), &value, sizeof(T));
}

template <class To, class From>
To bit_cast(From value) {
    static_assert(sizeof(To) == sizeof(From));
    return get<To>(&value);
}

inline uint32_t select(bool condition, uint32_t yes, uint32_t no) {
    const uint32_t mask = -static_cast<uint32_t>(condition);
    return (yes & mask) | (no & ~mask);
}

inline float from_bf16(uint16_t bits) { return bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bf16(float value) {
    const uint32_t bits = bit_cast<uint32_t>(value);
    const uint32_t nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return select((bits & 0x7fffffff) > 0x7f800000, 0x7fc0, nearest_even);
}

constexpr uint32_t kHalfBias = (127 - 15) << 23;

inline float from_f16(uint16_t bits) {
    const uint32_t magnitude = bits & 0x7fff;
    const uint32_t normal =
        (magnitude << 13) + select(magnitude >= 0x7c00, 2 * kHalfBias, kHalfBias);
    const uint32_t subnormal = bit_cast<uint32_t>(static_cast<int32_t>(magnitude) * 0x1p-24f);
    return bit_cast<float>(select(magnitude < 0x400, subnormal, normal) | (bits & 0x8000u) << 16);
}

inline uint16_t to_f16(float value) {
    const uint32_t bits = bit_cast<uint32_t>(value), magnitude = bits & 0x7fffffff;
    const uint32_t normal = (magnitude - kHalfBias + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so this addition does the rounding.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
    const uint32_t finite = select(magnitude < 0x38800000, subnormal, normal);
    const uint32_t infinite = select(magnitude > 0x7f800000, 0x7e00, 0x7c00);
    return select(magnitude < 0x47800000, finite, infinite) | (bits >> 16 & 0x8000);
}

// Rounds to nearest even, and saturates.
inline int32_t to_integer(float value, float low, float high) {
    const float above_low = value > low ? value : low;
    return static_cast<int32_t>(__builtin_rintf(above_low < high ? above_low : high));
}

// Converts `count` elements to float and back. Narrowing rounds to nearest even; integers saturate.
void widen(Type type, const void* from, float* to, int64_t count);
void narrow(Type type, const float* from, void* to, int64_t count);

void repeat_value(uint8_t* to, int64_t bytes, const void* value, int64_t value_bytes);

enum class Arithmetic : uint8_t { kAdd, kSub, kMul, kMax, kMin };

// to[i] = op(left[i], right[i]), where `to` may be either input. Integers wrap.
void combine(Arithmetic op, Type type, void* to, const void* left, const void* right,
             int64_t count);

}  // namespace emu
