#include "data_cache.h"

#include "error.h"

namespace emu {

void DataCaches::check(const char* buffer, const uint8_t* data, const Access& access,
                       const Region& region) {
    const bool is_scalar = access.pipe == PIPE_S;
    const uint8_t* first = data + region.begin / kLine * kLine;
    Line* own = nullptr;
    for (auto each = lines_.lower_bound(first);
         each != lines_.end() && each->first < data + region.end(); ++each) {
        Line& line = each->second;
        const Region bytes{each->first - data, kLine};
        if (overlap(bytes, region).empty()) continue;
        const bool is_own = is_scalar && line.core == access.core;
        if (const std::optional<Site>& cause = is_own ? line.outdated_at : line.set_at) {
            hazard(access.at,
                   "%s: %s data cache %s bytes [%ld, %ld) of %s, since the write at %s; a "
                   "DataCacheCleanAndInvalid is missing",
                   access.instruction, line.core == access.core ? "this core's" : "another core's",
                   is_own ? "has an old copy of" : "has the only new copy of", bytes.begin,
                   bytes.end(), buffer, describe(*cause).c_str());
        }
        if (is_own) own = &line;
        if (!is_own && access.writes) line.outdated_at = access.at;
    }
    if (!is_scalar) return;
    if (!own) own = &lines_.emplace(first, Line{access.core, {}, {}})->second;
    if (access.writes) own->set_at = access.at;
}

void DataCaches::flush(int core, const uint8_t* data, const Region& region) {
    auto each = lines_.lower_bound(data + region.begin / kLine * kLine);
    while (each != lines_.end() && each->first < data + region.end())
        each = each->second.core == core ? lines_.erase(each) : std::next(each);
}

}  // namespace emu
