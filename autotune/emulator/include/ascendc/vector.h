// Element-wise work on the vector cores.
#pragma once

#include "tensor.h"
#include "vector_mask.h"

namespace AscendC {

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };

struct CopyRepeatParams {
    CopyRepeatParams() {}
    CopyRepeatParams(Field dst_block, Field src_block, Field dst_repeat, Field src_repeat)
        : dstStride(dst_block),
          srcStride(src_block),
          dstRepeatSize(dst_repeat),
          srcRepeatSize(src_repeat) {}
    Field dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
};

}  // namespace AscendC

namespace emu {

enum class VectorOp : uint8_t {
    // clang-format off
    kAdd, kSub, kMul, kMax, kMin, kDiv, kAddRelu, kSubRelu, kLeakyRelu,
    kMulAddDst, kFusedMulAdd, kMulAddRelu,
    kRelu, kAbs, kExp, kLn, kSqrt, kRsqrt, kReciprocal,
    kAnd, kOr, kNot, kShiftLeft, kShiftRight, kShiftRightRounded,
    kDuplicate, kCopy
    // clang-format on
};

// Where `right` is null, `scalar` takes its place.
struct Operands {
    const char* name;
    const Local* dst;
    const Local* left;
    const Local* right = nullptr;
    const void* scalar = nullptr;
};

EMU_API void vector(VectorOp op, const Operands& call, const Lanes& lanes, const Site& at);
EMU_API void cast(AscendC::RoundMode mode, const Operands& call, const Lanes& lanes,
                  const Site& at);
EMU_API void compare(AscendC::CMPMODE mode, const Operands& call, const Lanes& lanes,
                     const Site& at);
EMU_API void choose(AscendC::SELMODE mode, const Local& choices, const Operands& call,
                    const Lanes& lanes, const Site& at);
EMU_API void set_dequant_scale(float scale);

inline AscendC::BinaryRepeatParams binary(const AscendC::UnaryRepeatParams& p) {
    return {p.dstBlkStride, p.srcBlkStride, 1, p.dstRepStride, p.srcRepStride, 8};
}
inline const AscendC::BinaryRepeatParams& binary(const AscendC::BinaryRepeatParams& p) { return p; }

}  // namespace emu

