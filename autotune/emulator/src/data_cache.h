// The scalar units' caches of global memory. Nothing but DataCacheCleanAndInvalid keeps one in step
// with the copy engines or with other cores.
#pragma once

#include <map>

#include "races.h"

namespace emu {

class DataCaches {
  public:
    // For any access to the buffer at `data`. The scalar unit's own also loads its line.
    void check(const char* buffer, const uint8_t* data, const Access& access, const Region& region);
    void flush(int core, const uint8_t* data, const Region& region);

  private:
    static constexpr int64_t kLine = 64;

    struct Line {
        int core;
        std::optional<Site> set_at;       // while it holds a value that memory lacks
        std::optional<Site> outdated_at;  // while memory holds one that it lacks
    };

    std::multimap<const uint8_t*, Line> lines_;
};

}  // namespace emu
