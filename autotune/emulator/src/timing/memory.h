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
          hbm_rate_(machine.hbm_bytes_per_us / machine.mhz * constants_.hbm_share),
          first_miss_cycles_(constants_.first_miss_us * machine.mhz) {}

    void preload(const Transfer& transfer, uint64_t bytes) { cache_.preload(transfer, bytes); }
    void request(const Request& request) { waiting_.push(request); }
    bool idle() const { return waiting_.empty() && flows_.empty(); }

    // Runs until a transfer ends. Not to be called when idle.
    Arrival next_arrival() {
        for (;;) {
            const size_t first = first_to_end();
            const double end = first < flows_.size() ? now_ + time_left(flows_[first]) : kNever;
            const double next = waiting_.empty() ? kNever : waiting_.top().start;
            if (now_ < hbm_opens_ && hbm_opens_ < std::min(end, next)) {
                advance_to(hbm_opens_);
                continue;
            }
            if (end <= next) {
                advance_to(end);
                return retire(first);
            }
            advance_to(std::max(now_, next));
            admit(waiting_.top());
            waiting_.pop();
        }
    }

    // Starts the clock and the counters again; L2 keeps what it holds.
    void restart() {
        now_ = gm_bytes_ = hbm_bytes_ = 0;
        hbm_opens_ = kNever;
    }
    double gm_bytes() const { return gm_bytes_; }
    double hbm_bytes() const { return hbm_bytes_; }

  private:
    static constexpr double kNever = std::numeric_limits<double>::infinity();
    static constexpr double kStartCycles = 16;
    static constexpr double kL0cBytesPerCycle = 256;
    static constexpr uint64_t kBlockBytes = 32;
    static constexpr uint64_t kAliasBytes = 16 << 10;

    struct Flow {
        double work;     // cycles left if nothing else ran
        double start;    // it does nothing before this
        double l2_load;  // shares of the two rates that it would take then
        double hbm_load;
        uint64_t serial;
        uint64_t leader;  // a flow that is still fetching its data, or 0
        uint64_t address;
        Arrival arrival;
    };

    static double size_of(const Transfer& transfer) {
        return static_cast<double>(transfer.rows) * transfer.row_bytes;
    }

    static uint64_t count_runs(const Transfer& transfer) {
        return transfer.stride == transfer.row_bytes && !transfer.converts ? 1 : transfer.rows;
    }

    // A converting copy cuts each row into bursts as large as the rows' alignment allows, and
    // what is left over into halves of that.
    static double count_bursts(const Transfer& transfer) {
        if (!transfer.converts) return count_runs(transfer);
        const uint64_t starts = transfer.address | (transfer.rows > 1 ? transfer.stride : 0);
        const uint64_t alignment = (starts | kLineBytes) & -(starts | kLineBytes);
        const uint64_t burst =
            alignment < kBlockBytes ? kSectorBytes / 2 : std::max(alignment, kSectorBytes);
        const uint64_t reach = transfer.row_bytes + burst - alignment;
        const uint64_t rest = reach % burst;
        const uint64_t pieces = __builtin_popcountll(rest / kSectorBytes) + !!(rest % kSectorBytes);
        return static_cast<double>(transfer.rows) * (reach / burst + pieces);
    }

    // CATLASS repacks an operand with such a stride, because its rows collide in L2.
    static bool is_aliased(const Transfer& transfer) {
        return transfer.converts && transfer.stride > kAliasBytes &&
               transfer.stride % kAliasBytes == 0;
    }

    // What it takes if no rate is shared. Its bytes and its bursts are two limits that mostly
    // overlap. `missed` is the share that comes from HBM.
    double cycles_alone(const Transfer& transfer, bool reads, double bytes, double missed) const {
        const Constants& c = constants_;
        const double rate = reads ? c.read_bytes_per_cycle : c.write_bytes_per_cycle;
        const double moving = std::max(bytes / rate, transfer.core_bytes / kL0cBytesPerCycle);
        const double fetching = missed * (size_of(transfer) / kLineBytes * c.miss_line_cycles +
                                          count_runs(transfer) * c.miss_row_cycles);
        const double streaming = moving + fetching;
        const double bursting = count_bursts(transfer) * c.burst_cycles;
        const double colliding = is_aliased(transfer) * (1 + missed) * c.aliased_row_cycles;
        return kStartCycles + std::sqrt(streaming * streaming + bursting * bursting) +
               transfer.rows * colliding;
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
        const L2Cache::Lookup found = cache_.access(transfer, !reads, ++serial_);
        // A plain write needs nothing from HBM; an atomic one reads and then writes.
        const double fetched = reads || transfer.atomic ? found.missed : 0;
        const double missed = fetched / std::max<double>(found.sectors, 1);
        const double size = size_of(transfer);
        const double bytes = transfer.atomic ? 2 * size : size;

        double rivals = 0;
        uint64_t leader = 0;
        for (const Flow& flow : flows_) {
            rivals += flow.address == transfer.address;
            if (reads && flow.serial == found.last_fetch) leader = flow.serial;
        }
        if (fetched > 0) hbm_opens_ = std::min(hbm_opens_, now_ + first_miss_cycles_);
        const double work = cycles_alone(transfer, reads, bytes, missed) +
                            rivals * size / kLineBytes * c.same_line_cycles;
        const double latency = c.hit_latency_cycles + (leader ? 1 : missed) * c.miss_latency_cycles;
        const double hbm_bytes = (fetched + found.written_back) * kSectorBytes;
        const double hbm_cost = hbm_bytes + missed * count_runs(transfer) * c.hbm_row_bytes;
        flows_.push_back({work,
                          fetched > 0 ? hbm_opens_ : 0,
                          bytes / work / c.l2_bytes_per_cycle,
                          hbm_cost / work / hbm_rate_,
                          serial_,
                          leader,
                          transfer.address,
                          {request.core, request.pipe, 0, latency}});
        gm_bytes_ += size;
        hbm_bytes_ += hbm_bytes;
    }

    // Also shares the two rates among the flows now running.
    size_t first_to_end() {
        double l2_load = 0;
        double hbm_load = 0;
        for (const Flow& flow : flows_) {
            if (flow.work == 0 || flow.start > now_) continue;
            l2_load += flow.l2_load, hbm_load += flow.hbm_load;
        }
        hit_slowdown_ = slowdown(l2_load);
        miss_slowdown_ = std::max(hit_slowdown_, slowdown(hbm_load));
        size_t first = flows_.size();
        double soonest = kNever;
        for (size_t i = 0; i < flows_.size(); ++i) {
            const double left = time_left(flows_[i]);
            const bool may_end = flows_[i].leader == 0 && flows_[i].start <= now_;
            if (left < soonest && may_end) first = i, soonest = left;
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
            if (flow.start > now_) continue;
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

    const Constants constants_;
    L2Cache cache_;
    const double hbm_rate_;
    const double first_miss_cycles_;
    double hbm_opens_ = kNever;  // nothing comes from HBM before this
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
