// What kernel.py calls. The structs here and the ctypes ones there must match.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>

#include "crash.h"
#include "error.h"
#include "machine.h"

namespace emu {

enum class Mode : int32_t { kRun, kCheck, kTrace };

struct BufferArgument {
    const char* name;
    uint8_t* data;
    int64_t bytes;
    Role role;
    int32_t sample_count;
    const Region* sample;
};

struct Call {
    void* launchers[2];
    int64_t m;
    const BufferArgument* buffers;
    int32_t buffer_count;
    int32_t cores;
    Mode mode;
    int32_t is_strict;
    int32_t keeps_going;
    // The results:
    int32_t launcher_status;
    timing::Trace* trace;  // the caller frees it
    char error[4096];
    char hazards[16384];  // one on each line
    int32_t signal;       // of a crash
    int32_t crashed_half;
    int32_t frame_count;
    int64_t frames[Crash::kMostFrames];  // those in that half's binary, from its start
};

namespace {

char* start_of_binary(void* address) {
    Dl_info found;
    return dladdr(address, &found) ? static_cast<char*>(found.dli_fbase) : nullptr;
}

void report(const Crash& crash, Call& call) {
    call.signal = crash.signal;
    std::snprintf(call.error, sizeof call.error, "the kernel crashed (%s)",
                  strsignal(crash.signal));
    for (int i = 0; i < crash.frame_count; ++i) {
        char* const start = start_of_binary(crash.frames[i]);
        for (const int half : {0, 1}) {
            if (!start || start != start_of_binary(call.launchers[half])) continue;
            call.crashed_half = half;
            call.frames[call.frame_count++] = static_cast<char*>(crash.frames[i]) - start;
        }
    }
}

void execute(Call& call, Hazards* hazards) {
    auto trace = call.mode == Mode::kTrace ? std::make_unique<timing::Trace>() : nullptr;
    Session session{call.mode == Mode::kRun,
                    call.mode != Mode::kTrace,
                    call.is_strict != 0,
                    call.cores,
                    trace.get(),
                    hazards,
                    {}};
    for (int i = 0; i < call.buffer_count; ++i) {
        const BufferArgument& given = call.buffers[i];
        const bool is_tracked = session.checks && given.role == Role::kWorkspace;
        session.buffers.push_back({given.name,
                                   given.role,
                                   given.data,
                                   given.bytes,
                                   is_tracked ? Shadow(given.bytes, kWorkspaceMark) : Shadow(),
                                   GlobalLog(),
                                   {given.sample, given.sample + given.sample_count},
                                   SampledBlocks(is_tracked ? given.bytes : 0)});
        session.samples |= session.computes && given.sample_count > 0;
    }
    const Crash crash =
        guarded([&] { call.launcher_status = call_launcher(session, call.launchers, call.m); });
    if (crash.signal) return report(crash, call);
    if (call.launcher_status == 0) call.trace = trace.release();
}

}  // namespace

// Returns the signal of a crash, or 0. Guarded, since CATLASS's host code divides by zero too.
extern "C" EMU_API int autotune_size_workspace(int64_t (*size)(int64_t), int64_t m,
                                               int64_t* bytes) {
    return guarded([&] { *bytes = size(m); }).signal;
}

extern "C" EMU_API void autotune_execute(Call* call) {
    Hazards hazards;
    try {
        execute(*call, call->keeps_going ? &hazards : nullptr);
    } catch (const KernelError& error) {
        std::snprintf(call->error, sizeof call->error, "%s", error.message.c_str());
    } catch (const std::bad_alloc&) {
        std::snprintf(call->error, sizeof call->error, "the emulator ran out of memory");
    }
    std::snprintf(call->hazards, sizeof call->hazards, "%s", hazards.lines.c_str());
}

}  // namespace emu
