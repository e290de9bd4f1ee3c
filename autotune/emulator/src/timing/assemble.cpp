// Builds a trace from instructions that Python lists, for kernels whose text is not at hand.
#include "trace.h"

namespace timing {

// model/assembly.py mirrors these two layouts.
struct ListedInstruction {
    int64_t op, pipe, mode, id, amount;
};

struct ListedTransfer {
    int64_t origin, offset, stride, rows, row_bytes, core_bytes, converts, atomic;
};

}  // namespace timing

#pragma GCC visibility push(default)

// One launch, with no programs yet.
extern "C" timing::Trace* autotune_new_trace() { return new timing::Trace{{timing::Launch()}}; }

extern "C" void autotune_new_program(timing::Trace* trace, int block, int vector_core) {
    timing::Program& program = trace->launches.back().programs.emplace_back();
    program.block = block;
    program.vector_core = vector_core;
}

// Adds to the latest program. Each read or write takes the next of `transfers`, whose address
// counts from one of `origins`.
extern "C" void autotune_append(timing::Trace* trace, const timing::ListedInstruction* listed,
                                int64_t count, const timing::ListedTransfer* transfers,
                                const uint64_t* origins) {
    using namespace timing;
    Program& program = trace->launches.back().programs.back();
    for (const ListedInstruction* each = listed; each < listed + count; ++each) {
        Instruction& added = program.instructions.emplace_back();
        added.op = static_cast<Op>(each->op);
        added.pipe = static_cast<Pipe>(each->pipe);
        added.mode = each->mode;
        added.id = each->id;
        added.amount = each->amount;
        if (added.op != Op::kRead && added.op != Op::kWrite) continue;
        added.amount = program.transfers.size();
        const ListedTransfer& from = *transfers++;
        Transfer& transfer = program.transfers.emplace_back();
        transfer.address = origins[from.origin] + from.offset;
        transfer.stride = from.stride;
        transfer.rows = from.rows;
        transfer.row_bytes = from.row_bytes;
        transfer.core_bytes = from.core_bytes;
        transfer.converts = from.converts;
        transfer.atomic = from.atomic;
    }
}

#pragma GCC visibility pop
