#include "vector_lanes.h"

namespace emu {
namespace {

constexpr int64_t kMaskBits = 128;
constexpr int64_t kRoomBytes = 4 * spec_of(Memory::kUb).bytes;  // int4 widened to half

uint64_t low_bits(int64_t count) {
    return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << std::max<int64_t>(count, 0)) - 1;
}

// An array for 32-bit elements may hold only one word.
void load_mask(VectorState& state, const Mask& mask, int64_t width) {
    if (mask.bits) state.mask = {mask.bits[0], width > 64 ? mask.bits[1] : 0};
    if (!mask.bits) state.mask = {low_bits(mask.count), low_bits(mask.count - 64)};
}

std::vector<Pass::Run> runs_of(const VectorState& state, int64_t width) {
    std::vector<Pass::Run> runs;
    for (int64_t first = 0; first < width; first += 64) {
        for (uint64_t word = state.mask[first / 64] & low_bits(width - first); word;) {
            const int64_t begin = __builtin_ctzll(word);
            const uint64_t gaps = ~(word | low_bits(begin));
            const int64_t end = gaps ? __builtin_ctzll(gaps) : 64;
            if (runs.empty() || runs.back().lane + runs.back().count < first + begin)
                runs.push_back({first + begin, 0});
            runs.back().count += end - begin;
            word &= ~low_bits(end);
        }
    }
    return runs;
}

}  // namespace

void set_mask(const Mask& mask, const Site& at) {
    if (mask.count < 0) fail(at, "SetVectorMask: the mask is %ld, below 0", mask.count);
    load_mask(this_core().vector_state, mask, kMaskBits);
}

void set_counter_mode(bool on) { this_core().vector_state.counts = on; }

int64_t Pass::lanes() const {
    int64_t count = 0;
    for (const Run& run : runs) count += run.count;
    return count;
}

void check_strides(const Instruction& instruction, const Lanes& lanes, const StrideLimits& limits) {
    const AscendC::BinaryRepeatParams& s = *lanes.strides;
    instruction.check_field("repeatTime", lanes.repeats, 0, limits.repeats);
    for (const int64_t stride : {s.dstBlkStride, s.src0BlkStride, s.src1BlkStride})
        instruction.check_field("a stride", stride, 0, limits.block);
    for (const int64_t stride : {s.dstRepStride, s.src0RepStride, s.src1RepStride})
        instruction.check_field("a stride", stride, 0, limits.repeat);
}

std::vector<Pass> passes_of(const Instruction& instruction, const Lanes& lanes, int64_t width,
                            Counted counted, const StrideLimits& limits) {
    VectorState& state = instruction.core.vector_state;
    const bool has_count = !lanes.strides && lanes.sets_mask;
    int64_t count = lanes.mask.count;
    std::vector<Pass> passes;
    if (lanes.strides) check_strides(instruction, lanes, limits);
    if (has_count) {
        state.counts = false;
        state.reset_mask();
    } else {
        if (lanes.sets_mask) {
            instruction.check_field("the mask", count, 0, width);
            load_mask(state, lanes.mask, width);
        }
        if (!state.counts) {
            Pass pass{0, lanes.repeats, runs_of(state, width)};
            if (pass.repeats && !pass.runs.empty()) passes.push_back(std::move(pass));
            return passes;
        }
        count = state.mask[0];
    }
    instruction.check_field(has_count ? "the count" : "in counter mode, the mask", count, 0,
                            has_count ? INT32_MAX : UB_BYTES);
    if (count == 0) return {};
    if (counted == Counted::kEachRepeat)
        return std::vector<Pass>(lanes.repeats > 0, {0, lanes.repeats, {{0, count}}});
    if (counted == Counted::kOneRow && !lanes.strides) return {{0, 1, {{0, count}}}};
    if (count >= width) passes.push_back({0, count / width, {{0, width}}});
    if (count % width) passes.push_back({count / width, 1, {{0, count % width}}});
    return passes;
}

Walk::Walk(const Local& tensor, Side side, const Pass& pass, const Lanes& lanes, int64_t width)
    : tensor(tensor), room_(room_for(side)) {
    const int64_t bits = bits_of(tensor.type);
    block_stride_ = kBlock;
    repeat_stride_ = width * bits / 8;
    if (const AscendC::BinaryRepeatParams* s = lanes.strides) {
        const int64_t blocks[] = {s->dstBlkStride, s->src0BlkStride, s->src1BlkStride};
        const int64_t repeats[] = {s->dstRepStride, s->src0RepStride, s->src1RepStride};
        block_stride_ = blocks[static_cast<int>(side)] * kBlock;
        repeat_stride_ = repeats[static_cast<int>(side)] * kBlock;
    }
    pieces_.reserve(kRepeatBytes / kBlock);
    for (const Pass::Run& run : pass.runs) {
        const int64_t end = (run.lane + run.count) * bits / 8;
        for (int64_t byte = run.lane * bits / 8, next; byte < end; byte = next) {
            next = block_stride_ == kBlock ? end : std::min(end, round_up(byte + 1, kBlock));
            const int64_t begin = byte / kBlock * block_stride_ + byte % kBlock;
            pieces_.push_back({pass.first_repeat * repeat_stride_ + begin, next - byte,
                               pass.repeats, repeat_stride_});
        }
    }
}

void Walk::claim(Instruction& instruction, bool writes) {
    for (const Region& piece : pieces_) {
        const bool is_read_again = !writes && piece.begin == pieces_[0].begin &&
                                   piece.length <= pieces_[0].length && !claimed_.empty();
        if (is_read_again) continue;
        // Merged, since a target may be rewritten by every repeat, as in a running sum.
        claimed_.push_back(writes ? instruction.write(tensor, piece.merged())
                                  : instruction.read(tensor, piece.merged()));
    }
}

