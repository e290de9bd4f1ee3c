// What each core issued, in program order: written by the emulator, replayed by the timing model.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "../error.h"

namespace timing {

enum class Pipe : uint8_t { kScalar, kMte2, kMte1, kCube, kFixpipe, kVector, kMte3, kAll };
constexpr int kPipes = static_cast<int>(Pipe::kAll);

enum class Op : uint8_t {
    kRead,       // GM to the core
    kWrite,      // the core to GM
    kLoadA,      // L1 to L0A
    kLoadB,      // L1 to L0B
    kLoadTable,  // L1 to the bias table or the scale buffer
    kMove,       // any other copy or fill on the core
    kMmad,
    kVector,
    kSetFlag,
    kWaitFlag,
    kBarrier,
    kCrossSet,
    kCrossWait,
    kScalarWork,  // more steps than the next instruction can hold
};

// A rectangle of global memory. Addresses must be the same on every run, so they are not the
// host's: use address_of().
struct Transfer {
    uint64_t address = 0;
    uint64_t stride = 0;  // bytes from one row's start to the next
    uint32_t rows = 1;
    uint32_t row_bytes = 0;
    uint32_t core_bytes = 0;  // Fixpipe only: bytes read from L0C
    bool converts = false;    // ND to NZ, or NZ to ND
    bool atomic = false;
};

constexpr int kBufferShift = 40;
constexpr uint64_t address_of(uint64_t buffer_index, uint64_t offset) {
    return (buffer_index << kBufferShift) + offset;
}

// Kept small: a large GEMM issues millions.
struct Instruction {
    Op op;
    Pipe pipe;
    uint8_t mode;  // flags: the other pipe; Mmad and Fixpipe: unitFlag; kCrossSet: its mode
    uint8_t id;    // flags: the event; Mmad and Fixpipe: the L0C address in KiB
    uint32_t line : 22;
    uint32_t steps : 10;  // of the kernel's own scalar work, since the instruction before
    uint32_t
        amount;  // kRead and kWrite: index of the transfer; else bytes, cycles, repeats or steps
};
constexpr uint32_t kMostSteps = (1 << 10) - 1;
constexpr uint32_t kOperandCalls = 10;
constexpr uint32_t kCallSteps = 2;

// In one launch, shared equally among its blocks. They take 1.2 GB.
constexpr size_t kMostInstructions = 100'000'000;

// One block's run on one core.
struct Program {
    size_t room = 0;  // for instructions
    int block = 0;
    int vector_core = -1;  // -1: the block's cube core; else 0 or 1
    std::vector<Instruction> instructions;
    std::vector<Transfer> transfers;

    // The scalar unit's own work ahead of the next instruction. A step is one comparison.
    void work(uint32_t steps) { steps_ += steps; }
    // A card's compiler inlines a call, but not away: it reads the state that the call is after.
    // The first few only pass the next instruction's operands, which its issue pays for.
    void call() { steps_ += ++calls_ > kOperandCalls ? kCallSteps : 0; }
    // On kMte2, or on kScalar for GetValue. One call per matrix of an instruction with several.
    void read(Pipe pipe, const Transfer& from, uint32_t line) {
        add(Op::kRead, pipe, keep(from), line);
    }
    // On kMte3, or on kScalar for SetValue.
    void write(Pipe pipe, const Transfer& to, uint32_t line) {
        add(Op::kWrite, pipe, keep(to), line);
    }
    void fixpipe(const Transfer& to, uint32_t l0c_address, int unit_flag, uint32_t line) {
        add(Op::kWrite, Pipe::kFixpipe, keep(to), line, unit_flag, l0c_address >> 10);
    }
    void load_a(uint32_t bytes, uint32_t line) { add(Op::kLoadA, Pipe::kMte1, bytes, line); }
    void load_b(uint32_t bytes, uint32_t line) { add(Op::kLoadB, Pipe::kMte1, bytes, line); }
    void load_table(Pipe pipe, uint32_t bytes, uint32_t line) {
        add(Op::kLoadTable, pipe, bytes, line);
    }
    void move(Pipe pipe, uint32_t bytes, uint32_t line) { add(Op::kMove, pipe, bytes, line); }
    // The cube multiplies 16 x 16 x 32 bytes in a cycle, or in two for fp32.
    void mmad(uint32_t m, uint32_t n, uint32_t k, uint32_t element_bytes, uint32_t l0c_address,
              int unit_flag, uint32_t line) {
        const uint32_t fractals = (m + 15) / 16 * ((n + 15) / 16) * ((k * element_bytes + 31) / 32);
        const uint32_t cycles = element_bytes == 4 ? 2 * fractals : fractals;
        add(Op::kMmad, Pipe::kCube, cycles, line, unit_flag, l0c_address >> 10);
    }
    // A repeat is 256 bytes of the widest operand.
    void vector(uint32_t repeats, uint32_t line) { add(Op::kVector, Pipe::kVector, repeats, line); }
    void set_flag(Pipe from, Pipe to, int id, uint32_t line) {
        add(Op::kSetFlag, from, 0, line, static_cast<int>(to), id);
    }
    void wait_flag(Pipe from, Pipe to, int id, uint32_t line) {
        add(Op::kWaitFlag, to, 0, line, static_cast<int>(from), id);
    }
    void barrier(Pipe pipe, uint32_t line) { add(Op::kBarrier, pipe, 0, line); }
    void cross_set(int mode, Pipe pipe, int id, uint32_t line) {
        add(Op::kCrossSet, pipe, 0, line, mode, id);
    }
    void cross_wait(int id, uint32_t line) { add(Op::kCrossWait, Pipe::kScalar, 0, line, 0, id); }

  private:
    void add(Op op, Pipe pipe, uint32_t amount, uint32_t line, int mode = 0, uint32_t id = 0) {
        if (steps_ > kMostSteps)
            add(Op::kScalarWork, Pipe::kScalar, std::exchange(steps_, 0), line);
        calls_ = 0;
        if (instructions.size() == room) {
            throw emu::KernelError{emu::format(
                "too long to estimate: a block issues more than its share of %zu million "
                "instructions; use larger tiles or a smaller problem",
                kMostInstructions / 1'000'000)};
        }
        instructions.push_back({op, pipe, static_cast<uint8_t>(mode), static_cast<uint8_t>(id),
                                line, std::exchange(steps_, 0), amount});
    }
    uint32_t keep(const Transfer& transfer) {
        transfers.push_back(transfer);
        return static_cast<uint32_t>(transfers.size() - 1);
    }

    uint32_t steps_ = 0;
    uint32_t calls_ = 0;
};

// One <<<...>>>. Programs are ordered by block; a block's cube core comes first.
struct Launch {
    std::vector<Program> programs;
};

// One call of a launcher. The emulator makes it with `new` and hands it to Python, which replays it
// (autotune_replay) any number of times and frees it (autotune_free_trace); see model/replay.py.
struct Trace {
    std::vector<Launch> launches;
};

}  // namespace timing
