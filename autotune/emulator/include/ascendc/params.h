// The instructions' parameter structs, with the vendor's names, defaults and constructor order.
#pragma once

#include "types.h"

enum QuantMode_t {
    NoQuant,
    F322F16,
    F322BF16,
    DEQF16,
    VDEQF16,
    REQ8,
    VREQ8,
    QF322B8_PRE,
    VQF322B8_PRE,
};

namespace AscendC {

// On the device these fields have 8 to 32 bits and wrap in silence. Here they keep the value that
// was assigned, so that the instruction can refuse it.
using Field = int64_t;

struct DataCopyParams {
    DataCopyParams(Field count = 1, Field length = 0, Field src_gap = 0, Field dst_gap = 0)
        : blockCount(count), blockLen(length), srcStride(src_gap), dstStride(dst_gap) {}
    Field blockCount, blockLen;
    union {
        Field srcStride, srcGap;
    };
    union {
        Field dstStride, dstGap;
    };
};

struct DataCopyExtParams {
    DataCopyExtParams() {}
    DataCopyExtParams(Field count, Field length, Field src_gap, Field dst_gap, Field reserved)
        : blockCount(count),
          blockLen(length),
          srcStride(src_gap),
          dstStride(dst_gap),
          rsv(reserved) {}
    Field blockCount = 1, blockLen = 0, srcStride = 0, dstStride = 0, rsv = 0;
};

struct Padding {
    bool isPad = false;
    Field leftPadding = 0, rightPadding = 0;
};

template <class T>
struct DataCopyPadExtParams : Padding {
    DataCopyPadExtParams() {}
    DataCopyPadExtParams(bool pad, Field left, Field right, T value)
        : Padding{pad, left, right}, paddingValue(value) {}
    T paddingValue{};
};

struct DataCopyPadParams : Padding {
    DataCopyPadParams() {}
    DataCopyPadParams(bool pad, Field left, Field right, uint64_t bits)
        : Padding{pad, left, right}, paddingValue(bits) {}
    uint64_t paddingValue = 0;
};

struct Nd2NzParams {
    Nd2NzParams() {}
    Nd2NzParams(Field matrices, Field rows, Field columns, Field src_matrix, Field src_row,
                Field dst_block, Field dst_row, Field dst_matrix)
        : ndNum(matrices),
          nValue(rows),
          dValue(columns),
          srcNdMatrixStride(src_matrix),
          srcDValue(src_row),
          dstNzC0Stride(dst_block),
          dstNzNStride(dst_row),
          dstNzMatrixStride(dst_matrix) {}
    Field ndNum = 0, nValue = 0, dValue = 0, srcNdMatrixStride = 0, srcDValue = 0;
    Field dstNzC0Stride = 0, dstNzNStride = 0, dstNzMatrixStride = 0;
};

struct FillParams {
    Field repeatTimes = 0, blockNum = 0, dstGap = 0;
};

template <class T>
struct InitConstValueParams : FillParams {
    InitConstValueParams() {}
    InitConstValueParams(Field repeats, Field blocks, Field gap, T value)
        : FillParams{repeats, blocks, gap}, initValue(value) {}
    InitConstValueParams(Field repeats, T value) : InitConstValueParams(repeats, 0, 0, value) {}
    T initValue{};
};

struct LoadData2DParams {
    LoadData2DParams() {}
    LoadData2DParams(Field start, Field repeats, Field stride, Field sid, Field gap, bool transpose,
                     Field mode)
        : startIndex(start),
          repeatTimes(repeats),
          srcStride(stride),
          sid(sid),
          dstGap(gap),
          addrMode(mode),
          ifTranspose(transpose) {}
    Field startIndex = 0, repeatTimes = 0, srcStride = 0, sid = 0, dstGap = 0, addrMode = 0;
    bool ifTranspose = false;
};
using LoadData2dParams = LoadData2DParams;

struct LoadData2dTransposeParams {
    LoadData2dTransposeParams() {}
    LoadData2dTransposeParams(Field start, Field repeats, Field stride, Field gap,
                              Field fractal_gap, Field mode = 0)
        : startIndex(start),
          repeatTimes(repeats),
          srcStride(stride),
          dstGap(gap),
          dstFracGap(fractal_gap),
          addrMode(mode) {}
    Field startIndex = 0, repeatTimes = 0, srcStride = 0, dstGap = 0, dstFracGap = 0, addrMode = 0;
};

struct Load3dParams {
    uint8_t padList[4] = {};
    Field l1H = 0, l1W = 0, channelSize = 0;
    Field kExtension = 0, mExtension = 0, kStartPt = 0, mStartPt = 0;
    Field strideW = 1, strideH = 1, filterW = 1, filterH = 1;
    Field dilationFilterW = 1, dilationFilterH = 1;
    bool enTranspose = false, enSmallK = false, filterSizeW = false, filterSizeH = false;
    bool fMatrixCtrl = false;
};

template <class T>
struct LoadData3DParamsV2 : Load3dParams {
    LoadData3DParamsV2() {}  // no aggregate, or a braced list for a 2D load would match it too
    LoadData3DParamsV2(const uint8_t padding[4], Field height, Field width, Field channels, Field k,
                       Field m, Field k_start, Field m_start, Field stride_w, Field stride_h,
                       Field filter_w, Field filter_h, Field dilation_w, Field dilation_h,
                       bool transposes, bool small_k, T value, bool wide_filter = false,
                       bool high_filter = false, bool right_side = false)
        : Load3dParams{{padding[0], padding[1], padding[2], padding[3]},
                       height,
                       width,
                       channels,
                       k,
                       m,
                       k_start,
                       m_start,
                       stride_w,
                       stride_h,
                       filter_w,
                       filter_h,
                       dilation_w,
                       dilation_h,
                       transposes,
                       small_k,
                       wide_filter,
                       high_filter,
                       right_side},
          padValue(value) {}
    T padValue{};
};

// The same load, with its fields packed as the instruction takes them.
struct LoadData3DParamsV2Pro {
    LoadData3DParamsV2Pro() {}
    LoadData3DParamsV2Pro(Field channels, bool transposes, bool small_k, bool wide_filter,
                          bool high_filter, bool right_side, uint64_t window, uint64_t filter)
        : channelSize(channels),
          enTranspose(transposes),
          enSmallK(small_k),
          filterSizeW(wide_filter),
          filterSizeH(high_filter),
          fMatrixCtrl(right_side),
          extConfig(window),
          filterConfig(filter) {}
    Field channelSize = 0;
    bool enTranspose = false, enSmallK = false, filterSizeW = false, filterSizeH = false;
    bool fMatrixCtrl = false;
    uint64_t extConfig = 0, filterConfig = 0x0101'0101'0101;
};

struct LoadDataRepeatParam {
    Field repeatStride = 0, repeatTime = 1, repeatMode = 0;
};

struct IsResetLoad3dConfig {
    constexpr operator bool() const { return isSetFMatrix; }
    bool isSetFMatrix = true, isSetPadding = true;
};
enum class FmatrixMode : uint8_t { FMATRIX_LEFT, FMATRIX_RIGHT };

struct MmadParams {
    MmadParams() {}
    MmadParams(Field m, Field n, Field k, Field unit_flag, bool from_table, bool clear)
        : m(m), n(n), k(k), unitFlag(unit_flag), cmatrixSource(from_table), cmatrixInitVal(clear) {}
    MmadParams(Field m, Field n, Field k, bool accumulates, Field, bool, bool, bool)
        : m(m), n(n), k(k), isBias(accumulates) {}
    Field m = 0, n = 0, k = 0, unitFlag = 0;
    bool cmatrixSource = false, cmatrixInitVal = true, isBias = false, kDirectionAlign = false;
};

enum class CO2Layout : uint8_t { NZ, ROW_MAJOR, COLUMN_MAJOR };
struct FixpipeConfig {
    CO2Layout format;
};
inline constexpr FixpipeConfig CFG_NZ = {CO2Layout::NZ};
inline constexpr FixpipeConfig CFG_ROW_MAJOR = {CO2Layout::ROW_MAJOR};
inline constexpr FixpipeConfig CFG_COLUMN_MAJOR = {CO2Layout::COLUMN_MAJOR};

struct FixpipeParamsV220 {
    FixpipeParamsV220() {}
    FixpipeParamsV220(Field n, Field m, Field src_stride, Field dst_stride, bool relu)
        : nSize(n), mSize(m), srcStride(src_stride), dstStride(dst_stride), reluEn(relu) {}
    FixpipeParamsV220(Field n, Field m, Field src_stride, Field dst_stride, bool relu,
                      QuantMode_t mode, uint64_t scale, Field matrices, Field src_matrix,
                      Field dst_matrix, Field unit_flag, bool splits_channels = false)
        : nSize(n),
          mSize(m),
          srcStride(src_stride),
          dstStride(dst_stride),
          ndNum(matrices),
          srcNdStride(src_matrix),
          dstNdStride(dst_matrix),
          unitFlag(unit_flag),
          quantPre(mode),
          deqScalar(scale),
          reluEn(relu),
          isChannelSplit(splits_channels) {}
    Field nSize = 0, mSize = 0, srcStride = 0, dstStride = 0;
    Field ndNum = 1, srcNdStride = 0, dstNdStride = 0, unitFlag = 0;
    QuantMode_t quantPre = NoQuant;
    uint64_t deqScalar = ~uint64_t{0};  // the vendor's has no default; this one is refused as NaN
    bool reluEn = false, isChannelSplit = false;
};

// A Fixpipe as a DataCopy. Its scales and its count of matrices are set beforehand.
struct DataCopyCO12DstParams {
    DataCopyCO12DstParams() {}
    DataCopyCO12DstParams(Field n, Field m, Field dst_stride, Field src_stride, QuantMode_t mode,
                          Field relu, bool splits_channels, bool to_rows)
        : nSize(n),
          mSize(m),
          dstStride(dst_stride),
          srcStride(src_stride),
          reluPre(relu),
          quantPre(mode),
          channelSplit(splits_channels),
          nz2ndEn(to_rows) {}
    Field nSize = 0, mSize = 0, dstStride = 0, srcStride = 0, unitFlag = 0, reluPre = 0, sid = 0;
    QuantMode_t quantPre = NoQuant;
    bool channelSplit = false, nz2ndEn = false;
};

struct UnaryRepeatParams {
    UnaryRepeatParams() {}
    UnaryRepeatParams(Field dst_block, Field src_block, Field dst_repeat, Field src_repeat)
        : dstBlkStride(dst_block),
          srcBlkStride(src_block),
          dstRepStride(dst_repeat),
          srcRepStride(src_repeat) {}
    Field dstBlkStride = 1, srcBlkStride = 1, dstRepStride = 8, srcRepStride = 8;
};

struct BinaryRepeatParams {
    BinaryRepeatParams() {}
    BinaryRepeatParams(Field dst_block, Field src0_block, Field src1_block, Field dst_repeat,
                       Field src0_repeat, Field src1_repeat)
        : dstBlkStride(dst_block),
          src0BlkStride(src0_block),
          src1BlkStride(src1_block),
          dstRepStride(dst_repeat),
          src0RepStride(src0_repeat),
          src1RepStride(src1_repeat) {}
    Field dstBlkStride = 1, src0BlkStride = 1, src1BlkStride = 1;
    Field dstRepStride = 8, src0RepStride = 8, src1RepStride = 8;
};

struct BrcbRepeatParams {
    BrcbRepeatParams(Field block = 1, Field repeat = 8)
        : dstBlkStride(block), dstRepStride(repeat) {}
    Field dstBlkStride, dstRepStride;
};

enum class RoundMode : uint8_t {
    CAST_NONE,
    CAST_RINT,
    CAST_FLOOR,
    CAST_CEIL,
    CAST_ROUND,
    CAST_TRUNC,
    CAST_ODD
};

}  // namespace AscendC