void Walk::check_overlap(const Instruction& instruction, const Walk& source) const {
    const bool never_gains = bits_of(tensor.type) <= bits_of(source.tensor.type) &&
                             block_stride_ == source.block_stride_ &&
                             (pieces_[0].count == 1 || repeat_stride_ <= source.repeat_stride_);
    const int64_t behind = source.tensor.offset - tensor.offset;
    const bool may_trail = !instruction.core.session.is_strict;
    if (never_gains && behind == 0) return;
    if (never_gains && may_trail && behind >= 8 * std::max(block_stride_, kBlock)) return;
    for (const Operand& written : claimed_) {
        for (const Operand& read : source.claimed_) {
            const Region shared = overlap(written.region, read.region);
            if (shared.empty()) continue;
            return instruction.report(
                format("the target partly overlaps a source, at bytes [%ld, %ld) of UB",
                       shared.begin, shared.end()));
        }
    }
}

bool Walk::is_sound() const {
    return std::all_of(claimed_.begin(), claimed_.end(),
                       [](const Operand& part) { return part.is_sound(); });
}

void Walk::make_sound() const {
    for (const Operand& part : claimed_) part.shadow->make_sound(part.region);
}

void Walk::summarise() const {
    for (const Operand& part : claimed_) part.shadow->summarise(part.region);
}

Mark* Walk::marks() const {
    Mark* marks = nullptr;
    for (const Operand& part : claimed_) marks = part.shadow->expand(part.region);
    return marks;
}

uint8_t* Walk::gather(const uint8_t* ub, int64_t repeat) const {
    uint8_t* packed = room_;
    for (const Region& piece : pieces_) {
        const uint8_t* bytes = ub + tensor.offset + piece.start(repeat);
        // A known length is copied without a call.
        if (piece.length == kBlock) std::memcpy(packed, bytes, kBlock);
        if (piece.length != kBlock) std::memcpy(packed, bytes, piece.length);
        packed += piece.length;
    }
    return room_;
}

void Walk::scatter(uint8_t* ub, const uint8_t* packed, int64_t repeat) const {
    for (const Region& piece : pieces_) {
        std::memcpy(ub + tensor.offset + piece.start(repeat), packed, piece.length);
        packed += piece.length;
    }
}

uint8_t* room_for(Side side) {
    thread_local std::unique_ptr<uint8_t[]> bytes(new uint8_t[6 * kRoomBytes]);
    return &bytes[2 * static_cast<int>(side) * kRoomBytes];
}

float* floats_for(Side side) { return reinterpret_cast<float*>(room_for(side) + kRoomBytes); }

Walks::Walks(Instruction& instruction, const Operands& call, const Pass& pass, const Lanes& lanes,
             int64_t width, bool reads_target)
    : pass(pass), reads_target(reads_target), target(*call.dst, Side::kTarget, pass, lanes, width) {
    sources.reserve(2);
    if (call.left) sources.emplace_back(*call.left, Side::kLeft, pass, lanes, width);
    if (call.right) sources.emplace_back(*call.right, Side::kRight, pass, lanes, width);
    for (Walk& source : sources) source.claim(instruction, false);
    target.claim(instruction, true);
    for (const Walk& source : sources) target.check_overlap(instruction, source);
}

void Walks::propagate_marks() const {
    bool is_sound = !reads_target || target.is_sound();
    for (const Walk& source : sources) is_sound = is_sound && source.is_sound();
    if (is_sound) return target.make_sound();

    for (const Walk& source : sources) source.marks();
    Mark* ub = target.marks();
    const int64_t from = bits_of(sources[0].tensor.type), to = bits_of(target.tensor.type);
    const int64_t together = std::min(from, to) < 8 ? 2 : 1;  // lanes that share a byte
    const int64_t groups = pass.lanes() / together, size = together * to / 8;
    Mark* resized = reinterpret_cast<Mark*>(floats_for(Side::kTarget));
    for (int64_t repeat = 0; repeat < pass.repeats; ++repeat) {
        Mark* worst = target.gather(ub, repeat);
        if (!reads_target) std::fill_n(worst, groups * size, 0);
        for (const Walk& source : sources) {
            resize_marks(resized, size, source.gather(ub, repeat), together * from / 8, groups);
            for (int64_t i = 0; i < groups * size; ++i) worst[i] = std::max(worst[i], resized[i]);
        }
        target.scatter(ub, worst, repeat);
    }
    target.summarise();
}

void gather_sources(const std::vector<Walk>& sources, const uint8_t* ub, int64_t repeat) {
    for (const Walk& source : sources) source.gather(ub, repeat);
}

void spread_scalar(const Operands& call, Type type, const Pass& pass) {
    if (!call.scalar) return;
    repeat_value(room_for(Side::kRight), pass.lanes() * size_of(type), call.scalar, size_of(type));
}

Mark worst_of(const Mark* marks, int64_t index, int64_t size) {
    return *std::max_element(marks + index * size, marks + (index + 1) * size);
}

void check_places(const Instruction& instruction, const Operands& call) {
    instruction.check_place("the target", *call.dst, Memory::kUb, kBlock);
    for (const Local* source : {call.left, call.right}) {
        if (source) instruction.check_place("a source", *source, Memory::kUb, kBlock);
    }
}

void charge(const Instruction& instruction, const std::vector<Pass>& passes, int64_t width,
            int64_t cycles_per_repeat) {
    int64_t repeats = 0;
    for (const Pass& pass : passes) repeats += pass.repeats * ceil_div(pass.lanes(), width);
    if (repeats && instruction.program())
        instruction.program()->vector(repeats * cycles_per_repeat, instruction.at.line);
}

}  // namespace emu
