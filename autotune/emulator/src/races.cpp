#include "races.h"

namespace emu {
namespace {

bool needs_no_flag(const Access& earlier, const Access& later) {
    if (earlier.pipe != later.pipe) return earlier.has_unit_flag && later.has_unit_flag;
    const bool is_in_place = earlier.stamp == later.stamp && !earlier.writes;
    return is_in_place || (earlier.orders_next && earlier.stamp != later.stamp);
}

bool commute(const Access& a, const Access& b) {
    return a.writes == b.writes && a.atomic == b.atomic && (!a.writes || a.atomic != Atomic::kNone);
}

bool is_ordered(const Access& earlier, const Access& later, const Knowledge& known) {
    if (earlier.core == later.core) return known.own[earlier.pipe] >= earlier.stamp;
    return !known.others.empty() && known.others[earlier.core][earlier.pipe] >= earlier.stamp;
}

// Whether everything that would race with `earlier` now races with `later`.
bool stands_for(const Access& later, const Access& earlier) {
    if (later.writes && later.atomic == Atomic::kNone) return true;
    return later.core == earlier.core && later.pipe == earlier.pipe && commute(later, earlier);
}

}  // namespace

Race LocalLog::find_race(const Access& access, const Region& region, const Clock& known) const {
    const int64_t end = region.end();
    for (unsigned pipes = pipes_seen_; pipes; pipes &= pipes - 1) {
        const int pipe = __builtin_ctz(pipes);
        for (int writes = access.writes ? 0 : 1; writes < 2; ++writes) {
            const std::vector<Entry>& entries = entries_[pipe][writes];
            for (auto old = entries.rbegin();
                 old != entries.rend() && old->access.stamp > known[pipe]; ++old) {
                if (old->region.begin >= end || region.begin >= old->end ||
                    needs_no_flag(old->access, access))
                    continue;
                const Region shared = overlap(old->region, region);
                if (!shared.empty()) return {old->access, shared};
            }
        }
    }
    return {};
}

void LocalLog::record(const Access& access, const Region& region) {
    pipes_seen_ |= 1u << access.pipe;
    entries_[access.pipe][access.writes].push_back({region.end(), region, access});
}

void LocalLog::forget(const Clock& known_to_all) {
    for (int pipe = 0; pipe < kPipes; ++pipe) {
        for (std::vector<Entry>& entries : entries_[pipe]) {
            const auto is_known = [&](const Entry& entry) {
                return entry.access.stamp <= known_to_all[pipe];
            };
            entries.erase(entries.begin(),
                          std::partition_point(entries.begin(), entries.end(), is_known));
        }
    }
}

Race GlobalLog::add(const Access& access, const Region& region, const Knowledge& known) {
    if (access.writes && region.begin < reads_end_ && reads_begin_ < region.end()) {
        for (const Read& read : reads_) record(read.region, read.access);
        reads_.clear();
        reads_begin_ = INT64_MAX;
        reads_end_ = 0;
    }
    const uint32_t index = accesses_.size();
    accesses_.push_back(access);
    const Race race = find_race(region, index, known);
    if (access.writes) {
        record(region, index);
    } else {
        reads_.push_back({region, index});
        reads_begin_ = std::min(reads_begin_, region.begin);
        reads_end_ = std::max(reads_end_, region.end());
    }
    return race;
}

// Calls visit(page number, span) for each piece of the region.
template <class Visit>
void GlobalLog::for_pages(const Region& region, uint32_t access, Visit visit) {
    for (int64_t run = 0; run < region.count; ++run) {
        const int64_t begin = region.start(run), end = begin + region.length;
        for (int64_t page = begin / kPage; page * kPage < end; ++page) {
            const auto clip = [&](int64_t byte) {
                return uint16_t(std::clamp(byte - page * kPage, int64_t{0}, kPage));
            };
            visit(page, Span{clip(begin), clip(end), access});
        }
    }
}

Race GlobalLog::find_race(const Region& region, uint32_t access, const Knowledge& known) {
    Race race;
    const Access& later = accesses_[access];
    for_pages(region, access, [&](int64_t page, Span span) {
        for (const Span& old : pages_[page]) {
            const int64_t begin = std::max(old.begin, span.begin),
                          end = std::min(old.end, span.end);
            if (begin >= end || race.earlier) continue;
            const Access& earlier = accesses_[old.access];
            if (commute(earlier, later) || is_ordered(earlier, later, known)) continue;
            race = {earlier, {page * kPage + begin, end - begin}};
        }
    });
    return race;
}

void GlobalLog::record(const Region& region, uint32_t access) {
    for_pages(region, access, [&](int64_t page, Span span) {
        std::vector<Span>& spans = pages_[page];
        const auto is_replaced = [&](const Span& old) {
            return span.begin <= old.begin && old.end <= span.end &&
                   stands_for(accesses_[access], accesses_[old.access]);
        };
        spans.erase(std::remove_if(spans.begin(), spans.end(), is_replaced), spans.end());
        spans.push_back(span);
    });
}

}  // namespace emu
