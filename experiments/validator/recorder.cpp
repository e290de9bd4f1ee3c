// Appended to a kernel's text, this takes the place of the emulator's library. It runs nothing and
// checks nothing: it writes each call, with the bytes that it touches, to the file LOG.
#include <stdio.h>
#include <string.h>

namespace emu {
namespace {

enum Use { kRead, kWrite, kAtomic };
constexpr int64_t kGlobal = -1;

FILE* log_file;
int64_t block, block_count, vector_index, vector_cores, allocated[8];
bool is_atomic;

template <class... Numbers>
void say(const char* word, Numbers... numbers) {
    fputs(word, log_file);
    (fprintf(log_file, " %ld", static_cast<int64_t>(numbers)), ...);
    fputc('\n', log_file);
}

int64_t up(int64_t value, int64_t step) { return (value + step - 1) / step; }
int64_t bytes_of(Type type) {
    return type <= Type::kU8 ? 1 : type <= Type::kBf16 ? 2 : type <= Type::kF32 ? 4 : 8;
}
int64_t bytes_of(Type type, int64_t count) {
    return type == Type::kI4 ? count / 2 : count * bytes_of(type);
}

// `count` runs of `length` bytes, `stride` apart, from `skip` bytes into the tensor.
void touch(Use use, const Local& at, int64_t length, int64_t count = 1, int64_t stride = 0,
           int64_t skip = 0) {
    say("touch", at.memory, use, at.offset + skip, length, count, stride);
}
void touch(Use use, const Global& at, int64_t length, int64_t count, int64_t stride) {
    say("touch", kGlobal, use == kWrite && is_atomic ? kAtomic : use,
        reinterpret_cast<int64_t>(at.base) + at.offset, length, count, stride);
}

// `step` is from block to block in a repeat.
void touch_lanes(Use use, const Local* at, const Lanes& lanes, int64_t step, int64_t repeat_step) {
    if (!at) return;
    const int64_t bytes = step ? bytes_of(at->type, lanes.mask.count) : 32;
    if (step < 2) return touch(use, *at, bytes, lanes.repeats, 32 * repeat_step);
    for (int64_t done = 0; done < bytes; done += 32)
        touch(use, *at, bytes - done < 32 ? bytes - done : 32, lanes.repeats, 32 * repeat_step,
              done * step);
}

void reduce(const Reduction& call, const Lanes& lanes, int64_t results) {
    const BinaryRepeatParams& p = *lanes.strides;
    say("start", PIPE_V);
    touch_lanes(kRead, &call.src, lanes, p.src0BlkStride, p.src0RepStride);
    touch(kWrite, call.dst, 4 * results, lanes.repeats, 4 * results * p.dstRepStride);
}

}  // namespace

// One core after another. No wait blocks here; the reader of the log replays them.
void run_blocks(int64_t blocks, void (*kernel)(void*), void* closure, const Site&) {
    log_file = fopen(LOG, "w");
    block_count = blocks;
    for (block = 0; block < blocks; ++block) {
        for (vector_index = -1; vector_index < vector_cores; ++vector_index) {
            say("core", block, vector_index);
            kernel(closure);
            if (is_atomic) say("leak");
        }
    }
    fclose(log_file);
}
void declare_kernel(KernelMetaType type, const Site&) {
    vector_cores = type > KERNEL_TYPE_MIX_AIC_1_0 ? type - KERNEL_TYPE_MIX_AIC_1_0 : 0;
}
bool on_vector_core() { return vector_index >= 0; }
bool takes_vector_branch() { return on_vector_core(); }

void open_pipe(void*, const Site&) { memset(allocated, 0, sizeof allocated); }
void close_pipe(const Site&) {}
void allocate(Local& tensor, int64_t bytes, const Site&) {
    tensor.offset = allocated[static_cast<int>(tensor.memory)];
    allocated[static_cast<int>(tensor.memory)] += 32 * up(bytes, 32);
}
void read_scalar(void* value, const Global& from, const Site&) {
    memcpy(value, from.base + from.offset, bytes_of(from.type));
}

void set_flag(HardEvent event, int32_t id, const Site&) {
    say("set", int(event) / 8, int(event) % 8, id);
}
void wait_flag(HardEvent event, int32_t id, const Site&) {
    say("wait", int(event) / 8, int(event) % 8, id);
}
void barrier(pipe_t pipe, const Site&) { say("barrier", pipe); }
void set_sync_address(uint64_t, const Site&) {}
void cross_set(int mode, pipe_t pipe, int64_t id, const Site&) { say("signal", mode, pipe, id); }
void cross_wait(int64_t id, const Site&) { say("await", id); }
void set_atomic(Atomic op, Type, const Site&) { is_atomic = op != Atomic::kNone; }

void copy_in(const Local& dst, const Global& src, const DataCopyParams& p, const Site&) {
    say("start", PIPE_MTE2);
    touch(kRead, src, 32 * p.blockLen, p.blockCount, 32 * (p.blockLen + p.srcStride));
    touch(kWrite, dst, 32 * p.blockLen, p.blockCount, 32 * (p.blockLen + p.dstStride));
}
void copy_nd_to_nz(const Local& dst, const Global& src, const Nd2NzParams& p, const Site&) {
    const int64_t size = bytes_of(src.type);
    say("start", PIPE_MTE2);
    touch(kRead, src, p.dValue * size, p.nValue, p.srcDValue * size);
    touch(kWrite, dst, 32 * p.nValue, up(p.dValue * size, 32), 32 * p.dstNzC0Stride);
}
void copy_in_padded(const Local& dst, const Global& src, const DataCopyExtParams& p, const Padding&,
                    const void*, const Site&) {
    const int64_t blocks = up(p.blockLen, 32);
    say("start", PIPE_MTE2);
    touch(kRead, src, p.blockLen, p.blockCount, p.blockLen + p.srcStride);
    touch(kWrite, dst, 32 * blocks, p.blockCount, 32 * (blocks + p.dstStride));
}
void copy_out_padded(const Global& dst, const Local& src, const DataCopyExtParams& p, const Site&) {
    say("start", PIPE_MTE3);
    touch(kRead, src, p.blockLen, p.blockCount, 32 * (up(p.blockLen, 32) + p.srcStride));
    touch(kWrite, dst, p.blockLen, p.blockCount, p.blockLen + p.dstStride);
}
void copy_local(const Local& table, const Local& src, const DataCopyParams& p, const Site&) {
    say("start", PIPE_MTE1);
    touch(kRead, src, 64 * p.blockLen);
    touch(kWrite, table, 64 * p.blockLen * 4 / bytes_of(src.type));
}
void fill(const Local& dst, const FillParams& p, const void*, const Site&) {
    const int64_t unit = dst.memory == Memory::kL1 ? 32 : 512;
    say("start", dst.memory == Memory::kL1 ? PIPE_MTE2 : PIPE_MTE1);
    touch(kWrite, dst, unit * p.blockNum, p.repeatTimes, unit * (p.blockNum + p.dstGap));
}

void load_2d(const Local& dst, const Local& src, const LoadData2DParams& p, const Site&) {
    say("start", PIPE_MTE1);
    touch(kRead, src, 512, p.repeatTimes, 512 * p.srcStride);
    touch(kWrite, dst, 512, p.repeatTimes, 512 * (1 + p.dstGap));
}
void load_transposed(const Local& dst, const Local& src, const LoadData2dTransposeParams& p,
                     const Site&) {
    say("start", PIPE_MTE1);
    const int64_t parts = src.type == Type::kI4 ? 4 : 2;  // no wider type is loaded this way
    touch(kRead, src, 512 * parts, p.repeatTimes, 512 * parts * p.srcStride);
    for (int64_t part = 0; part < parts; ++part)
        touch(kWrite, dst, 512, p.repeatTimes, 512 * (1 + p.dstGap),
              512 * part * (1 + p.dstFracGap));
}
void set_feature_map(int64_t, int64_t, const uint8_t*, FmatrixMode, const Site&) {}
void load_3d(const Local& dst, const Local& src, const Load3dParams& p, const Site&) {
    const int64_t strips = up(p.kExtension * bytes_of(src.type), 32);
    say("start", PIPE_MTE1);
    touch(kRead, src, 32 * p.mExtension, strips, 32 * p.l1W);
    touch(kWrite, dst, 32 * p.mExtension * strips);
}

void mmad(const Local& c, const Local& a, const Local& b, const Local* bias, const MmadParams& p,
          const Site&) {
    const int64_t rows = up(p.m, 16), columns = up(p.n, 16), deep = up(bytes_of(a.type, p.k), 32);
    if (rows * columns * deep == 0) return;
    say("start", PIPE_M, rows * columns >= 10);
    say("pass_units", p.unitFlag, c.offset / 1024, rows, columns, rows);
    touch(kRead, a, 512 * rows * (deep + (p.kDirectionAlign ? deep % 2 : 0)));
    touch(kRead, b, 512 * columns * deep);
    if (bias) touch(kRead, *bias, 64 * columns);
    if (!bias && !p.cmatrixInitVal) touch(kRead, c, 1024 * rows * columns);
    touch(kWrite, c, 1024 * rows * columns);
}
void fixpipe(const Global& dst, const Local& src, const Local* scales, CO2Layout layout,
             const FixpipeParamsV220& p, const Site&) {
    const int64_t size = bytes_of(dst.type), strips = up(p.nSize, 16);
    say("barrier", PIPE_FIX);  // the vendor's wrapper has one
    say("start", PIPE_FIX);
    say("pass_units", p.unitFlag, src.offset / 1024, up(p.mSize, 16), strips, p.srcStride / 16);
    touch(kRead, src, 64 * p.mSize, strips, 64 * p.srcStride);
    if (scales) touch(kRead, *scales, 128 * strips);
    if (layout == CO2Layout::NZ)
        return touch(kWrite, dst, 16 * p.mSize * size, strips, 32 * p.dstStride);
    touch(kWrite, dst, p.nSize * size, p.mSize, p.dstStride * size);
}

void vector(VectorOp, const Operands& call, const Lanes& lanes, const Site&) {
    const BinaryRepeatParams p = lanes.strides ? *lanes.strides : BinaryRepeatParams();
    say("start", PIPE_V);
    touch_lanes(kRead, call.left, lanes, p.src0BlkStride, p.src0RepStride);
    touch_lanes(kRead, call.right, lanes, p.src1BlkStride, p.src1RepStride);
    touch_lanes(kWrite, call.dst, lanes, p.dstBlkStride, p.dstRepStride);
}
void cast(RoundMode, const Operands& call, const Lanes& lanes, const Site& at) {
    vector(VectorOp::kCopy, call, lanes, at);
}
void reduce_blocks(const Reduction& call, const Lanes& lanes, const Site&) {
    reduce(call, lanes, 8);
}
void reduce_repeats(const Reduction& call, const Lanes& lanes, const Site&) {
    reduce(call, lanes, 1);
}
int64_t gather_pattern(const Local& dst, const Local& src, int64_t, const GatherMaskParams& p,
                       const Site&) {
    say("start", PIPE_V);
    touch(kRead, src, 256, p.repeatTimes, 32 * p.src0RepeatStride);
    touch(kWrite, dst, 128 * p.repeatTimes);  // every other element
    return 32 * p.repeatTimes;
}
void set_mask(const Mask&, const Site&) {}
void set_counter_mode(bool) {}
void broadcast(const Local& dst, const Local& src, int64_t repeats, const BrcbRepeatParams&,
               const Site&) {
    say("start", PIPE_V);
    touch(kRead, src, 8 * repeats * bytes_of(src.type));
    touch(kWrite, dst, 256 * repeats);
}

}  // namespace emu

int64_t AscendC::GetBlockIdx() {
    return emu::on_vector_core() ? emu::vector_cores * emu::block + emu::vector_index : emu::block;
}
int64_t AscendC::GetBlockNum() { return emu::block_count; }
