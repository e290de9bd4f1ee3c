// One core: a scalar unit that issues in order into short queues, and the pipes that drain them.
// It runs ahead until every pipe waits for global memory or for another core. Times are cycles.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <queue>
#include <unordered_set>
#include <utility>
#include <vector>

#include "machine.h"
#include "memory.h"

namespace timing {

class Core {
  public:
    // A CrossCoreSetFlag that has taken effect.
    struct Signal {
        int mode;
        int id;
        double time;
    };

    Core(int index, const Program& program, const Machine& machine, Memory& memory,
         Timeline& timeline)
        : index_(index),
          program_(program),
          machine_(machine),
          constants_(machine.constants),
          memory_(memory),
          timeline_(timeline) {
        std::fill_n(&flags_[0][0][0], kPipes * kPipes * kEvents, kUnset);
    }

    void start(double time) {
        clock_ = time;
        started_ = true;
    }

    // Returns the signals it sent meanwhile.
    std::vector<Signal> run() {
        for (bool moved = started_; moved;) {
            moved = issue();
            for (int pipe = 1; pipe < kPipes; ++pipe) moved |= drain(lanes_[pipe]);
        }
        return std::exchange(sent_, {});
    }

    void receive(const Signal& signal) { received_[signal.id].push(signal.time); }

    void receive(const Memory::Arrival& arrival) {
        Lane& lane = lane_of(arrival.pipe);
        const Instruction& instruction = *std::exchange(lane.in_flight, nullptr);
        const double start = lane.free;
        double end = arrival.end;
        if (arrival.pipe == Pipe::kFixpipe) {
            if (instruction.mode) end = std::max(end, accumulators_[instruction.id].mmads.end);
            accumulators_[instruction.id].fixpipes.finish(start, end);
        }
        occupy(lane, instruction, start, end, arrival.latency);
    }

    bool started() const { return started_; }
    bool finished() const { return started_ && next_ == program_.instructions.size() && drained(); }
    const Program& program() const { return program_; }
    double busy(int pipe) const { return lanes_[pipe].busy; }

    double end() const {
        double latest = clock_;
        for (const Lane& lane : lanes_) latest = std::max({latest, lane.free, lane.settled});
        return latest;
    }

  private:
    // The vendor's figures for this chip family.
    static constexpr uint32_t kQueueDepth = 32;
    static constexpr double kStartCycles = 2;
    static constexpr double kL0aBytesPerCycle = 256;
    static constexpr double kL0bBytesPerCycle = 128;
    static constexpr double kTableBytesPerCycle = 32;
    static constexpr double kMoveBytesPerCycle = 128;
    static constexpr uint64_t kScalarLineBytes = 64;

    static constexpr int kEvents = 8;
    static constexpr double kUnset = -1;

    struct Slot {
        const Instruction* instruction = nullptr;
        double time = 0;     // when it was issued; once it has left the queue, when that was
        uint32_t after = 0;  // with a unit flag: how many of the other pipe's turns come first
    };

    struct Lane {
        std::array<Slot, kQueueDepth> queue;
        uint32_t issued = 0;
        uint32_t taken = 0;
        const Instruction* in_flight = nullptr;
        double free = 0;     // when the next instruction may start
        double settled = 0;  // when all results so far are in place
        double busy = 0;
    };

    // One pipe's turns at an accumulator, and the times of the latest.
    struct Turns {
        uint32_t issued = 0;
        uint32_t finished = 0;
        double start = 0;
        double end = 0;

        void finish(double from, double to) { ++finished, start = from, end = to; }
    };

    // With unit flags, cube and Fixpipe follow each other through L0C: the second may start with
    // the first, but cannot overtake it.
    struct Accumulator {
        Turns mmads;
        Turns fixpipes;
    };

    Lane& lane_of(Pipe pipe) { return lanes_[static_cast<int>(pipe)]; }

    double& flag(int from, int to, int id) { return flags_[from][to][id % kEvents]; }

    bool drained() const {
        return std::all_of(lanes_.begin(), lanes_.end(), [](const Lane& lane) {
            return lane.taken == lane.issued && !lane.in_flight;
        });
    }

    bool issue() {
        const size_t first = next_;
        for (; next_ < program_.instructions.size(); ++next_) {
            const Instruction& instruction = program_.instructions[next_];
            if (std::exchange(prepared_, next_) != next_) {
                compute(instruction.steps * constants_.step_cycles);
            }
            const bool scalar = instruction.pipe == Pipe::kScalar || instruction.pipe == Pipe::kAll;
            if (!(scalar ? run_scalar(instruction) : enqueue(instruction))) break;
            compute(constants_.issue_cycles);
        }
        return next_ > first;
    }

    void compute(double cycles) {
        clock_ += cycles;
        lane_of(Pipe::kScalar).busy += cycles;
    }

    bool enqueue(const Instruction& instruction) {
        Lane& lane = lane_of(instruction.pipe);
        if (lane.issued - lane.taken == kQueueDepth) return false;
        Slot& slot = lane.queue[lane.issued++ % kQueueDepth];
        clock_ = std::max(clock_, slot.time);
        slot = {&instruction, clock_, 0};
        if (instruction.op == Op::kMmad) {
            ++accumulators_[instruction.id].mmads.issued;
            slot.after = accumulators_[instruction.id].fixpipes.issued;
        } else if (instruction.op == Op::kWrite && instruction.pipe == Pipe::kFixpipe) {
            ++accumulators_[instruction.id].fixpipes.issued;
            slot.after = accumulators_[instruction.id].mmads.issued;
        }
        return true;
    }

