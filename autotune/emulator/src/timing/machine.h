// What Python passes to a replay and gets back. model/replay.py mirrors these layouts.
#pragma once

#include <cstdint>

#include "trace.h"

namespace timing {

// The build lists the fields of model/constants.py, which gives each one's meaning.
struct Constants {
    double TIMING_CONSTANTS;
};

// What L2 holds at the start: nothing, what an earlier call left, or the activations.
enum class L2State : int32_t { kCold, kWarm, kServed };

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
    int64_t spans;  // in the timeline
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
