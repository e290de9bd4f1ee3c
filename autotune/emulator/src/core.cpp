// A core's own state, and the calls that change it without touching data.
#include "error.h"
#include "machine.h"
#include "numbers.h"

namespace emu {
namespace {

using AscendC::HardEvent;

constexpr uint64_t kSyncAddress = 0xff75'0000'0000;
constexpr int kUsableIds = 6;  // the vendor keeps the other two, unless TPipe hands them out
// The cross-core flags that the vendor's SyncAll uses.
constexpr int kCubesMet = 11, kVectorsArrived = 12, kVectorsReleased = 13, kOwnKindMet = 14;

const char* kind_of(const Core& core) { return core.is_vector() ? "vector" : "cube"; }

void check_flag(const Core& core, HardEvent event, int32_t id, const Site& at) {
    if (!core.has_flags(event)) {
        fail(at, "a %s core has no %s_%s flags", kind_of(core), name_of(source_of(event)),
             name_of(target_of(event)));
    }
    if (id < 0 || id >= Pipes::kIds) fail(at, "flag id %d is out of range; use 0 to 5", id);
}

CrossCoreFlags& cross_core_flags(const Core& core, int64_t id, const Site& at) {
    if (!core.launch.cross_core) {
        fail(at,
             "cross-core flags do not work in a cube-only kernel; declare a mixed type with "
             "KERNEL_TASK_TYPE_DEFAULT");
    }
    if (const std::optional<Site>& wrong = core.wrong_sync_address_at)
        fail(*wrong, "SetSyncBaseAddr needs the address that rtGetC2cCtrlAddr gave the launcher");
    if (id < 0 || id >= CrossCoreFlags::kIds)
        fail(at, "cross-core flag id %ld is out of range; use 0 to 15", id);
    return *core.launch.cross_core;
}

}  // namespace

Core::Core(Launch& launch, int index)
    : launch(launch),
      session(launch.session),
      index(index),
      block(index / launch.cores_per_block()),
      vector_index(index % launch.cores_per_block() - launch.cube_cores) {
    program.room = timing::kMostInstructions / launch.blocks;
    program.block = block;
    program.vector_core = vector_index;
    for (int i = 0; i < kMemories; ++i) {
        const Memory which = static_cast<Memory>(i);
        if ((which == Memory::kUb) != is_vector()) continue;
        if (session.computes) {
            memory(which).lines.resize(spec_of(which).bytes / sizeof(LocalMemory::Line));
            std::fill_n(memory(which).data(), spec_of(which).bytes, kPoison);
        }
        if (session.samples) memory(which).sampled = SampledBlocks(spec_of(which).bytes);
        if (session.checks) memory(which).shadow = Shadow(spec_of(which).bytes, mark_of(which));
    }
}

bool Core::has_pipe(pipe_t pipe) const {
    if (is_vector()) return is_one_of(pipe, {PIPE_MTE2, PIPE_V, PIPE_MTE3, PIPE_S});
    return pipe != PIPE_V && pipe != PIPE_ALL;
}

void Core::trim_logs() {
    Clock known_to_all = pipes.known(PIPE_MTE2);
    for (const pipe_t pipe : {PIPE_MTE1, PIPE_M, PIPE_FIX, PIPE_V, PIPE_MTE3}) {
        if (is_vector() != (pipe == PIPE_V || pipe == PIPE_MTE3)) continue;
        for (int other = 0; other < kPipes; ++other) {
            known_to_all[other] = std::min(known_to_all[other], pipes.known(pipe)[other]);
        }
    }
    for (LocalMemory& each : memories) each.log.forget(known_to_all);
}

void Core::check_exit() const {
    pipes.check_exit();
    unit_flags.check_exit();
    if (atomic != Atomic::kNone)
        hazard(atomic_at, "atomic mode is left on at exit; call SetAtomicNone");
    if (hf32) hazard(hf32_at, "HF32 mode is left on at exit; switch it off");
}

void set_flag(HardEvent event, int32_t id, const Site& at) {
    Core& core = this_core();
    check_flag(core, event, id, at);
    if (source_of(event) == target_of(event)) return barrier(source_of(event), at);
    const bool is_reserved = id >= kUsableIds && !core.tpipe.has_handed_out(event, id);
    if (is_reserved && core.session.is_strict) report_reserved(id, at);
    core.pipes.set_flag(event, id, is_reserved, at);
    if (core.session.trace)
        core.program.set_flag(timed(source_of(event)), timed(target_of(event)), id, at.line);
}

void wait_flag(HardEvent event, int32_t id, const Site& at) {
    Core& core = this_core();
    check_flag(core, event, id, at);
    if (source_of(event) == target_of(event)) return;
    const bool ends = core.pipes.wait_flag(event, id, core.session.is_strict, at);
    if (ends && core.session.trace)
        core.program.wait_flag(timed(source_of(event)), timed(target_of(event)), id, at.line);
}

void barrier(pipe_t pipe, const Site& at) {
    Core& core = this_core();
    if (pipe == PIPE_S) fail(at, "PipeBarrier does not take PIPE_S");
    core.pipes.barrier(pipe);
    if (core.session.trace) core.program.barrier(timed(pipe), at.line);
}

void set_sync_address(uint64_t address, const Site& at) {
    this_core().wrong_sync_address_at = address == kSyncAddress ? std::nullopt : std::optional(at);
}

void cross_set(int mode, pipe_t pipe, int64_t id, const Site& at) {
    Core& core = this_core();
    CrossCoreFlags& flags = cross_core_flags(core, id, at);
    if (pipe == PIPE_S || pipe == PIPE_ALL || !core.has_pipe(pipe)) {
        fail(at, "a %s core cannot set a cross-core flag from PIPE_%s", kind_of(core),
             name_of(pipe));
    }
    if (mode > 2 || (mode == 1 && !core.is_vector()) ||
        (mode == 2 && core.launch.cores_per_block() == 1)) {
        fail(at, "cross-core mode %d does not exist on a %s core of this kind of kernel", mode,
             kind_of(core));
    }
    const int at_once = core.session.physical_cores * (core.launch.cube_cores ? 1 : 2);
    if (mode == 0 && core.launch.blocks > at_once) {
        fail(
            at,
            "this barrier can never end: it needs all %d blocks at once, and the chip has %d cores",
            core.launch.blocks, at_once);
    }
    flags.set(core.index, mode, id, core.pipes.after(pipe), at);
    if (core.session.trace) core.program.cross_set(mode, timed(pipe), id, at.line);
}

void cross_wait(int64_t id, const Site& at) {
    Core& core = this_core();
    CrossCoreFlags& flags = cross_core_flags(core, id, at);
    if (!flags.is_raised(core.index, id)) block_on_flag(id, at);
    flags.take(core.index, id, core.pipes.issue(PIPE_S));
    core.pipes.learn_everywhere(flags.heard(core.index)[core.index]);
    if (core.session.trace) core.program.cross_wait(id, at.line);
}

void sync_all(bool own_kind_only, const Site& at) {
    barrier(PIPE_ALL, at);
    if (own_kind_only) {
        cross_set(0, PIPE_MTE3, kOwnKindMet, at);
        cross_wait(kOwnKindMet, at);
    } else if (on_vector_core()) {
        cross_set(2, PIPE_MTE3, kVectorsArrived, at);
        cross_wait(kVectorsReleased, at);
    } else {
        cross_wait(kVectorsArrived, at);
        cross_set(0, PIPE_FIX, kCubesMet, at);
        cross_wait(kCubesMet, at);
        cross_set(2, PIPE_MTE3, kVectorsReleased, at);
    }
}

void set_atomic(Atomic op, Type type, const Site& at) {
    if (op != Atomic::kNone && !is_one_of(type, {Type::kI8, Type::kI16, Type::kF16, Type::kBf16,
                                                 Type::kI32, Type::kF32})) {
        fail(at, "there are no atomics on %s", name_of(type));
    }
    Core& core = this_core();
    core.atomic = op;
    core.atomic_type = type;
    core.atomic_at = at;
}

void set_hf32(bool on, const Site& at) {
    this_core().hf32 = on;
    this_core().hf32_at = at;
}

bool on_vector_core() { return this_core().is_vector(); }

}  // namespace emu

int32_t autotune_sync_address(uint64_t* address, uint32_t* length) {
    *address = emu::kSyncAddress;
    *length = 0;
    return 0;
}

int64_t AscendC::GetBlockIdx() {
    return emu::this_core().block * GetSubBlockNum() + GetSubBlockIdx();
}
int64_t AscendC::GetBlockNum() { return emu::this_core().launch.blocks; }
int64_t AscendC::GetSubBlockIdx() { return std::max(emu::this_core().vector_index, 0); }
int64_t AscendC::GetSubBlockNum() {
    return emu::on_vector_core() ? emu::this_core().launch.vector_cores : 1;
}
