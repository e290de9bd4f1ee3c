// Replays a trace over all cores. Deterministic, at a cost linear in its instructions.
#include <algorithm>
#include <map>
#include <tuple>
#include <vector>

#include "core.h"
#include "machine.h"
#include "memory.h"
#include "trace.h"

namespace timing {
namespace {

bool is_vector(const Program& program) { return program.vector_core >= 0; }

// One launch: starts the cores, and passes on what they get from memory and from each other.
class LaunchReplay {
  public:
    LaunchReplay(const Launch& launch, const Machine& machine, Memory& memory, Timeline& timeline)
        : machine_(machine), memory_(memory), blocks_(launch.programs.back().block + 1) {
        cores_.reserve(launch.programs.size());
        for (const Program& program : launch.programs) {
            cores_.emplace_back(cores_.size(), program, machine, memory, timeline);
            ++counts_[is_vector(program)];
        }
        const double room = counts_[0] ? machine.cores : 2 * machine.cores;
        per_block_ = cores_.size() / blocks_;
        at_once_ = std::min(cores_.size(), static_cast<size_t>(room) * per_block_);
    }

    // Adds this launch to `totals`. False if the cores wait for each other for ever.
    bool run(Totals& totals) {
        const Constants& c = machine_.constants;
        const size_t blocks = at_once_ / per_block_, helpers = at_once_ - blocks;
        const double head_us = c.launch_us + c.block_us * blocks + c.mixed_us * helpers / 48;
        totals.launch_us += head_us;
        for (size_t core = 0; core < at_once_; ++core) {
            start(core, (totals.time_us + head_us) * machine_.mhz);
        }
        for (run_woken(); !memory_.idle(); run_woken()) {
            const Memory::Arrival arrival = memory_.next_arrival();
            cores_[arrival.core].receive(arrival);
            woken_.push_back(arrival.core);
        }
        add_to(totals);
        return std::all_of(cores_.begin(), cores_.end(),
                           [](const Core& core) { return core.finished(); });
    }

  private:
    struct Meeting {
        size_t arrived = 0;
        double time = 0;
    };

    void start(size_t core, double time) {
        cores_[core].start(time);
        woken_.push_back(core);
    }

    void run_woken() {
        while (!woken_.empty()) {
            const size_t index = woken_.back();
            woken_.pop_back();
            Core& core = cores_[index];
            for (const Core::Signal& signal : core.run()) send(index, signal);
            if (index + at_once_ < cores_.size() && core.finished()) relieve(index);
        }
    }

    // With more blocks than cores, the next block takes over a finished one's core.
    void relieve(size_t index) {
        const size_t next = index + at_once_;
        if (!cores_[next].started()) {
            start(next, cores_[index].end() + machine_.constants.launch_us * machine_.mhz);
        }
    }

    // A signal is delivered once all its senders have set it. Mode 0 joins all cores of one kind,
    // mode 1 a block's vector cores, and mode 2 passes between them and their cube core.
    void send(size_t index, const Core::Signal& signal) {
        const Program& sender = cores_[index].program();
        const bool vector = is_vector(sender);
        const bool global = signal.mode == 0;
        const int round = rounds_[{index, signal.mode, signal.id}]++;
        const auto key =
            std::tuple{global ? -1 : sender.block, vector, signal.mode, signal.id, round};
        Meeting& meeting = meetings_[key];
        meeting.time = std::max(meeting.time, signal.time);
        if (++meeting.arrived < counts_[vector] / (global ? 1 : blocks_)) return;

        const double time = meeting.time + machine_.constants.cross_core_us * machine_.mhz;
        const size_t first = global ? 0 : sender.block * per_block_;
        for (size_t core = first; core < (global ? cores_.size() : first + per_block_); ++core) {
            if ((is_vector(cores_[core].program()) == vector) == (signal.mode == 2)) continue;
            cores_[core].receive(Core::Signal{signal.mode, signal.id, time});
            woken_.push_back(core);
        }
        meetings_.erase(key);
    }

    void add_to(Totals& totals) const {
        double most[2][kPipes] = {};
        for (const Core& core : cores_) {
            const int kind = is_vector(core.program());
            const double in_use = static_cast<double>(counts_[kind]) * at_once_ / cores_.size();
            for (int pipe = 0; pipe < kPipes; ++pipe) {
                const double busy_us = core.busy(pipe) / machine_.mhz;
                totals.mean_busy_us[kind][pipe] += busy_us / in_use;
                most[kind][pipe] = std::max(most[kind][pipe], busy_us);
            }
            totals.time_us = std::max(totals.time_us, core.end() / machine_.mhz);
            totals.instructions += core.program().instructions.size();
        }
        for (int kind = 0; kind < 2; ++kind) {
            for (int pipe = 0; pipe < kPipes; ++pipe) {
                totals.most_busy_us[kind][pipe] += most[kind][pipe];
            }
        }
        totals.blocks = std::max<int64_t>(totals.blocks, blocks_);
    }

    const Machine& machine_;
    Memory& memory_;
    const size_t blocks_;
    size_t counts_[2] = {};  // of cube and of vector programs
    size_t per_block_;
    size_t at_once_;
    std::vector<Core> cores_;
    std::vector<size_t> woken_;
    std::map<std::tuple<size_t, int, int>, int> rounds_;
    std::map<std::tuple<int, bool, int, int, int>, Meeting> meetings_;
};

bool replay(const Trace& trace, const Machine& machine, L2State state, Memory& memory,
            Totals& totals, Timeline& timeline) {
    totals = {};
    if (state == L2State::kCold) totals.launch_us = machine.constants.cold_us;
    totals.time_us = totals.launch_us;
    timeline.count = 0;
    memory.restart();
    for (const Launch& launch : trace.launches) {
        if (launch.programs.empty()) continue;
        if (!LaunchReplay(launch, machine, memory, timeline).run(totals)) return false;
    }
    totals.spans = timeline.count;
    totals.gm_bytes = memory.gm_bytes();
    totals.hbm_bytes = memory.hbm_bytes();
    return true;
}

// Puts each buffer's activations into L2. Its first transfer tells the cache how it is laid out.
void preload(const Trace& trace, const int64_t* activation_bytes, Memory& memory) {
    uint64_t seen = 0;
    for (const Launch& launch : trace.launches) {
        for (const Program& program : launch.programs) {
            for (const Transfer& transfer : program.transfers) {
                const uint64_t buffer = transfer.address >> kBufferShift;
                if (seen >> buffer & 1 || !activation_bytes[buffer]) continue;
                seen |= uint64_t{1} << buffer;
                memory.preload(transfer, activation_bytes[buffer]);
            }
        }
    }
}

}  // namespace
}  // namespace timing

#pragma GCC visibility push(default)

// `activation_bytes` has an entry for each of the launcher's buffers. False: the kernel hangs.
extern "C" bool autotune_replay(const timing::Trace* trace, const timing::Machine* machine,
                                timing::L2State state, const int64_t* activation_bytes,
                                timing::Totals* totals, timing::Span* spans, int64_t capacity) {
    using timing::L2State;
    timing::Memory memory(*machine);
    timing::Timeline timeline = {spans, capacity, 0};
    const auto call = [&](L2State from) {
        return timing::replay(*trace, *machine, from, memory, *totals, timeline);
    };
    if (state == L2State::kServed) timing::preload(*trace, activation_bytes, memory);
    if (state == L2State::kWarm && !call(L2State::kCold)) return false;
    return call(state);
}

extern "C" void autotune_free_trace(timing::Trace* trace) { delete trace; }

#pragma GCC visibility pop