    bool run_scalar(const Instruction& instruction) {
        switch (instruction.op) {
            case Op::kScalarWork:
                compute(instruction.amount * constants_.step_cycles);
                return true;
            case Op::kBarrier:
                if (!drained()) return false;
                clock_ = end();
                return true;
            case Op::kCrossWait: {
                std::queue<double>& times = received_[instruction.id];
                if (times.empty()) return false;
                clock_ = std::max(clock_, times.front());
                times.pop();
                return true;
            }
            case Op::kRead: {
                const uint64_t address = program_.transfers[instruction.amount].address;
                if (scalar_lines_.insert(address / kScalarLineBytes).second) {
                    clock_ += constants_.hit_latency_cycles;
                }
                return true;
            }
            case Op::kSetFlag:
                return set_flag(instruction, clock_);
            case Op::kWaitFlag:
                return wait_flag(instruction, clock_);
            default:
                return true;
        }
    }

    bool drain(Lane& lane) {
        const uint32_t first = lane.taken;
        for (; lane.taken != lane.issued && !lane.in_flight; ++lane.taken) {
            Slot& slot = lane.queue[lane.taken % kQueueDepth];
            double start = std::max(slot.time, lane.free);
            if (!execute(lane, slot, start)) break;
            slot.time = start;
            lane.free = std::max(lane.free, start);
        }
        return lane.taken != first;
    }

    // Moves `start` to when the instruction can run; false if that is not known yet.
    bool execute(Lane& lane, const Slot& slot, double& start) {
        const Instruction& instruction = *slot.instruction;
        switch (instruction.op) {
            case Op::kSetFlag:
                return set_flag(instruction, std::max(start, lane.settled));
            case Op::kWaitFlag:
                return wait_flag(instruction, start);
            case Op::kBarrier:
                start = std::max(start, lane.settled);
                return true;
            case Op::kCrossSet:
                sent_.push_back({instruction.mode, instruction.id, std::max(start, lane.settled)});
                return true;
            case Op::kMmad:
                return multiply(lane, slot, start);
            case Op::kRead:
            case Op::kWrite:
                return transfer(lane, slot, start);
            default:
                occupy(lane, instruction, start, start + kStartCycles + cycles(instruction),
                       constants_.pipe_latency_cycles);
                return true;
        }
    }

    double cycles(const Instruction& instruction) const {
        switch (instruction.op) {
            case Op::kLoadA:
                return instruction.amount / kL0aBytesPerCycle;
            case Op::kLoadB:
                return instruction.amount / kL0bBytesPerCycle;
            case Op::kLoadTable:
                return instruction.amount / kTableBytesPerCycle;
            case Op::kMove:
                return instruction.amount / kMoveBytesPerCycle;
            default:
                return instruction.amount * constants_.repeat_cycles;
        }
    }

    bool set_flag(const Instruction& instruction, double time) {
        double& set = flag(static_cast<int>(instruction.pipe), instruction.mode, instruction.id);
        if (set != kUnset) return false;
        set = time;
        return true;
    }

    bool wait_flag(const Instruction& instruction, double& time) {
        double& set = flag(instruction.mode, static_cast<int>(instruction.pipe), instruction.id);
        if (set == kUnset) return false;
        time = std::max(time, std::exchange(set, kUnset));
        return true;
    }

    bool multiply(Lane& lane, const Slot& slot, double& start) {
        const Instruction& instruction = *slot.instruction;
        Accumulator& accumulator = accumulators_[instruction.id];
        const double duration = kStartCycles + instruction.amount / constants_.cube_share;
        if (instruction.mode) {
            const Turns& fixpipes = accumulator.fixpipes;
            if (fixpipes.finished < slot.after) return false;
            start = std::max({start, fixpipes.start, fixpipes.end - duration});
        }
        accumulator.mmads.finish(start, start + duration);
        occupy(lane, instruction, start, start + duration, constants_.pipe_latency_cycles);
        return true;
    }

    bool transfer(Lane& lane, const Slot& slot, double& start) {
        const Instruction& instruction = *slot.instruction;
        if (instruction.pipe == Pipe::kFixpipe && instruction.mode) {
            const Turns& mmads = accumulators_[instruction.id].mmads;
            if (mmads.finished < slot.after) return false;
            start = std::max(start, mmads.start);
        }
        lane.in_flight = &instruction;
        memory_.request({start, index_, instruction.pipe, &program_.transfers[instruction.amount]});
        return true;
    }

    void occupy(Lane& lane, const Instruction& instruction, double start, double end,
                double latency) {
        lane.free = end;
        lane.settled = std::max(lane.settled, end + latency);
        lane.busy += end - start;
        if (timeline_.count < timeline_.capacity) {
            timeline_.spans[timeline_.count++] = {start / machine_.mhz,
                                                  (end - start) / machine_.mhz,
                                                  program_.block,
                                                  program_.vector_core,
                                                  static_cast<int32_t>(instruction.pipe),
                                                  static_cast<int32_t>(instruction.op),
                                                  static_cast<int32_t>(instruction.line)};
        }
    }

    const int index_;
    const Program& program_;
    const Machine& machine_;
    const Constants& constants_;
    Memory& memory_;
    Timeline& timeline_;
    bool started_ = false;
    size_t next_ = 0;
    size_t prepared_ = SIZE_MAX;  // the last instruction whose steps have been charged
    double clock_ = 0;
    std::array<Lane, kPipes> lanes_;
    double flags_[kPipes][kPipes][kEvents];
    std::array<Accumulator, 256> accumulators_;
    std::vector<Signal> sent_;
    std::map<int, std::queue<double>> received_;
    std::unordered_set<uint64_t> scalar_lines_;
};

}  // namespace timing
