// Global memory: the transfers of all cores flow at once, and share L2 and HBM. Times are cycles.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <queue>
#include <tuple>
#include <vector>

#include "l2_cache.h"
#include "machine.h"

namespace timing {

class Memory {
  public:
    struct Request {
        double start;
        int core;
        Pipe pipe;
        const Transfer* transfer;

        bool operator>(const Request& other) const {
            return std::tie(start, core, pipe) > std::tie(other.start, other.core, other.pipe);
        }
    };

    struct Arrival {
        int core;
        Pipe pipe;
        double end;      // when the pipe may start its next transfer
        double latency;  // from then until the last byte is in place
    };

    explicit Memory(const Machine& machine)
        : constants_(machine.constants),
          cache_(machine.l2_bytes * constants_.l2_share),
          l2_rate_(machine.cores * constants_.l2_bytes_per_cycle),
          hbm_rate_(machine.hbm_bytes_per_us / machine.mhz * constants_.hbm_share) {}

    void request(const Request& request) { waiting_.push(request); }
    bool idle() const { return waiting_.empty() && flows_.empty(); }

    // Runs until a transfer ends. Not to be called when idle.
    Arrival next_arrival() {
        for (;;) {
            const size_t first = first_to_end();
            const double end = first < flows_.size() ? now_ + time_left(flows_[first]) : kNever;
            if (waiting_.empty() || end <= waiting_.top().start) {
                advance_to(end);
                return retire(first);
            }
            advance_to(std::max(now_, waiting_.top().start));
            admit(waiting_.top());
            waiting_.pop();
        }
    }

    // Starts the clock and the counters again; L2 keeps what it holds.
    void restart() { now_ = gm_bytes_ = hbm_bytes_ = 0; }
    double gm_bytes() const { return gm_bytes_; }
    double hbm_bytes() const { return hbm_bytes_; }

  private:
    static constexpr double kNever = std::numeric_limits<double>::infinity();
    static constexpr uint64_t kShortestBurst = 64;

    struct Flow {
        double work;     // cycles left if nothing else ran
        double l2_load;  // shares of the two rates that it would take then
        double hbm_load;
        uint64_t serial;
        uint64_t leader;  // a flow that is still fetching its data, or 0
        uint64_t address;
        Arrival arrival;
    };

    // A converting copy moves each row in equal bursts, as large as the rows' alignment allows.
    static double count_bursts(const Transfer& transfer) {
        const bool joined = transfer.rows == 1 || transfer.stride == transfer.row_bytes;
        if (!transfer.converts) return joined ? 1 : transfer.rows;
        const uint64_t starts = transfer.address | (transfer.rows > 1 ? transfer.stride : 0);
        const uint64_t alignment = (starts | kLineBytes) & -(starts | kLineBytes);
        const uint64_t burst = std::max(alignment, kShortestBurst);
        const uint64_t reach = transfer.row_bytes + burst - alignment;
        return static_cast<double>(transfer.rows) * ((reach + burst - 1) / burst);
    }

    // Queueing sets in before a resource is full; the result is never below the load.
    static double slowdown(double load) {
        const double square = load * load;
        return std::sqrt(std::sqrt(1 + square * square));
    }

    void admit(const Request& request) {
        const Constants& c = constants_;
        const Transfer& transfer = *request.transfer;
        const bool reads = request.pipe == Pipe::kMte2;
        const L2Cache::Lookup found = cache_.access(transfer, ++serial_);
        const double missed = found.missed / std::max<double>(found.sectors, 1);
        const double size = static_cast<double>(transfer.rows) * transfer.row_bytes;
        const double bytes = transfer.atomic ? 2 * size : size;
        const double bursts = count_bursts(transfer);
        const double lines = size / kLineBytes;

        double rivals = 0;
        uint64_t leader = 0;
        for (const Flow& flow : flows_) {
            rivals += flow.address == transfer.address;
            if (reads && flow.serial == found.last_fetch) leader = flow.serial;
        }
        double work = bytes / (reads ? c.read_bytes_per_cycle : c.write_bytes_per_cycle);
        work = std::max(work, transfer.core_bytes / kL0cBytesPerCycle);
        work += bursts * c.burst_cycles + rivals * lines * c.same_line_cycles;
        double latency = c.hit_latency_cycles;
        // A plain write does not wait for HBM, but it will be written back.
        if (reads || transfer.atomic) {
            work += missed * (bursts * c.miss_burst_cycles + lines * c.miss_line_cycles);
            latency += (leader ? 1 : missed) * c.miss_latency_cycles;
        }
        const double fetched = found.missed * kSectorBytes;
        const double runs = transfer.stride == transfer.row_bytes ? 1 : transfer.rows;
        const double hbm_cost = fetched + missed * runs * c.hbm_row_bytes;
        work = std::max(work, 1.0);
        flows_.push_back({work,
                          bytes / work / l2_rate_,
                          hbm_cost / work / hbm_rate_,
                          serial_,
                          leader,
                          transfer.address,
                          {request.core, request.pipe, 0, latency}});
        gm_bytes_ += size;
        hbm_bytes_ += fetched;
    }

    // Also shares the two rates among the flows now running.
    size_t first_to_end() {
        double l2_load = 0;
        double hbm_load = 0;
        for (const Flow& flow : flows_) {
            if (flow.work > 0) l2_load += flow.l2_load, hbm_load += flow.hbm_load;
        }
        hit_slowdown_ = slowdown(l2_load);
        miss_slowdown_ = std::max(hit_slowdown_, slowdown(hbm_load));
        size_t first = flows_.size();
        double soonest = kNever;
        for (size_t i = 0; i < flows_.size(); ++i) {
            const double left = time_left(flows_[i]);
            if (left < soonest && flows_[i].leader == 0) first = i, soonest = left;
        }
        return first;
    }

    double time_left(const Flow& flow) const {
        return flow.work * (flow.hbm_load > 0 ? miss_slowdown_ : hit_slowdown_);
    }

    void advance_to(double time) {
        const double hit_work = (time - now_) / hit_slowdown_;
        const double miss_work = (time - now_) / miss_slowdown_;
        for (Flow& flow : flows_) {
            flow.work = std::max(0.0, flow.work - (flow.hbm_load > 0 ? miss_work : hit_work));
        }
        now_ = time;
    }

    Arrival retire(size_t index) {
        Flow ended = flows_[index];
        flows_[index] = flows_.back();
        flows_.pop_back();
        for (Flow& flow : flows_) {
            if (flow.leader == ended.serial) flow.leader = 0;
        }
        ended.arrival.end = now_;
        return ended.arrival;
    }

    static constexpr double kL0cBytesPerCycle = 256;

    const Constants constants_;
    L2Cache cache_;
    const double l2_rate_;
    const double hbm_rate_;
    std::priority_queue<Request, std::vector<Request>, std::greater<>> waiting_;
    std::vector<Flow> flows_;
    uint64_t serial_ = 0;
    double now_ = 0;
    double hit_slowdown_ = 1;
    double miss_slowdown_ = 1;
    double gm_bytes_ = 0;
    double hbm_bytes_ = 0;
};

}  // namespace timing
