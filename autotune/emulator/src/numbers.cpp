#include "numbers.h"

namespace emu {
namespace {

template <class From, class To, class Convert>
void convert(const void* from, void* to, int64_t count, Convert one) {
    for (int64_t i = 0; i < count; ++i) put<To>(to, i, one(get<From>(from, i)));
}

// Sums and products are taken in `Wide`, for which overflow is defined.
template <class T, class Wide>
void combine_as(Arithmetic op, void* to, const void* left, const void* right, int64_t count) {
    const auto each = [=](auto one) {
        for (int64_t i = 0; i < count; ++i) put<T>(to, i, one(get<T>(left, i), get<T>(right, i)));
    };
    switch (op) {
        case Arithmetic::kAdd:
            return each([](Wide a, Wide b) { return a + b; });
        case Arithmetic::kSub:
            return each([](Wide a, Wide b) { return a - b; });
        case Arithmetic::kMul:
            return each([](Wide a, Wide b) { return a * b; });
        case Arithmetic::kMax:
            return each([](T a, T b) { return a > b || a != a ? a : b; });
        case Arithmetic::kMin:
            return each([](T a, T b) { return a < b || a != a ? a : b; });
    }
}

void combine_float16(Arithmetic op, Type type, void* to, const void* left, const void* right,
                     int64_t count) {
    constexpr int64_t kChunk = 256;
    float a[kChunk], b[kChunk];
    for (int64_t done = 0; done < count; done += kChunk) {
        const int64_t chunk = count - done < kChunk ? count - done : kChunk;
        widen(type, static_cast<const uint8_t*>(left) + 2 * done, a, chunk);
        widen(type, static_cast<const uint8_t*>(right) + 2 * done, b, chunk);
        combine_as<float, float>(op, a, a, b, chunk);
        narrow(type, a, static_cast<uint8_t*>(to) + 2 * done, chunk);
    }
}

}  // namespace

void widen(Type type, const void* from, float* to, int64_t count) {
    const auto plain = [](auto value) { return static_cast<float>(value); };
    switch (type) {
        case Type::kF16:
            return convert<uint16_t, float>(from, to, count,
                                            [](uint16_t x) { return from_f16(x); });
        case Type::kBf16:
            return convert<uint16_t, float>(from, to, count,
                                            [](uint16_t x) { return from_bf16(x); });
        case Type::kI8:
            return convert<int8_t, float>(from, to, count, plain);
        case Type::kI32:
            return convert<int32_t, float>(from, to, count, plain);
        default:
            std::memmove(to, from, count * sizeof(float));
    }
}

void narrow(Type type, const float* from, void* to, int64_t count) {
    switch (type) {
        case Type::kF16:
            return convert<float, uint16_t>(from, to, count, [](float x) { return to_f16(x); });
        case Type::kBf16:
            return convert<float, uint16_t>(from, to, count, [](float x) { return to_bf16(x); });
        case Type::kI8:
            return convert<float, int8_t>(from, to, count,
                                          [](float x) { return to_integer(x, -128, 127); });
        case Type::kI32:
            return convert<float, int32_t>(from, to, count, [](float x) {
                return x >= 0x1p31f ? INT32_MAX : to_integer(x, -0x1p31f, 0x1p31f);
            });
        default:
            std::memmove(to, from, count * sizeof(float));
    }
}

void combine(Arithmetic op, Type type, void* to, const void* left, const void* right,
             int64_t count) {
    switch (type) {
        case Type::kF32:
            return combine_as<float, float>(op, to, left, right, count);
        case Type::kI32:
            return combine_as<int32_t, uint32_t>(op, to, left, right, count);
        case Type::kI16:
            return combine_as<int16_t, uint32_t>(op, to, left, right, count);
        case Type::kI8:
            return combine_as<int8_t, uint32_t>(op, to, left, right, count);
        default:
            return combine_float16(op, type, to, left, right, count);
    }
}

void repeat_value(uint8_t* to, int64_t bytes, const void* value, int64_t value_bytes) {
    uint64_t word = 0;
    std::memcpy(&word, value, value_bytes);
    for (int64_t bits = 8 * value_bytes; bits < 64; bits *= 2) word |= word << bits;
    for (int64_t i = 0; i < bytes / 8; ++i) put(to, i, word);
    std::memcpy(to + bytes / 8 * 8, &word, bytes % 8);
}

uint16_t narrow_float(Type type, float value) {
    return type == Type::kF16 ? to_f16(value) : to_bf16(value);
}

float widen_float(Type type, uint16_t bits) {
    return type == Type::kF16 ? from_f16(bits) : from_bf16(bits);
}

}  // namespace emu
