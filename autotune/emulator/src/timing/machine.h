// What Python passes to a replay and gets back. timing.py mirrors these layouts.
#pragma once

#include <cstdint>

#include "trace.h"

namespace timing {

// constants.py gives each one's meaning and source, in this order.
struct Constants {
    double launch_us;
    double cold_us;
    double block_us;
    double mixed_us;
    double cross_core_us;
    double issue_cycles;
    double pipe_latency_cycles;
    double hit_latency_cycles;
    double miss_latency_cycles;
    double read_bytes_per_cycle;
    double write_bytes_per_cycle;
    double burst_cycles;
    double miss_row_cycles;
    double miss_line_cycles;
    double aliased_row_cycles;
    double same_line_cycles;
    double l2_bytes_per_cycle;
    double l2_share;
    double hbm_share;
    double hbm_row_bytes;
    double cube_share;
};

struct Machine {
    double cores;
    double mhz;
    double l2_bytes;
    double hbm_bytes_per_us;
    Constants constants;
};

// Index 0 is the cube cores, 1 the vector cores.
struct Totals {
    double time_us;
    double launch_us;
    double mean_busy_us[2][kPipes];
    double most_busy_us[2][kPipes];
    double gm_bytes;
    double hbm_bytes;
    int64_t blocks;
    int64_t instructions;
};

// One instruction's stay on its pipe.
struct Span {
    double start_us;
    double duration_us;
    int32_t block;
    int32_t vector_core;
    int32_t pipe;
    int32_t op;
    int32_t line;
};

// Room for the first `capacity` spans.
struct Timeline {
    Span* spans;
    int64_t capacity;
    int64_t count;
};

}  // namespace timing
