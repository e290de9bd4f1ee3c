__aicore__ inline float WidenBf16(uint16_t bits) {
    union {
        uint32_t bits;
        float value;
    } wide = {static_cast<uint32_t>(bits) << 16};
    return wide.value;
}

// Between GM and UB. A gap counts bytes in GM, and 32 bytes in UB.
__aicore__ inline DataCopyExtParams MakeCopyExtParams(int64_t count, int64_t bytes,
                                                      int64_t sourceGap, int64_t targetGap) {
    DataCopyExtParams params;
    params.blockCount = count;
    params.blockLen = bytes;
    params.srcStride = sourceGap;
    params.dstStride = targetGap;
    params.rsv = 0;
    return params;
}

template <typename T>
__aicore__ inline void CopyIn(const LocalTensor<T>& target, const GlobalTensor<T>& source,
                              const DataCopyExtParams& rows) {
    DataCopyPadExtParams<T> noPadding;
    DataCopyPad(target, source, rows, noPadding);
}

// Each repeat takes the next row, `blocks` further on, and the same piece of the second operand.
__aicore__ inline BinaryRepeatParams MakePerColumnParams(int64_t blocks) {
    BinaryRepeatParams params;
    params.dstBlkStride = 1;
    params.src0BlkStride = 1;
    params.src1BlkStride = 1;
    params.dstRepStride = blocks;
    params.src0RepStride = blocks;
    params.src1RepStride = 0;
    return params;
}

// Each repeat takes the next row, and all of its lanes read the second operand's next block.
__aicore__ inline BinaryRepeatParams MakePerRowParams(int64_t blocks) {
    BinaryRepeatParams params = MakePerColumnParams(blocks);
    params.src1BlkStride = 0;
    params.src1RepStride = 1;
    return params;
}
