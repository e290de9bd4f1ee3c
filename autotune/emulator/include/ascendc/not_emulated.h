// Names of the vendor's API that libraries mention and no GEMM needs. Each says so when called.
#pragma once

#include "params.h"
#include "tensor.h"

namespace AscendC {

struct MrgSort4Info {
    Field elementLengths[4], validBit, repeatTimes;
    bool ifExhaustedSuspension;
};
template <class T>
struct MrgSortSrcList {
    LocalTensor<T> src1, src2, src3, src4;
};
struct GatherMaskParams {
    Field src0BlockStride, repeatTimes, src0RepeatStride, src1RepeatStride;
};
struct GatherRepeatParams {
    Field dstBlkStride, dstRepStride;
};
struct SumParams {
    Field outter, inner, n;
};
namespace Pattern::Reduce {
struct AR;
struct RA;
}  // namespace Pattern::Reduce

EMU_NOT_EMULATED(ArithProgression)
EMU_NOT_EMULATED(Broadcast)
EMU_NOT_EMULATED(ClampMax)
EMU_NOT_EMULATED(ClampMin)
EMU_NOT_EMULATED(Gather)
EMU_NOT_EMULATED(GatherMask)
EMU_NOT_EMULATED(Gatherb)
EMU_NOT_EMULATED(MrgSort)
EMU_NOT_EMULATED(ReduceMax)
EMU_NOT_EMULATED(ReduceMin)
EMU_NOT_EMULATED(ReduceSum)
EMU_NOT_EMULATED(Sort32)
EMU_NOT_EMULATED(Sum)
EMU_NOT_EMULATED(Abs)
EMU_NOT_EMULATED(Axpy)
EMU_NOT_EMULATED(BlockReduceMax)
EMU_NOT_EMULATED(BlockReduceSum)
EMU_NOT_EMULATED(CompareScalar)
EMU_NOT_EMULATED(Copy)
EMU_NOT_EMULATED(Div)
EMU_NOT_EMULATED(Exp)
EMU_NOT_EMULATED(Ln)
EMU_NOT_EMULATED(MulAddDst)
EMU_NOT_EMULATED(RepeatReduceSum)
EMU_NOT_EMULATED(Select)
EMU_NOT_EMULATED(WholeReduceMax)
EMU_NOT_EMULATED(WholeReduceSum)
EMU_NOT_EMULATED(Transpose)
EMU_NOT_EMULATED(TransDataTo5HDImpl)
EMU_NOT_EMULATED(Relu)
EMU_NOT_EMULATED(LeakyRelu)
EMU_NOT_EMULATED(Sqrt)
EMU_NOT_EMULATED(Rsqrt)

enum class CMPMODE : uint8_t { LT, GT, EQ, LE, GE, NE };
enum class SELMODE : uint8_t { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };
enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
struct CopyRepeatParams {
    Field dstStride = 1, srcStride = 1, dstRepeatSize = 8, srcRepeatSize = 8;
};
EMU_REFUSED(Add, class, bool)
EMU_REFUSED(Sub, class, bool)
EMU_REFUSED(Mul, class, bool)
EMU_REFUSED(Max, class, bool)
EMU_REFUSED(Muls, class, bool)
EMU_REFUSED(Adds, class, bool)
EMU_REFUSED(Maxs, class, bool)
EMU_REFUSED(Cast, class, class, bool)
template <class T, bool = true>
void Duplicate(const LocalTensor<T>&, const T&, emu::Anything mask, Field, Field, Field) {
    emu::unimplemented("Duplicate with a mask", mask.at);
}
EMU_NOT_EMULATED(DumpTensor)
template <class T, bool>
void Abs(const LocalTensor<T>&, const LocalTensor<T>&, Field, Field, const UnaryRepeatParams&);

struct ShapeInfo {
    ShapeInfo(uint8_t /*dimensions*/, const uint32_t* /*shape*/) {}
};
constexpr uint32_t Ceil(uint32_t value, uint32_t step) { return (value + step - 1) / step; }

}  // namespace AscendC
