// Flags between cores. Each is a counter, which a group of senders raises together.
#pragma once

#include <array>
#include <vector>

#include "pipes.h"

namespace emu {

class CrossCoreFlags {
  public:
    static constexpr int kIds = 16;

    // Cores are numbered block by block, the cube core first.
    CrossCoreFlags(int blocks, int cube_cores, int vector_cores);

    // `clock` tells what has ended on this core when the flag rises.
    void set(int core, int mode, int id, const Clock& clock, const Site& at);
    bool is_raised(int core, int id) const;
    // Takes one count from a raised flag. `wait` is its stamp on the scalar pipe.
    void take(int core, int id, Stamp wait);
    void check_exit() const;

    // What `core` has heard of each other core. A wait holds back all pipes, so they share this.
    const std::vector<Clock>& heard(int core) const { return heard_[core]; }

  private:
    static constexpr size_t kMaxCount = 15;

    struct Signal {
        std::vector<Clock> clocks;
        int mode;
        Site at;
    };
    struct Counter {
        std::vector<Signal> sent;  // while the rest of the group has not
        std::vector<Signal> received;
        std::vector<Stamp> waits;
    };

    std::vector<int> cores_of_kind(bool is_vector, int first_block, int end_block) const;
    void deliver(int core, int id, const Signal& signal);

    int blocks_;
    int cube_cores_, cores_per_block_;
    std::vector<std::array<Counter, kIds>> counters_;
    std::vector<std::vector<Clock>> heard_;
};

}  // namespace emu
