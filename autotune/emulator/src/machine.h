// The state of one call of a launcher: its buffers, the launch under way, and that launch's cores.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "ascendc/cube.h"
#include "ascendc/kernel.h"
#include "cross_core.h"
#include "data_cache.h"
#include "queue.h"
#include "races.h"
#include "sample.h"
#include "shadow.h"
#include "timing/trace.h"
#include "vector_state.h"

namespace emu {

constexpr int kMemories = static_cast<int>(Memory::kNone);

struct MemorySpec {
    const char* name;
    int64_t bytes;
};
// The build defines the sizes, from space/chip.py. The last entry stands for Memory::kNone.
constexpr MemorySpec kMemorySpecs[] = {
    {"L1", L1_BYTES},
    {"L0A", L0A_BYTES},
    {"L0B", L0B_BYTES},
    {"L0C", L0C_BYTES},
    {"the bias table", BIAS_TABLE_BYTES},
    {"the scale buffer", FIXPIPE_BUFFER_BYTES},
    {"UB", UB_BYTES},
    {"no memory", 0},
};
constexpr const MemorySpec& spec_of(Memory memory) {
    return kMemorySpecs[static_cast<int>(memory)];
}

constexpr Mark mark_of(Memory memory) { return static_cast<Mark>(memory) + 1; }
constexpr Mark kWorkspaceMark = mark_of(Memory::kNone);

constexpr uint8_t kPoison = 0xff;  // NaN in every float type

enum class Role : int32_t { kInput, kOutput, kWorkspace };

// One pointer argument of the launcher.
struct GlobalBuffer {
    const char* name;
    Role role;
    uint8_t* data;
    int64_t bytes;
    Shadow shadow;  // workspaces only
    GlobalLog log;
    std::vector<Region> sample;  // of an input; if there is none, all of it counts
    SampledBlocks sampled;       // workspaces only
};

struct LocalMemory {
    struct alignas(64) Line {  // so that the host's widest loads never span two of its cache lines
        uint8_t bytes[64];
    };

    uint8_t* data() { return reinterpret_cast<uint8_t*>(lines.data()); }

    std::vector<Line> lines;
    Shadow shadow;
    LocalLog log;
    SampledBlocks sampled;
};

// The first hazard at each place in the text.
struct Hazards {
    std::set<std::string> places;
    std::string lines;
};

struct Session {
    bool computes;
    bool checks;     // for races and unwritten data; fields, bounds and flag pairing always are
    bool is_strict;  // refuses the liberties that the vendor's own code takes: docs/emulator.md
    int physical_cores;
    timing::Trace* trace;  // null unless instructions are recorded
    Hazards* hazards;      // null if the first one ends the run
    std::vector<GlobalBuffer> buffers;
    bool samples = false;  // it computes only what follows from the inputs' samples
};

struct Launch {
    Session& session;
    int blocks;
    int cube_cores = 1, vector_cores = 0;      // per block
    std::optional<CrossCoreFlags> cross_core;  // only kernels of a mixed type have them
    DataCaches data_caches;

    int cores_per_block() const { return cube_cores + vector_cores; }
    std::string describe_core(int index) const;
};

struct Core {
    Core(Launch& launch, int index);

    bool is_vector() const { return vector_index >= 0; }
    bool has_pipe(pipe_t pipe) const;
    bool has_flags(AscendC::HardEvent event) const {
        return has_pipe(source_of(event)) && has_pipe(target_of(event));
    }
    // By default bisheng orders a vector core's vector and scalar instructions (--cce-auto-sync).
    bool has_auto_sync() const { return is_vector() && !session.is_strict; }
    LocalMemory& memory(Memory which) { return memories[static_cast<int>(which)]; }
    void trim_logs();
    void check_exit() const;

    Launch& launch;
    const Session& session;
    const int index;
    const int block;
    const int vector_index;  // -1 on a cube core
    timing::Program program;

    Pipes pipes;
    UnitFlags unit_flags;
    VectorState vector_state;
    std::array<LocalMemory, kMemories> memories;

    TPipeState tpipe;
    std::array<int64_t, 2> feature_map_rows{-1, -1};  // left and right; -1 until set
    FixpipeRegisters fixpipe_registers;
    Atomic atomic = Atomic::kNone;
    Type atomic_type = Type::kOther;
    bool hf32 = false;
    Site atomic_at, hf32_at;
    std::optional<Site> wrong_sync_address_at;  // harmless until a cross-core flag needs it
};

Session& current_session();

// Null in host code.
extern thread_local Core* running_core;

[[noreturn]] void fail_on_host();
inline Core& this_core() {
    Core* core = running_core;
    if (!core) fail_on_host();
    return *core;
}

// Runs the other cores until the flag is raised for this one.
void block_on_flag(int id, const Site& at);

// Calls the launcher, with `session` as the one that its launches belong to. The second is that
// of the vector cores' binary, or null if one binary serves both kinds of core.
int call_launcher(Session& session, void* const launchers[2], int64_t m);

static_assert(
    int{PIPE_S} == int(timing::Pipe::kScalar) && int{PIPE_MTE2} == int(timing::Pipe::kMte2) &&
    int{PIPE_MTE1} == int(timing::Pipe::kMte1) && int{PIPE_M} == int(timing::Pipe::kCube) &&
    int{PIPE_FIX} == int(timing::Pipe::kFixpipe) && int{PIPE_V} == int(timing::Pipe::kVector) &&
    int{PIPE_MTE3} == int(timing::Pipe::kMte3) && int{PIPE_ALL} == int(timing::Pipe::kAll));
inline timing::Pipe timed(pipe_t pipe) { return static_cast<timing::Pipe>(pipe); }

}  // namespace emu
