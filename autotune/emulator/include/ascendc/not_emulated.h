// Calls that CATLASS and TileLang mention, and that are not emulated. Each says so when called.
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

struct ShapeInfo {
    ShapeInfo(uint8_t /*dimensions*/, const uint32_t* /*shape*/) {}
};

EMU_NOT_EMULATED(ArithProgression)
EMU_NOT_EMULATED(BilinearInterpolation)
EMU_NOT_EMULATED(ClampMax)
EMU_NOT_EMULATED(ClampMin)
EMU_NOT_EMULATED(Cos)
EMU_NOT_EMULATED(CreateVecIndex)
EMU_NOT_EMULATED(Divs)
EMU_NOT_EMULATED(Gather)
EMU_NOT_EMULATED(Gatherb)
EMU_NOT_EMULATED(LoadDataWithSparse)
EMU_NOT_EMULATED(MrgSort)
EMU_NOT_EMULATED(Power)
EMU_NOT_EMULATED(Prelu)
EMU_NOT_EMULATED(Round)
EMU_NOT_EMULATED(Sigmoid)
EMU_NOT_EMULATED(Silu)
EMU_NOT_EMULATED(Sin)
EMU_NOT_EMULATED(Sort32)
EMU_NOT_EMULATED(Subs)
EMU_NOT_EMULATED(Sum)
EMU_NOT_EMULATED(Xor)
EMU_REFUSED(ReduceSum, class, class, auto...)
EMU_REFUSED(ReduceMax, class, class, auto...)
EMU_REFUSED(ReduceMin, class, class, auto...)

}  // namespace AscendC
