#include "pipes.h"

#include "error.h"

namespace emu {
namespace {

std::string name_of_flag(AscendC::HardEvent event, int id) {
    return format("flag %s_%s id %d", name_of(source_of(event)), name_of(target_of(event)), id);
}

}  // namespace

const char* name_of(pipe_t pipe) {
    static const char* const names[] = {"S", "MTE2", "MTE1", "M", "FIX", "V", "MTE3", "ALL"};
    return names[pipe];
}

void report_reserved(int id, const Site& at) {
    hazard(at, "flag id %d is reserved; use 0 to 5", id);
}

void Pipes::set_flag(AscendC::HardEvent event, int id, bool is_reserved, const Site& at) {
    Flag& flag = flags_[static_cast<int>(event)][id];
    const pipe_t source = source_of(event);
    if (flag.is_set) {
        hazard(at, "%s is set twice before its wait; it was first set at %s",
               name_of_flag(event, id).c_str(), describe(flag.set_at).c_str());
    } else if (known_[source][target_of(event)] < flag.wait) {
        hazard(at,
               "%s can be set twice before its wait: nothing orders this after the WaitFlag at %s",
               name_of_flag(event, id).c_str(), describe(flag.waited_at).c_str());
    }
    flag.is_set = true;
    flag.is_reserved = is_reserved;
    flag.set_at = at;
    flag.clock = after(source);
    flag.issued = issued_;
}

bool Pipes::wait_flag(AscendC::HardEvent event, int id, bool needs_reply, const Site& at) {
    Flag& flag = flags_[static_cast<int>(event)][id];
    const pipe_t target = target_of(event);
    if (!flag.is_set) {
        hazard(at, "this wait can never end: %s is not set", name_of_flag(event, id).c_str());
        return false;
    }
    if (flag.is_reserved && flag.issued != issued_) report_reserved(id, flag.set_at);
    flag.is_set = false;
    flag.waited_at = at;
    // The vendor's queues and kernels reuse an id as soon as its wait is issued, with no reply.
    flag.wait = needs_reply ? ++issued_[target] : 0;
    if (target == PIPE_S) learn_everywhere(flag.clock);
    learn(target, flag.clock);
    return true;
}

void Pipes::barrier(pipe_t pipe) {
    if (pipe == PIPE_ALL) return learn_everywhere(issued_);
    known_[pipe][pipe] = issued_[pipe];
}

void Pipes::check_exit() const {
    for (int event = 0; event < kPipes * 8; ++event) {
        for (int id = 0; id < kIds; ++id) {
            if (!flags_[event][id].is_set) continue;
            if (flags_[event][id].is_reserved) report_reserved(id, flags_[event][id].set_at);
            hazard(flags_[event][id].set_at,
                   "%s is left set at exit, which corrupts the next kernel",
                   name_of_flag(AscendC::HardEvent(event), id).c_str());
        }
    }
}

void UnitFlags::pass(Pipes& pipes, pipe_t pipe, int mode, const Region& region, const Site& at) {
    const Units units = units_of(region);
    const bool is_mmad = pipe == PIPE_M;
    if (const Units blocked = units & (is_mmad ? full_ : ~full_); blocked.any()) {
        const Region run = first_run(blocked);
        fail(at,
             "this wait can never end: the unit flags of L0C bytes [%ld, %ld) were not %s with "
             "unitFlag 3",
             run.begin, run.end(), is_mmad ? "drained by a Fixpipe" : "filled by an Mmad");
    }
    if (const Units news = units & unseen_; news.any()) {
        for (int unit = 0; unit < kUnits; ++unit) {
            if (news[unit]) pipes.learn(pipe, flipped_[unit]);
        }
        unseen_ &= ~units;
    }
    if (mode != 3) return;
    // An emptied unit does not mean that its data has reached global memory.
    const Clock clock = is_mmad ? pipes.after(pipe) : pipes.known(pipe);
    for (int unit = 0; unit < kUnits; ++unit) {
        if (!units[unit]) continue;
        flipped_[unit] = clock;
        flipped_at_[unit] = at;
    }
    full_ ^= units;
    unseen_ |= units;
}

void UnitFlags::check_exit() const {
    if (full_.none()) return;
    const Region run = first_run(full_);
    hazard(
        flipped_at_[run.begin / kUnit],
        "the unit flags of L0C bytes [%ld, %ld) are left undrained at exit, which stalls the next "
        "kernel",
        run.begin, run.end());
}

UnitFlags::Units UnitFlags::units_of(const Region& region) {
    Units units;
    for (int64_t run = 0; run < region.count; ++run) {
        const int64_t first = region.start(run) / kUnit;
        const int64_t end = std::min(ceil_div(region.start(run) + region.length, kUnit), kUnits);
        units |= ~Units() >> (kUnits - (end - first)) << first;
    }
    return units;
}

Region UnitFlags::first_run(const Units& units) {
    int64_t first = 0;
    while (!units[first]) ++first;
    int64_t end = first;
    while (end < kUnits && units[end]) ++end;
    return {first * kUnit, (end - first) * kUnit};
}

}  // namespace emu
