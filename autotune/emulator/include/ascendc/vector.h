// Element-wise work on the vector cores.
#pragma once

#include "params.h"
#include "tensor.h"

namespace emu {

enum class VectorOp : uint8_t { kAdd, kSub, kMul, kMax, kMin, kDuplicate, kCast };

// The elements that an instruction covers: `count` in a row, or `count` in each of `repeats`.
struct Lanes {
    int64_t count;
    int64_t repeats = 1;
    const AscendC::BinaryRepeatParams* strides = nullptr;
};

// dst = op(left, right). Where `right` is null, `scalar` takes its place.
struct VectorCall {
    const char* name;
    VectorOp op;
    const Local* dst;
    const Local* left;
    const Local* right;
    const void* scalar = nullptr;
    AscendC::RoundMode rounding = AscendC::RoundMode::CAST_NONE;
};

EMU_API void vector(const VectorCall& call, const Lanes& lanes, const Site& at);
EMU_API void broadcast(const Local& dst, const Local& src, int64_t repeats,
                       const AscendC::BrcbRepeatParams& params, const Site& at);

inline AscendC::BinaryRepeatParams binary(const AscendC::UnaryRepeatParams& p) {
    return {p.dstBlkStride, p.srcBlkStride, 1, p.dstRepStride, p.srcRepStride, 8};
}

}  // namespace emu

namespace AscendC {

// Each operation has a form with a count, and one with a mask, repeats and strides. The names that
// end in "s" take a scalar on the right.
#define EMU_BINARY(Name)                                                                           \
    template <class T>                                                                             \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,         \
              int64_t count, emu::Site at = emu::Site()) {                                         \
        emu::vector({#Name, emu::VectorOp::k##Name, &dst, &a, &b}, {count}, at);                   \
    }                                                                                              \
    template <class T>                                                                             \
    void Name(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,         \
              int64_t mask, int64_t repeats, const BinaryRepeatParams& strides,                    \
              emu::Site at = emu::Site()) {                                                        \
        emu::vector({#Name, emu::VectorOp::k##Name, &dst, &a, &b}, {mask, repeats, &strides}, at); \
    }
#define EMU_WITH_SCALAR(Name)                                                                    \
    template <class T>                                                                           \
    void Name##s(const LocalTensor<T>& dst, const LocalTensor<T>& a, const T& b, int64_t count,  \
                 emu::Site at = emu::Site()) {                                                   \
        emu::vector({#Name "s", emu::VectorOp::k##Name, &dst, &a, nullptr, &b}, {count}, at);    \
    }                                                                                            \
    template <class T>                                                                           \
    void Name##s(const LocalTensor<T>& dst, const LocalTensor<T>& a, const T& b, int64_t mask,   \
                 int64_t repeats, const UnaryRepeatParams& params, emu::Site at = emu::Site()) { \
        const BinaryRepeatParams strides = emu::binary(params);                                  \
        emu::vector({#Name "s", emu::VectorOp::k##Name, &dst, &a, nullptr, &b},                  \
                    {mask, repeats, &strides}, at);                                              \
    }
EMU_BINARY(Add)
EMU_BINARY(Sub)
EMU_BINARY(Mul)
EMU_BINARY(Max)
EMU_BINARY(Min)
EMU_WITH_SCALAR(Add)
EMU_WITH_SCALAR(Mul)
EMU_WITH_SCALAR(Max)
EMU_WITH_SCALAR(Min)
#undef EMU_BINARY
#undef EMU_WITH_SCALAR

template <class T>
void Duplicate(const LocalTensor<T>& dst, const T& value, int64_t count,
               emu::Site at = emu::Site()) {
    emu::vector({"Duplicate", emu::VectorOp::kDuplicate, &dst, nullptr, nullptr, &value}, {count},
                at);
}

template <class Dst, class Src>
void Cast(const LocalTensor<Dst>& dst, const LocalTensor<Src>& src, RoundMode rounding,
          int64_t count, emu::Site at = emu::Site()) {
    emu::vector({"Cast", emu::VectorOp::kCast, &dst, &src, nullptr, nullptr, rounding}, {count},
                at);
}
template <class Dst, class Src>
void Cast(const LocalTensor<Dst>& dst, const LocalTensor<Src>& src, RoundMode rounding,
          int64_t mask, int64_t repeats, const UnaryRepeatParams& params,
          emu::Site at = emu::Site()) {
    const BinaryRepeatParams strides = emu::binary(params);
    emu::vector({"Cast", emu::VectorOp::kCast, &dst, &src, nullptr, nullptr, rounding},
                {mask, repeats, &strides}, at);
}

template <class T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, int64_t repeats,
          const BrcbRepeatParams& params, emu::Site at = emu::Site()) {
    emu::broadcast(dst, src, repeats, params, at);
}

// Every call above sets its own mask, so the mask register is always in its reset state.
inline void SetMaskNorm() {}
inline void ResetMask() {}

}  // namespace AscendC