namespace AscendC {

// Each call has a form with a count, and one with a mask, repeats and strides. The arguments are
// its template types, the parameters that both forms start with, and the library's call up to the
// lanes.
#define EMU_LIST(...) __VA_ARGS__
#define EMU_FORMS(Name, Types, Parameters, Strides, function, ...)                         \
    template <EMU_LIST Types, bool kSetsMask = true>                                       \
    void Name(EMU_LIST Parameters, int64_t count, emu::Site at = emu::Site()) {            \
        emu::function(__VA_ARGS__, {count, kSetsMask}, at);                                \
    }                                                                                      \
    template <EMU_LIST Types, bool kSetsMask = true>                                       \
    void Name(EMU_LIST Parameters, emu::Mask mask, int64_t repeats, const Strides& params, \
              emu::Site at = emu::Site()) {                                                \
        const BinaryRepeatParams strides = emu::binary(params);                            \
        emu::function(__VA_ARGS__, {mask, kSetsMask, repeats, &strides}, at);              \
    }
#define EMU_OF(T) const LocalTensor<T>&
#define EMU_UNARY(Name)                                                                 \
    EMU_FORMS(Name, (class T), (EMU_OF(T) dst, EMU_OF(T) a), UnaryRepeatParams, vector, \
              emu::VectorOp::k##Name, {#Name, &dst, &a})
#define EMU_BINARY(Name, op)                                                                  \
    EMU_FORMS(Name, (class T), (EMU_OF(T) dst, EMU_OF(T) a, EMU_OF(T) b), BinaryRepeatParams, \
              vector, emu::VectorOp::op, {#Name, &dst, &a, &b})
#define EMU_WITH_SCALAR(Name, op)                                                           \
    EMU_FORMS(Name, (class T), (EMU_OF(T) dst, EMU_OF(T) a, const T& b), UnaryRepeatParams, \
              vector, emu::VectorOp::op, {#Name, &dst, &a, nullptr, &b})
#define EMU_COMPARE_WITH_SCALAR(Name)                                                    \
    EMU_FORMS(Name, (class T, class U), (EMU_OF(U) dst, EMU_OF(T) a, T b, CMPMODE mode), \
              UnaryRepeatParams, compare, mode, {#Name, &dst, &a, nullptr, &b})

// clang-format off
EMU_UNARY(Relu)
EMU_UNARY(Abs)
EMU_UNARY(Exp)
EMU_UNARY(Ln)
EMU_UNARY(Sqrt)
EMU_UNARY(Rsqrt)
EMU_UNARY(Reciprocal)
EMU_UNARY(Not)
EMU_BINARY(Add, kAdd)
EMU_BINARY(Sub, kSub)
EMU_BINARY(Mul, kMul)
EMU_BINARY(Div, kDiv)
EMU_BINARY(Max, kMax)
EMU_BINARY(Min, kMin)
EMU_BINARY(And, kAnd)
EMU_BINARY(Or, kOr)
EMU_BINARY(AddRelu, kAddRelu)
EMU_BINARY(SubRelu, kSubRelu)
EMU_BINARY(FusedMulAdd, kFusedMulAdd)
EMU_BINARY(MulAddRelu, kMulAddRelu)
EMU_BINARY(FusedMulAddRelu, kMulAddRelu)
EMU_WITH_SCALAR(Adds, kAdd)
EMU_WITH_SCALAR(Muls, kMul)
EMU_WITH_SCALAR(Maxs, kMax)
EMU_WITH_SCALAR(Mins, kMin)
EMU_WITH_SCALAR(LeakyRelu, kLeakyRelu)
EMU_WITH_SCALAR(ShiftLeft, kShiftLeft)
EMU_WITH_SCALAR(ShiftRight, kShiftRight)
EMU_COMPARE_WITH_SCALAR(Compares)
EMU_COMPARE_WITH_SCALAR(CompareScalar)
EMU_FORMS(MulAddDst, (class T, class U), (EMU_OF(T) dst, EMU_OF(U) a, EMU_OF(U) b),
          BinaryRepeatParams, vector, emu::VectorOp::kMulAddDst, {"MulAddDst", &dst, &a, &b})
EMU_FORMS(Axpy, (class T, class U), (EMU_OF(T) dst, EMU_OF(U) a, const U& b),
          UnaryRepeatParams, vector, emu::VectorOp::kMulAddDst, {"Axpy", &dst, &a, nullptr, &b})
EMU_FORMS(Cast, (class T, class U), (EMU_OF(T) dst, EMU_OF(U) a, RoundMode mode),
          UnaryRepeatParams, cast, mode, {"Cast", &dst, &a})
EMU_FORMS(Compare, (class T, class U), (EMU_OF(U) dst, EMU_OF(T) a, EMU_OF(T) b, CMPMODE mode),
          BinaryRepeatParams, compare, mode, {"Compare", &dst, &a, &b})
EMU_FORMS(Select, (class T, class U),
          (EMU_OF(T) dst, EMU_OF(U) choices, EMU_OF(T) a, EMU_OF(T) b, SELMODE mode),
          BinaryRepeatParams, choose, mode, choices, {"Select", &dst, &a, &b})
EMU_FORMS(Select, (class T, class U),
          (EMU_OF(T) dst, EMU_OF(U) choices, EMU_OF(T) a, T b, SELMODE mode),
          BinaryRepeatParams, choose, mode, choices, {"Select", &dst, &a, nullptr, &b})
#undef EMU_LIST
#undef EMU_FORMS
#undef EMU_OF
#undef EMU_UNARY
#undef EMU_BINARY
#undef EMU_WITH_SCALAR
#undef EMU_COMPARE_WITH_SCALAR

template <class T, bool kSetsMask = true>
// clang-format on
void ShiftRight(const LocalTensor<T>& dst, const LocalTensor<T>& a, const T& b, emu::Mask mask,
                int64_t repeats, const UnaryRepeatParams& params, bool rounds,
                emu::Site at = emu::Site()) {
    const BinaryRepeatParams strides = emu::binary(params);
    emu::vector(rounds ? emu::VectorOp::kShiftRightRounded : emu::VectorOp::kShiftRight,
                {"ShiftRight", &dst, &a, nullptr, &b}, {mask, kSetsMask, repeats, &strides}, at);
}

template <class T>
void Duplicate(const LocalTensor<T>& dst, const T& value, int64_t count,
               emu::Site at = emu::Site()) {
    emu::vector(emu::VectorOp::kDuplicate, {"Duplicate", &dst, nullptr, nullptr, &value}, {count},
                at);
}
template <class T, bool kSetsMask = true>
void Duplicate(const LocalTensor<T>& dst, const T& value, emu::Mask mask, int64_t repeats,
               Field block_stride, Field repeat_stride, emu::Site at = emu::Site()) {
    const BinaryRepeatParams strides(block_stride, 1, 1, repeat_stride, 8, 8);
    emu::vector(emu::VectorOp::kDuplicate, {"Duplicate", &dst, nullptr, nullptr, &value},
                {mask, kSetsMask, repeats, &strides}, at);
}

template <class T, bool kSetsMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, emu::Mask mask, int64_t repeats,
          const CopyRepeatParams& p, emu::Site at = emu::Site()) {
    const BinaryRepeatParams strides(p.dstStride, p.srcStride, 1, p.dstRepeatSize, p.srcRepeatSize,
                                     8);
    emu::vector(emu::VectorOp::kCopy, {"Copy", &dst, &src}, {mask, kSetsMask, repeats, &strides},
                at);
}

inline void SetDeqScale(emu::Float16<emu::Type::kF16> scale) { emu::set_dequant_scale(scale); }

}  // namespace AscendC
