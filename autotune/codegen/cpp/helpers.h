// The modes of CrossCoreSetFlag: among all cores of one kind, or a cube core and its vector cores.
constexpr uint8_t SYNC_ALL_CORES = 0;
constexpr uint8_t SYNC_OWN_CORES = 2;

__aicore__ inline int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }

__aicore__ inline int64_t Max(int64_t a, int64_t b) { return a > b ? a : b; }

__aicore__ inline int64_t FloorDivide(int64_t a, int64_t b) { return a / b - (a % b < 0); }

__aicore__ inline int64_t FloorModulo(int64_t a, int64_t b) { return (a % b + b) % b; }

template <TPosition POSITION>
__aicore__ inline LocalTensor<uint8_t> AllocateBuffer(TPipe& pipe, uint32_t bytes) {
    TBuf<POSITION> buffer;
    pipe.InitBuffer(buffer, bytes);
    return buffer.template Get<uint8_t>();
}

template <typename T>
__aicore__ inline GlobalTensor<T> MakeGlobalTensor(GM_ADDR address) {
    GlobalTensor<T> tensor;
    tensor.SetGlobalBuffer(reinterpret_cast<__gm__ T*>(address));
    return tensor;
}

// Fields are assigned by name: the vendor's members and constructors differ in order.

// GM to L1: rows `stride` elements apart become column blocks `pitch` rows apart.
__aicore__ inline Nd2NzParams MakeNd2NzParams(int64_t rows, int64_t cols, int64_t stride,
                                              int64_t pitch) {
    Nd2NzParams params;
    params.ndNum = 1;
    params.nValue = rows;
    params.dValue = cols;
    params.srcNdMatrixStride = 0;
    params.srcDValue = stride;
    params.dstNzC0Stride = pitch;
    params.dstNzNStride = 1;
    params.dstNzMatrixStride = 0;
    return params;
}

// A plain copy. Lengths and gaps count 32 bytes, or 64 into the bias table.
__aicore__ inline DataCopyParams MakeCopyParams(int64_t count, int64_t length, int64_t sourceGap,
                                                int64_t targetGap) {
    DataCopyParams params;
    params.blockCount = count;
    params.blockLen = length;
    params.srcStride = sourceGap;
    params.dstStride = targetGap;
    return params;
}

// Fills whole fractals of L0.
__aicore__ inline InitConstValueParams<half> MakeFillParams(int64_t fractals) {
    InitConstValueParams<half> params;
    params.repeatTimes = 1;
    params.blockNum = fractals;
    params.dstGap = 0;
    params.initValue = static_cast<half>(0);
    return params;
}

// L1 to L0: `count` fractals, `stride` fractals apart, land side by side.
__aicore__ inline LoadData2DParams MakeLoad2dParams(int64_t count, int64_t stride, bool transpose) {
    LoadData2DParams params;
    params.startIndex = 0;
    params.repeatTimes = count;
    params.srcStride = stride;
    params.sid = 0;
    params.dstGap = 0;
    params.ifTranspose = transpose;
    params.addrMode = 0;
    return params;
}

// L1 to L0, transposing int8 in 32 x 32 squares. `stride` counts squares, and the gaps fractals.
__aicore__ inline LoadData2dTransposeParams MakeTransposeParams(int64_t count, int64_t stride,
                                                                int64_t gap, int64_t gapInSquare) {
    LoadData2dTransposeParams params;
    params.startIndex = 0;
    params.repeatTimes = count;
    params.srcStride = stride;
    params.dstGap = gap;
    params.dstFracGap = gapInSquare;
    return params;
}

// L1 to L0 in one instruction, as a 1 x 1 convolution. Into L0B it always transposes.
template <typename T>
__aicore__ inline LoadData3DParamsV2<T> MakeLoad3dParams(int64_t pitch, int64_t rows, int64_t cols,
                                                         bool transposeA) {
    LoadData3DParamsV2<T> params;
    params.l1H = 1;
    params.l1W = pitch;
    params.channelSize = cols;
    params.kExtension = cols;
    params.mExtension = rows;
    params.enTranspose = transposeA;
    return params;
}

// m and n are whole fractals, since m = 1 means GEMV. k is exact, since L1 is stale beyond it.
__aicore__ inline MmadParams MakeMmadParams(int64_t m, int64_t n, int64_t k, bool clear,
                                            int64_t unitFlag, bool transposedFp32 = false) {
    MmadParams params;
    params.m = m;
    params.n = n;
    params.k = k;
    params.cmatrixInitVal = clear;
    params.unitFlag = unitFlag;
    params.kDirectionAlign = transposedFp32;
    return params;
}

// L0C to GM. `pitch` is the m that Mmad was given.
__aicore__ inline FixpipeParamsV220 MakeFixpipeParams(int64_t rows, int64_t cols, int64_t pitch,
                                                      int64_t stride, QuantMode_t mode,
                                                      int64_t unitFlag, bool relu = false,
                                                      uint64_t scale = 0) {
    FixpipeParamsV220 params;
    params.mSize = rows;
    params.nSize = cols;
    params.srcStride = pitch;
    params.dstStride = stride;
    params.quantPre = mode;
    params.deqScalar = scale;
    params.reluEn = relu;
    params.unitFlag = unitFlag;
    return params;
}

// An fp32 scale's bits as Fixpipe reads them.
__aicore__ inline uint64_t PackScale(uint32_t bits, uint64_t keptBits, uint64_t flags) {
    return (bits & keptBits) | flags;
}
