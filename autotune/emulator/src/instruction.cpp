#include "instruction.h"

#include <tuple>

namespace emu {
namespace {

constexpr Stamp kTrimEvery = 256;
constexpr int64_t kFarPastEnd = 1 << 26;

const char* verb_of(const Access& access) { return access.writes ? "writes" : "reads"; }

std::string cure_for(const Access& earlier, const Access& later) {
    if (earlier.core != later.core) {
        return earlier.writes && later.writes
                   ? "two cores write the same bytes without atomics or a cross-core flag"
                   : "a cross-core flag is missing";
    }
    if (earlier.pipe != later.pipe)
        return format("a flag %s_%s is missing", name_of(earlier.pipe), name_of(later.pipe));
    if (earlier.stamp == later.stamp) return "the instruction overlaps itself";
    return format("a PipeBarrier<PIPE_%s> is missing", name_of(later.pipe));
}

}  // namespace

Instruction::Instruction(const char* name, CoreKind kind, pipe_t pipe, const Site& at)
    : core(this_core()),
      at(at),
      computes(core.session.computes),
      checks(core.session.checks),
      access_{name,  at,   core.pipes.issue(pipe), core.index, pipe, false, Atomic::kNone,
              false, false} {
    if (kind == (core.is_vector() ? CoreKind::kCube : CoreKind::kVector)) {
        refuse(format("only a %s core can run this", core.is_vector() ? "cube" : "vector"));
    }
    if ((checks || core.has_auto_sync()) && access_.stamp % kTrimEvery == 0) core.trim_logs();
}

void Instruction::stall_scalar_unit(pipe_t pipe) const {
    core.pipes.learn_everywhere(core.pipes.after(pipe));
    time_stall(pipe);
}

void Instruction::time_stall(pipe_t pipe) const {
    constexpr int kSpareId = Pipes::kIds - 1;
    if (!program()) return;
    program()->set_flag(timed(pipe), timed(PIPE_S), kSpareId, at.line);
    program()->wait_flag(timed(pipe), timed(PIPE_S), kSpareId, at.line);
}

// Returns whether the compiler puts a barrier or a flag between `earlier` and this instruction.
bool Instruction::auto_sync_after(const Access& earlier) const {
    if (!core.has_auto_sync()) return false;
    if (access_.pipe == PIPE_S) {
        stall_scalar_unit(earlier.pipe);
        return true;
    }
    if (access_.pipe != PIPE_V || earlier.pipe != PIPE_V || earlier.stamp == access_.stamp)
        return false;
    Clock ended{};
    ended[PIPE_V] = access_.stamp - 1;
    core.pipes.learn(PIPE_V, ended);
    if (program()) program()->barrier(timed(PIPE_V), at.line);
    return true;
}

void Instruction::refuse(const std::string& why) const {
    fail(at, "%s: %s", access_.instruction, why.c_str());
}

void Instruction::report(const std::string& why) const {
    hazard(at, "%s: %s", access_.instruction, why.c_str());
}

void Instruction::refuse_field(const char* field, int64_t value, int64_t low, int64_t high) const {
    const bool wraps = value < 0 || (value > high &&
                                     is_one_of<int64_t>(high, {UINT8_MAX, UINT16_MAX, UINT32_MAX}));
    refuse(format("%s is %ld, out of its range of %ld to %ld%s", field, value, low, high,
                  wraps ? "; on a card it wraps" : ""));
}

void Instruction::check_type(Type type, std::initializer_list<Type> allowed) const {
    if (!is_one_of(type, allowed)) refuse(format("%s is not a legal type here", name_of(type)));
}

void Instruction::refuse_place(const char* role, const Local& tensor, Memory memory,
                               int64_t alignment) const {
    const char* name = spec_of(tensor.memory).name;
    if (tensor.memory != memory)
        refuse(format("%s has the wrong position: it is in %s, not %s", role, name,
                      spec_of(memory).name));
    refuse(format("%s is misaligned: byte %ld of %s is not a multiple of %ld", role, tensor.offset,
                  name, alignment));
}

void Instruction::report_race(const char* buffer, const Race& race, const std::string& hint) const {
    const Access& earlier = *race.earlier;
    const std::string where =
        earlier.core == core.index ? "" : " on " + core.launch.describe_core(earlier.core);
    report(
        format("%s bytes [%ld, %ld) of %s, not ordered after the %s at %s%s, which %s them; %s%s",
               verb_of(access_), race.bytes.begin, race.bytes.end(), buffer, earlier.instruction,
               describe(earlier.at).c_str(), where.c_str(), verb_of(earlier),
               cure_for(earlier, access_).c_str(), hint.c_str()));
}

void Instruction::use_unit_flag(int64_t mode, const Local& l0c, Region region) {
    if (mode == 0) return;
    if (mode != 2 && mode != 3) refuse(format("unitFlag is %ld; it takes 0, 2 or 3", mode));
    access_.has_unit_flag = true;
    region.begin += l0c.offset;
    // Bytes out of bounds are left for the claim to report.
    if (region.begin < 0 || region.start(region.count - 1) >= spec_of(Memory::kL0C).bytes) return;
    core.unit_flags.pass(core.pipes, access_.pipe, mode, region.merged(), at);
}

void Instruction::check_region(const char* buffer, const Region& region, int64_t end,
                               bool is_fatal) const {
    if (region.begin < 0 || region.begin > end || region.end() > end) {
        const std::string why =
            format("%s bytes [%ld, %ld) of %s, out of bounds: the buffer ends at %ld",
                   verb_of(access_), region.begin, region.end(), buffer, end);
        if (is_fatal || region.begin < 0) refuse(why);
        report(why);
    }
    if (access_.writes && region.count > 1 && region.stride < region.length) {
        refuse(format("writes bytes [%ld, %ld) of %s twice; the instruction overlaps itself",
                      region.start(1), region.begin + region.length, buffer));
    }
}

// A read after a write starts the next matrix or pass of the instruction.
void Instruction::follow_read(bool is_sampled) {
    computes = is_sampled && (computes || has_written_);
    has_written_ = false;
}

void Instruction::follow(SampledBlocks& blocks, const Region& region) {
    if (!access_.writes) return follow_read(blocks.any(region));
    if (computes || access_.atomic == Atomic::kNone) blocks.assign(region, computes);
    has_written_ = true;
}

Operand Instruction::claim(const Local& tensor, Region region, bool writes) {
    const MemorySpec& spec = spec_of(tensor.memory);
    access_.writes = writes;
    region.begin += tensor.offset;
    check_region(spec.name, region, std::min(tensor.end, spec.bytes), region.end() > spec.bytes);
    LocalMemory& memory = core.memory(tensor.memory);
    if (core.session.samples) follow(memory.sampled, region.merged());
    // An estimate needs the log too, to find where the compiler synchronises.
    if (checks || core.has_auto_sync()) {
        const Region bytes = region.merged();
        Race race;
        do {
            race = memory.log.find_race(access_, bytes, core.pipes.known(access_.pipe));
        } while (race.earlier && auto_sync_after(*race.earlier));
        memory.log.record(access_, bytes);
        if (race.earlier && checks) report_race(spec.name, race, core.tpipe.hint_at_misuse(tensor));
    }
    return {region, memory.data(), &memory.shadow};
}

Operand Instruction::claim(const Global& tensor, Region region, bool writes) {
    GlobalBuffer& buffer = buffer_of(tensor);
    access_.writes = writes;
    access_.atomic = writes ? core.atomic : Atomic::kNone;
    region.begin += tensor.base - buffer.data + tensor.offset;
    const bool is_input_read = !writes && buffer.role == Role::kInput;
    check_region(buffer.name, region, buffer.bytes,
                 !is_input_read || region.end() > buffer.bytes + kFarPastEnd);
    if (region.end() > buffer.bytes) return read_past_end(buffer, region);
    if (writes && buffer.role == Role::kInput) {
        refuse(format("writes bytes [%ld, %ld) of %s, which is an input", region.begin,
                      region.end(), buffer.name));
    }
    if (access_.atomic != Atomic::kNone && core.atomic_type != tensor.type) {
        refuse(format("stores %s under the atomic mode for %s set at %s", name_of(tensor.type),
                      name_of(core.atomic_type), describe(core.atomic_at).c_str()));
    }
    if (checks && buffer.role != Role::kInput) {
        static const std::vector<Clock> nothing;
        const auto& others =
            core.launch.cross_core ? core.launch.cross_core->heard(core.index) : nothing;
        const Race race =
            buffer.log.add(access_, region.merged(), {core.pipes.known(access_.pipe), others});
        if (race.earlier) report_race(buffer.name, race);
        core.launch.data_caches.check(buffer.name, buffer.data, access_, region.merged());
    }
    if (core.session.samples && buffer.role == Role::kWorkspace) {
        follow(buffer.sampled, region.merged());
    } else if (core.session.samples) {
        const auto is_hit = [&](const Region& part) {
            return !overlap(part, region.merged()).empty();
        };
        const std::vector<Region>& parts = buffer.sample;
        if (!writes) follow_read(parts.empty() || std::any_of(parts.begin(), parts.end(), is_hit));
        has_written_ = writes;
    }
    const bool is_tracked = checks && buffer.role == Role::kWorkspace;
    return {region, buffer.data, is_tracked ? &buffer.shadow : nullptr, &buffer};
}

Operand Instruction::read_past_end(GlobalBuffer& buffer, const Region& region) {
    extended_.assign(region.end() - region.begin, kPoison);
    if (region.begin < buffer.bytes)
        std::copy(buffer.data + region.begin, buffer.data + buffer.bytes, extended_.begin());
    return {region, extended_.data() - region.begin, nullptr, &buffer};
}

GlobalBuffer& Instruction::buffer_of(const Global& tensor) const {
    if (!tensor.base)
        refuse("SetGlobalBuffer was not called on this tensor, or with a null pointer");
    // A pointer may have left its buffer. The nearest one then gives the most useful message.
    const auto distance = [&](const GlobalBuffer& buffer) {
        const int64_t offset = tensor.base - buffer.data;
        return std::max({-offset, offset - buffer.bytes + 1, int64_t{0}});
    };
    // The tensors of a list count as one buffer, so others may lie inside it.
    const auto rank = [&](const GlobalBuffer& buffer) {
        return std::tuple(distance(buffer), tensor.base != buffer.data, buffer.bytes);
    };
    std::vector<GlobalBuffer>& buffers = core.launch.session.buffers;
    return *std::min_element(buffers.begin(), buffers.end(),
                             [&](const auto& a, const auto& b) { return rank(a) < rank(b); });
}

void Instruction::apply_atomic(Type type, uint8_t* target, const std::vector<uint8_t>& row) const {
    const Arithmetic op = core.atomic == Atomic::kAdd   ? Arithmetic::kAdd
                          : core.atomic == Atomic::kMax ? Arithmetic::kMax
                                                        : Arithmetic::kMin;
    combine(op, type, target, target, row.data(), row.size() / size_of(type));
}

void Instruction::store_marks(const Operand& to, int64_t run,
                              const std::vector<Mark>& marks) const {
    const Region bytes{to.region.start(run), to.region.length};
    if (to.shadow) {
        Mark* stored = to.shadow->expand(bytes) + bytes.begin;
        const bool keeps_old = core.atomic != Atomic::kNone;
        for (int64_t i = 0; i < bytes.length; ++i)
            stored[i] = std::max<Mark>(marks[i], keeps_old ? stored[i] : 0);
        return to.shadow->summarise(bytes);
    }
    const auto first =
        std::find_if(marks.begin(), marks.end(), [](Mark mark) { return mark != 0; });
    if (first == marks.end()) return;
    const auto end = std::find(first, marks.end(), 0);
    report(format("writes bytes [%ld, %ld) of %s from data in %s that was never written",
                  bytes.begin + (first - marks.begin()), bytes.begin + (end - marks.begin()),
                  to.buffer->name,
                  *first == kWorkspaceMark ? "the workspace" : kMemorySpecs[*first - 1].name));
}

timing::Transfer Instruction::transfer(const Operand& global) const {
    timing::Transfer transfer;
    transfer.address =
        timing::address_of(global.buffer - core.session.buffers.data(), global.region.begin);
    transfer.stride = global.region.stride;
    transfer.rows = global.region.count;
    transfer.row_bytes = global.region.length;
    transfer.atomic = access_.atomic != Atomic::kNone;
    return transfer;
}

}  // namespace emu
