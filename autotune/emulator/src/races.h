// Logs of past accesses, in which a new one looks for a conflict that nothing orders.
#pragma once

#include <optional>
#include <vector>

#include "pipes.h"

namespace emu {

struct Access {
    const char* instruction;
    Site at;
    Stamp stamp;
    int core;
    pipe_t pipe;
    bool writes;
    Atomic atomic;
    // For the hardware's own ordering:
    bool has_unit_flag;
    bool orders_next;  // in its pipe
};

// `earlier` is empty if there is no race.
struct Race {
    std::optional<Access> earlier;
    Region bytes;
};

// One memory of one core. Only accesses that the new one's pipe has not heard of can conflict, and
// in a pipelined kernel those are the last few, so the cost does not depend on the tile's size.
class LocalLog {
  public:
    Race find_race(const Access& access, const Region& region, const Clock& known) const;
    void record(const Access& access, const Region& region);
    // Drops the accesses that every pipe knows to have ended.
    void forget(const Clock& known_to_all);

  private:
    struct Entry {
        int64_t end;
        Region region;
        Access access;
    };

    std::vector<Entry> entries_[kPipes][2];  // reads, then writes; oldest first
    unsigned pipes_seen_ = 0;
};

// What an access to global memory is known to come after: on its own core, and on each other.
struct Knowledge {
    const Clock& own;
    const std::vector<Clock>& others;
};

// One output or workspace, as pages that list which access last touched which of their bytes.
class GlobalLog {
  public:
    explicit GlobalLog(int64_t bytes = 0) : pages_(ceil_div(bytes, kPage)) {}

    Race add(const Access& access, const Region& region, const Knowledge& known);

  private:
    static constexpr int64_t kPage = 2048;

    struct Span {
        uint16_t begin, end;
        uint32_t access;
    };
    struct Read {
        Region region;
        uint32_t access;
    };

    template <class Visit>
    void for_pages(const Region& region, uint32_t access, Visit visit);
    Race find_race(const Region& region, uint32_t access, const Knowledge& known);
    void record(const Region& region, uint32_t access);

    std::vector<Access> accesses_;
    std::vector<std::vector<Span>> pages_;
    // A read matters only to a later write, and often none comes. So reads wait here until one
    // does.
    std::vector<Read> reads_;
    int64_t reads_begin_ = INT64_MAX, reads_end_ = 0;
};

}  // namespace emu
