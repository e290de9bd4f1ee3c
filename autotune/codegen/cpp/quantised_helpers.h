// The low words of packed scales, which are floats.
__aicore__ inline void TakeEvenElements(const LocalTensor<float>& target,
                                        const LocalTensor<float>& source, int64_t repeats) {
    constexpr uint8_t EVEN = 1;
    GatherMaskParams params;
    params.src0BlockStride = 1;
    params.repeatTimes = repeats;
    params.src0RepeatStride = 8;
    params.src1RepeatStride = 0;
    uint64_t taken = 0;
    GatherMask(target, source, EVEN, false, 0, params, taken);
}

// Each repeat takes the next row of narrow weights, whose blocks lie `strip` apart.
__aicore__ inline UnaryRepeatParams MakeWideningParams(int64_t strip, int64_t sourceRow,
                                                       int64_t targetRow) {
    UnaryRepeatParams params;
    params.dstBlkStride = 1;
    params.srcBlkStride = strip;
    params.dstRepStride = targetRow;
    params.srcRepStride = sourceRow;
    return params;
}

// The repeats follow each other, and all of their lanes read one block of the second operand.
__aicore__ inline BinaryRepeatParams MakeOneValueParams() {
    BinaryRepeatParams params = MakePerColumnParams(8);
    params.src1BlkStride = 0;
    return params;
}
