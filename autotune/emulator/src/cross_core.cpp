#include "cross_core.h"

#include "error.h"

namespace emu {
namespace {

void join_all(std::vector<Clock>& clocks, const std::vector<Clock>& others) {
    clocks.resize(others.size());
    for (size_t core = 0; core < others.size(); ++core) join(clocks[core], others[core]);
}

}  // namespace

CrossCoreFlags::CrossCoreFlags(int blocks, int cube_cores, int vector_cores)
    : blocks_(blocks),
      cube_cores_(cube_cores),
      cores_per_block_(cube_cores + vector_cores),
      counters_(blocks * cores_per_block_),
      heard_(counters_.size()) {}

void CrossCoreFlags::set(int core, int mode, int id, const Clock& clock, const Site& at) {
    Signal own{heard_[core], mode, at};
    own.clocks.resize(heard_.size());
    join(own.clocks[core], clock);
    counters_[core][id].sent.push_back(std::move(own));

    const int block = core / cores_per_block_;
    const bool is_vector = core % cores_per_block_ >= cube_cores_;
    const std::vector<int> senders = mode == 0 ? cores_of_kind(is_vector, 0, blocks_)
                                               : cores_of_kind(is_vector, block, block + 1);
    for (const int sender : senders) {
        if (counters_[sender][id].sent.empty()) return;
    }
    Signal all{{}, mode, at};
    for (const int sender : senders) {
        std::vector<Signal>& sent = counters_[sender][id].sent;
        if (sent.front().mode != mode) {
            fail(at, "cross-core flag %d is set in mode %d while mode %d, from %s, is not finished",
                 id, mode, sent.front().mode, describe(sent.front().at).c_str());
        }
        join_all(all.clocks, sent.front().clocks);
        sent.erase(sent.begin());
    }
    for (const int receiver : mode == 2 ? cores_of_kind(!is_vector, block, block + 1) : senders) {
        deliver(receiver, id, all);
    }
}

void CrossCoreFlags::deliver(int core, int id, const Signal& signal) {
    Counter& counter = counters_[core][id];
    const size_t earlier = counter.waits.size() + counter.received.size();
    if (earlier >= kMaxCount) {
        const size_t needed = earlier - kMaxCount;  // the wait that makes room for this count
        if (needed >= counter.waits.size() || signal.clocks[core][PIPE_S] < counter.waits[needed]) {
            hazard(signal.at,
                   "cross-core flag %d can count past %zu: nothing keeps the sender from running "
                   "that far ahead of the waits",
                   id, kMaxCount);
        }
    }
    counter.received.push_back(signal);
}

bool CrossCoreFlags::is_raised(int core, int id) const {
    return !counters_[core][id].received.empty();
}

void CrossCoreFlags::take(int core, int id, Stamp wait) {
    Counter& counter = counters_[core][id];
    join_all(heard_[core], counter.received.front().clocks);
    counter.received.erase(counter.received.begin());
    counter.waits.push_back(wait);
}

void CrossCoreFlags::check_exit() const {
    for (const auto& counters : counters_) {
        for (int id = 0; id < kIds; ++id) {
            const std::vector<Signal>& left =
                counters[id].sent.empty() ? counters[id].received : counters[id].sent;
            if (left.empty()) continue;
            hazard(left.front().at,
                   "cross-core flag %d is left set at exit, which corrupts the next kernel", id);
        }
    }
}

std::vector<int> CrossCoreFlags::cores_of_kind(bool is_vector, int first_block,
                                               int end_block) const {
    std::vector<int> cores;
    for (int core = first_block * cores_per_block_; core < end_block * cores_per_block_; ++core) {
        if ((core % cores_per_block_ >= cube_cores_) == is_vector) cores.push_back(core);
    }
    return cores;
}

}  // namespace emu
