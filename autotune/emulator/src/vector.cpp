// Element-wise arithmetic on UB.
#include <cmath>

#include "vector_lanes.h"

namespace emu {
namespace {

constexpr unsigned bit_of(Type type) { return 1u << static_cast<int>(type); }
constexpr unsigned kFloats = bit_of(Type::kF16) | bit_of(Type::kF32);
constexpr unsigned kSigned = bit_of(Type::kI16) | bit_of(Type::kI32);
constexpr unsigned kShorts = bit_of(Type::kI16) | bit_of(Type::kU16);
constexpr unsigned kIntegers = kSigned | kShorts | bit_of(Type::kU32);
constexpr unsigned kMovable = kFloats | kIntegers | bit_of(Type::kBf16);

// One lane's operands. A double holds every value of these types exactly.
struct Lane {
    int64_t whole_a() const { return static_cast<int64_t>(a); }
    int64_t whole_b() const { return static_cast<int64_t>(b); }

    double a, b, old;
    Type type;
};

double rectify(double x) { return x < 0 ? 0 : x; }

// A signed number keeps its sign bit.
double shift_left(const Lane& x) {
    const uint64_t shifted = static_cast<uint64_t>(x.whole_a()) << x.whole_b();
    const int64_t sign = int64_t{1} << (bits_of(x.type) - 1);
    if (!(bit_of(x.type) & kSigned)) return shifted & (2 * sign - 1);
    return static_cast<int64_t>(shifted & (sign - 1)) - (x.a < 0 ? sign : 0);
}

double shift_right_rounded(const Lane& x) {
    const int64_t half = bit_of(x.type) & kSigned ? (int64_t{1} << x.whole_b()) / 2 : 0;
    return (x.whole_a() + half) >> x.whole_b();
}

// The types and speeds are those of the vendor's pages for the Atlas A2.
struct Rule {
    unsigned types;
    double (*formula)(const Lane&) = nullptr;  // null where whole arrays are handled at once
    int64_t lanes_per_cycle = 0;               // 0 for a repeat in each cycle
    bool reads_target = false;
};

#define LANE(formula) [](const Lane& x) -> double { return formula; }
Rule rule_of(VectorOp op) {
    // clang-format off
    switch (op) {
        case VectorOp::kDiv:         return {kFloats, LANE(x.a / x.b), 32};
        case VectorOp::kAddRelu:     return {kFloats | bit_of(Type::kI16), LANE(rectify(x.a + x.b))};
        case VectorOp::kSubRelu:     return {kFloats | bit_of(Type::kI16), LANE(rectify(x.a - x.b))};
        case VectorOp::kLeakyRelu:   return {kFloats, LANE(x.a < 0 ? x.a * x.b : x.a)};
        case VectorOp::kMulAddDst:   return {kFloats, LANE(x.a * x.b + x.old), 0, true};
        case VectorOp::kFusedMulAdd: return {kFloats, LANE(x.a * x.old + x.b), 0, true};
        case VectorOp::kMulAddRelu:  return {kFloats, LANE(rectify(x.a * x.old + x.b)), 0, true};
        case VectorOp::kRelu:        return {kFloats | bit_of(Type::kI32), LANE(rectify(x.a))};
        case VectorOp::kAbs:         return {kFloats, LANE(std::fabs(x.a))};
        case VectorOp::kExp:         return {kFloats, LANE(std::exp(x.a)), 32};
        case VectorOp::kLn:          return {kFloats, LANE(std::log(x.a)), 32};
        case VectorOp::kSqrt:        return {kFloats, LANE(std::sqrt(x.a)), 32};
        case VectorOp::kRsqrt:       return {kFloats, LANE(1 / std::sqrt(x.a))};
        case VectorOp::kReciprocal:  return {kFloats, LANE(1 / x.a)};
        case VectorOp::kAnd:         return {kShorts, LANE(x.whole_a() & x.whole_b())};
        case VectorOp::kOr:          return {kShorts, LANE(x.whole_a() | x.whole_b())};
        case VectorOp::kNot:         return {kShorts, LANE(~x.whole_a())};
        case VectorOp::kShiftLeft:   return {kIntegers, shift_left};
        case VectorOp::kShiftRight:  return {kIntegers, LANE(x.whole_a() >> x.whole_b())};
        case VectorOp::kShiftRightRounded: return {kIntegers, shift_right_rounded};
        case VectorOp::kDuplicate:
        case VectorOp::kCopy:        return {kMovable};
        default:                     return {kFloats | kSigned};
    }
    // clang-format on
}
#undef LANE

static_assert(int(VectorOp::kAdd) == int(Arithmetic::kAdd) &&
              int(VectorOp::kMin) == int(Arithmetic::kMin));

void compute(VectorOp op, const Operands& call, const Walks& walks, Type from) {
    const Rule rule = rule_of(op);
    const Type to = call.dst->type;
    const int64_t count = walks.pass.lanes();
    uint8_t *ub = walks.target.values(), *result = room_for(Side::kTarget);
    spread_scalar(call, from, walks.pass);
    for (int64_t repeat = 0; repeat < walks.pass.repeats; ++repeat) {
        const auto [left, right] = gather_sources(walks.sources, ub, repeat);
        if (op == VectorOp::kDuplicate || op == VectorOp::kCopy) {
            walks.target.scatter(ub, call.left ? left : right, repeat);
            continue;
        }
        if (rule.reads_target) walks.target.gather(ub, repeat);
        if (!rule.formula) combine(static_cast<Arithmetic>(op), to, result, left, right, count);
        for (int64_t i = 0; i < count && rule.formula; ++i) {
            const double b = call.right || call.scalar ? number_at(from, right, i) : 0;
            const double old = rule.reads_target ? number_at(to, result, i) : 0;
            put_number(to, result, i, rule.formula({number_at(from, left, i), b, old, to}));
        }
        walks.target.scatter(ub, result, repeat);
    }
}

}  // namespace

void vector(VectorOp op, const Operands& call, const Lanes& lanes, const Site& at) {
    Instruction instruction(call.name, CoreKind::kVector, PIPE_V, at);
    const Rule rule = rule_of(op);
    const Type to = call.dst->type, from = call.left ? call.left->type : to;
    check_places(instruction, call);
    if (!(bit_of(to) & rule.types)) instruction.check_type(to, {});
    if (from != to) instruction.check_type(from, {Type::kF16});
    if (op >= VectorOp::kShiftLeft && op <= VectorOp::kShiftRightRounded)
        instruction.check_field("the shift", number_at(to, call.scalar, 0), 0, bits_of(to));

    const bool is_copy = op == VectorOp::kCopy;
    const int64_t width = kRepeatBytes / size_of(to);
    const std::vector<Pass> passes =
        passes_of(instruction, lanes, width, is_copy ? Counted::kEachRepeat : Counted::kOneRow,
                  {call.right ? UINT8_MAX : UINT16_MAX, is_copy ? 4095 : UINT8_MAX});
    for (const Pass& pass : passes) {
        const Walks walks(instruction, call, pass, lanes, width, rule.reads_target);
        if (instruction.computes) compute(op, call, walks, from);
        if (instruction.checks) walks.propagate_marks();
    }
    const bool reads_three = op == VectorOp::kMulAddDst && call.right;
    charge(instruction, passes, width,
           rule.lanes_per_cycle ? width / rule.lanes_per_cycle : 1 + reads_three);
}

}  // namespace emu
