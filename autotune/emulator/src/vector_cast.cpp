// Cast, in every rounding mode.
#include <cmath>

#include "vector_lanes.h"

namespace emu {
namespace {

using AscendC::RoundMode;
using Exact = long double;  // holds every int64

constexpr unsigned mode_bit(RoundMode mode) { return 1u << static_cast<int>(mode); }
constexpr unsigned kNone = mode_bit(RoundMode::CAST_NONE), kOdd = mode_bit(RoundMode::CAST_ODD);
constexpr unsigned kRounded = kOdd - 1 - kNone, kEither = kNone | kRounded;
constexpr const char* kModeNames[] = {"NONE", "RINT", "FLOOR", "CEIL", "ROUND", "TRUNC", "ODD"};

struct Conversion {
    Type from, to;
    unsigned modes;
    bool has_array_form = false;  // widen() and narrow() do it, to nearest even
};

// The Atlas A2's, from the vendor's page.
constexpr Conversion kConversions[] = {
    {Type::kI4, Type::kF16, kNone},
    {Type::kI8, Type::kF16, kNone, true},
    {Type::kU8, Type::kF16, kNone},
    {Type::kI16, Type::kF16, kEither},
    {Type::kI16, Type::kF32, kNone},
    {Type::kF16, Type::kI4, kEither},
    {Type::kF16, Type::kI8, kEither, true},
    {Type::kF16, Type::kU8, kEither},
    {Type::kF16, Type::kI16, kRounded},
    {Type::kF16, Type::kI32, kRounded, true},
    {Type::kF16, Type::kF32, kNone, true},
    {Type::kBf16, Type::kI32, kRounded, true},
    {Type::kBf16, Type::kF32, kNone, true},
    {Type::kI32, Type::kI16, kNone},
    {Type::kI32, Type::kF16, kEither | kOdd},  // ignores the mode, and applies SetDeqScale
    {Type::kI32, Type::kF32, kEither, true},
    {Type::kI32, Type::kI64, kNone},
    {Type::kF32, Type::kI16, kRounded},
    {Type::kF32, Type::kF16, kEither | kOdd, true},
    {Type::kF32, Type::kBf16, kRounded, true},
    {Type::kF32, Type::kI32, kRounded, true},
    {Type::kF32, Type::kF32, kRounded},  // to whole numbers
    {Type::kF32, Type::kI64, kRounded},
    {Type::kI64, Type::kI32, kNone},
    {Type::kI64, Type::kF32, kRounded},
};

const Conversion& conversion_of(const Instruction& cast, Type from, Type to, RoundMode mode) {
    for (const Conversion& known : kConversions) {
        if (known.from != from || known.to != to) continue;
        if (known.modes & mode_bit(mode)) return known;
        cast.refuse(format("%s -> %s %s CAST_%s", name_of(from), name_of(to),
                           known.modes == kNone ? "takes only" : "does not take",
                           kModeNames[known.modes == kNone ? 0 : static_cast<int>(mode)]));
    }
    cast.refuse(format("%s -> %s is not a legal cast", name_of(from), name_of(to)));
}

Exact to_whole(Exact x, RoundMode mode) {
    switch (mode) {
        case RoundMode::CAST_FLOOR:
            return std::floor(x);
        case RoundMode::CAST_CEIL:
            return std::ceil(x);
        case RoundMode::CAST_ROUND:
            return std::round(x);
        case RoundMode::CAST_TRUNC:
            return std::trunc(x);
        case RoundMode::CAST_ODD:
            return x == std::floor(x) ? x : 2 * std::floor(x / 2) + 1;
        default:
            return std::rint(x);
    }
}

// The result is a value of `type`, or so large that narrowing makes it infinite.
float to_float(Type type, Exact x, RoundMode mode) {
    if (x == 0 || !std::isfinite(x)) return x;
    const int mantissa = type == Type::kF16 ? 10 : type == Type::kBf16 ? 7 : 23;
    const int top = type == Type::kF16 ? 15 : 127;
    const Exact step = std::ldexp(1.0, std::max(std::ilogb(x), 1 - top) - mantissa);
    const Exact largest = std::ldexp(2 - std::ldexp(1.0, -mantissa), top);
    const Exact rounded = to_whole(x / step, mode) * step;
    const RoundMode inwards = x > 0 ? RoundMode::CAST_FLOOR : RoundMode::CAST_CEIL;
    const bool stays_finite =
        is_one_of(mode, {inwards, RoundMode::CAST_TRUNC, RoundMode::CAST_ODD});
    return stays_finite ? std::clamp(rounded, -largest, largest) : rounded;
}

Exact exact_at(Type type, const uint8_t* array, int64_t i) {
    switch (type) {
        case Type::kI4:
            return int4_at(array, i);
        case Type::kI8:
            return get<int8_t>(array, i);
        case Type::kU8:
            return array[i];
        case Type::kI64:
            return get<int64_t>(array, i);
        default:
            return number_at(type, array, i);
    }
}

// Integers saturate, and NaN becomes 0.
void put_rounded(Type type, uint8_t* array, int64_t i, Exact x, RoundMode mode) {
    if (type == Type::kBf16) return put(array, i, to_bf16(to_float(type, x, mode)));
    if (type == Type::kF16 || type == Type::kF32)
        return put_number(type, array, i, to_float(type, x, mode));
    const Exact half_range = uint64_t{1} << (bits_of(type) - 1);
    const Exact low = type == Type::kU8 ? 0 : -half_range;
    const int64_t whole = x != x ? 0 : std::clamp(to_whole(x, mode), low, low + 2 * half_range - 1);
    if (type == Type::kI4) {
        array[i / 2] = i % 2 ? array[i / 2] | whole << 4 : whole & 15;
    } else {
        std::memcpy(array + i * size_of(type), &whole, size_of(type));
    }
}

void convert_lanes(const Conversion& conversion, RoundMode mode, Exact scale, const Walks& walks) {
    const auto [from, to, modes, has_array_form] = conversion;
    const int64_t count = walks.pass.lanes();
    uint8_t *ub = walks.target.values(), *result = room_for(Side::kTarget);
    for (int64_t repeat = 0; repeat < walks.pass.repeats; ++repeat) {
        const uint8_t* source = walks.sources[0].gather(ub, repeat);
        if (has_array_form && mode <= RoundMode::CAST_RINT) {
            widen(from, source, floats_for(Side::kLeft), count);
            narrow(to, floats_for(Side::kLeft), result, count);
        } else {
            for (int64_t i = 0; i < count; ++i) {
                const Exact x = exact_at(from, source, i) * scale;
                put_rounded(to, result, i, from == to ? to_whole(x, mode) : x, mode);
            }
        }
        walks.target.scatter(ub, result, repeat);
    }
}

}  // namespace

void set_dequant_scale(float scale) { this_core().vector_state.dequant_scale = scale; }

void cast(RoundMode mode, const Operands& call, const Lanes& lanes, const Site& at) {
    Instruction cast(call.name, CoreKind::kVector, PIPE_V, at);
    const Type from = call.left->type, to = call.dst->type;
    check_places(cast, call);
    const Conversion& conversion = conversion_of(cast, from, to, mode);
    float scale = 1;
    if (from == Type::kI32 && to == Type::kF16) {
        const std::optional<float> given = cast.core.vector_state.dequant_scale;
        if (!given) cast.refuse("int32_t -> half multiplies by a scale; call SetDeqScale first");
        scale = *given;
        mode = RoundMode::CAST_RINT;
    }
    const int64_t width = kRepeatBytes / std::max(size_of(from), size_of(to));
    const std::vector<Pass> passes =
        passes_of(cast, lanes, width, Counted::kOneRow, {UINT16_MAX, UINT8_MAX});
    for (const Pass& pass : passes) {
        for (const Pass::Run& run : pass.runs) {
            if ((from == Type::kI4 || to == Type::kI4) && (run.lane % 2 || run.count % 2))
                cast.refuse("a count or mask of int4b_t must cover whole bytes");
        }
        const Walks walks(cast, call, pass, lanes, width);
        if (cast.computes) convert_lanes(conversion, mode, scale, walks);
        if (cast.checks) walks.propagate_marks();
    }
    charge(cast, passes, width);
}

}  // namespace emu
