// A core's own state, and the calls that change it without touching data.
#include "ascendc/tensor.h"
#include "error.h"
#include "machine.h"
#include "numbers.h"

namespace emu {
namespace {

using AscendC::HardEvent;

constexpr uint64_t kSyncAddress = 0xff75'0000'0000;
constexpr int kFlagsOfTPipe = 3;
constexpr int kUsableIds = 6;

const char* kind_of(const Core& core) { return core.is_vector() ? "vector" : "cube"; }

bool has_pipe(const Core& core, pipe_t pipe) {
    if (core.is_vector()) return is_one_of(pipe, {PIPE_MTE2, PIPE_V, PIPE_MTE3, PIPE_S});
    return pipe != PIPE_V && pipe != PIPE_S;
}

void check_flag(const Core& core, HardEvent event, int32_t id, const Site& at) {
    if (!has_pipe(core, source_of(event)) || !has_pipe(core, target_of(event))) {
        fail(at, "a %s core has no %s_%s flags", kind_of(core), name_of(source_of(event)),
             name_of(target_of(event)));
    }
    if (id < 0 || id >= kUsableIds) {
        fail(at, "flag id %d is %s; use 0 to 5", id,
             id == 6 || id == 7 ? "reserved" : "out of range");
    }
}

CrossCoreFlags& cross_core_flags(const Core& core, int64_t id, const Site& at) {
    if (!core.launch.cross_core) {
        fail(at,
             "cross-core flags do not work in a cube-only kernel; declare a mixed type with "
             "KERNEL_TASK_TYPE_DEFAULT");
    }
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
        if (session.computes) memory(which).data.assign(spec_of(which).bytes, kPoison);
        if (session.checks) memory(which).shadow = Shadow(spec_of(which).bytes, mark_of(which));
    }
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

void allocate(Local& tensor, int64_t bytes, const Site& at) {
    const MemorySpec& spec = spec_of(tensor.memory);
    int64_t& allocated = this_core().allocated[static_cast<int>(tensor.memory)];
    tensor.offset = allocated;
    tensor.end = allocated += round_up(bytes, kBlock);
    if (bytes == 0 || tensor.end > spec.bytes) {
        fail(at, "InitBuffer asks for bytes [%ld, %ld) of %s, which has %ld", tensor.offset,
             tensor.end, spec.name, spec.bytes);
    }
}

// The vendor's TPipe holds these flags for as long as it lives, which traps kernels that use them.
void open_pipe(void* pipe, const Site& at) {
    Core& core = this_core();
    core.tpipe = pipe;
    core.allocated = {};
    core.atomic = Atomic::kNone;
    for (int id = 0; id < kFlagsOfTPipe && !core.is_vector(); ++id)
        set_flag(HardEvent::M_MTE1, id, at);
}

void close_pipe(const Site& at) {
    for (int id = 0; id < kFlagsOfTPipe && !on_vector_core(); ++id)
        wait_flag(HardEvent::M_MTE1, id, at);
    barrier(PIPE_ALL, at);
}

void* current_pipe() {
    if (!this_core().tpipe) throw KernelError{"GetTPipePtr is called before a TPipe exists"};
    return this_core().tpipe;
}

void set_flag(HardEvent event, int32_t id, const Site& at) {
    Core& core = this_core();
    check_flag(core, event, id, at);
    core.pipes.set_flag(event, id, at);
    if (core.session.trace)
        core.program.set_flag(timed(source_of(event)), timed(target_of(event)), id, at.line);
}

void wait_flag(HardEvent event, int32_t id, const Site& at) {
    Core& core = this_core();
    check_flag(core, event, id, at);
    const bool ends = core.pipes.wait_flag(event, id, core.session.flags_need_replies, at);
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
    if (address != kSyncAddress)
        fail(at, "SetSyncBaseAddr needs the address that rtGetC2cCtrlAddr gave the launcher");
}

void cross_set(int mode, pipe_t pipe, int64_t id, const Site& at) {
    Core& core = this_core();
    CrossCoreFlags& flags = cross_core_flags(core, id, at);
    if (pipe == PIPE_S || pipe == PIPE_ALL || !has_pipe(core, pipe)) {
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
