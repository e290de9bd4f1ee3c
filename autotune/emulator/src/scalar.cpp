// The scalar unit's own loads and stores: GetValue, SetValue, and SyncAll through memory.
#include <utility>

#include "instruction.h"

namespace emu {
namespace {

void check_written(const Instruction& read, const char* memory, const Operand& operand) {
    if (!read.checks || operand.is_sound()) return;
    read.report(format("reads bytes [%ld, %ld) of %s, which hold data that was never written",
                       operand.region.begin, operand.region.end(), memory));
}

}  // namespace

void read_scalar(void* value, const Global& from, const Site& at) {
    Instruction read("GetValue", CoreKind::kEither, PIPE_S, at);
    const Operand operand = read.read(from, {0, size_of(from.type)});
    check_written(read, operand.buffer->name, operand);
    std::memcpy(value, operand.data(), operand.region.length);
    if (auto* program = read.program())
        program->read(timed(PIPE_S), read.transfer(operand), at.line);
}

void write_scalar(const Global& to, const void* value, const Site& at) {
    Instruction write("SetValue", CoreKind::kEither, PIPE_S, at);
    const Atomic atomic = std::exchange(write.core.atomic, Atomic::kNone);  // only copies heed it
    const Operand operand = write.write(to, {0, size_of(to.type)});
    write.core.atomic = atomic;
    if (write.computes) std::memcpy(operand.data(), value, operand.region.length);
    if (operand.shadow) operand.shadow->make_sound(operand.region);
    if (auto* program = write.program())
        program->write(timed(PIPE_S), write.transfer(operand), at.line);
}

void flush_data_cache(const Global* line, const Site&) {
    Core& core = this_core();
    for (const GlobalBuffer& buffer : core.session.buffers) {
        const int64_t offset = line ? line->base + line->offset - buffer.data : 0;
        if (offset < 0 || offset >= buffer.bytes) continue;
        core.launch.data_caches.flush(core.index, buffer.data, {offset, line ? 1 : buffer.bytes});
    }
}

// On a card each vector core raises its own counter, and polls until all have. That orders them as
// the flags do.
void sync_through_memory(const Global& counters, const Local& scratch, int64_t cores,
                         const Site& at) {
    if (!on_vector_core()) return;
    Launch& launch = this_core().launch;
    const int64_t all = launch.blocks * launch.vector_cores;
    if (cores != 0 && cores != all) unimplemented("SyncAll among some of the vector cores", at);
    barrier(PIPE_ALL, at);
    Instruction sync("SyncAll", CoreKind::kVector, PIPE_MTE2, at);
    sync.check_place("the local workspace", scratch, Memory::kUb, kBlock);
    sync.write(scratch, {0, all * kBlock});
    const int64_t own = AscendC::GetBlockIdx() * kBlock;
    Operand polled = sync.write(counters, {own, kBlock});
    polled.region = {polled.region.begin - own, all * kBlock};
    if (polled.region.begin < 0 || polled.region.end() > polled.buffer->bytes)
        sync.refuse(format("its counters take %ld bytes, which leave the buffer", all * kBlock));
    check_written(sync, polled.buffer->name, polled);
    if (!launch.cross_core)
        launch.cross_core.emplace(launch.blocks, launch.cube_cores, launch.vector_cores);
    sync_all(true, at);
}

// A run without arithmetic has no values on the core, and reads zeros.
void read_scalar(void* value, const Local& from, const Site& at) {
    Instruction read("GetValue", CoreKind::kVector, PIPE_S, at);
    const int64_t size = size_of(from.type);
    read.check_place("the tensor", from, Memory::kUb, size);
    const Operand operand = read.read(from, {0, size});
    check_written(read, "UB", operand);
    std::memset(value, 0, size);
    if (read.computes) std::memcpy(value, operand.data(), size);
}

void write_scalar(const Local& to, const void* value, const Site& at) {
    Instruction write("SetValue", CoreKind::kVector, PIPE_S, at);
    const int64_t size = size_of(to.type);
    write.check_place("the tensor", to, Memory::kUb, size);
    const Operand operand = write.write(to, {0, size});
    if (write.computes) std::memcpy(operand.data(), value, size);
    if (write.checks) operand.shadow->make_sound(operand.region);
}

}  // namespace emu
