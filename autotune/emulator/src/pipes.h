// Happens-before between the pipes of one core, kept as vector clocks.
//
// The emulator runs a core's instructions one after another, but a card does not: a pipe starts its
// own in order, lets them overlap, and knows of other pipes only what flags and barriers tell it.
#pragma once

#include <array>
#include <bitset>

#include "ascendc/sync.h"
#include "region.h"

namespace emu {

constexpr int kPipes = PIPE_ALL;

// Each pipe numbers its instructions from 1. A clock holds, for each pipe, the last that has ended.
using Stamp = uint32_t;
using Clock = std::array<Stamp, kPipes + 1>;  // padded to a SIMD register

inline void join(Clock& clock, const Clock& other) {
    for (size_t pipe = 0; pipe < clock.size(); ++pipe)
        clock[pipe] = std::max(clock[pipe], other[pipe]);
}

inline pipe_t source_of(AscendC::HardEvent event) { return pipe_t(static_cast<int>(event) / 8); }
inline pipe_t target_of(AscendC::HardEvent event) { return pipe_t(static_cast<int>(event) % 8); }
const char* name_of(pipe_t pipe);
void report_reserved(int id, const Site& at);

class Pipes {
  public:
    Stamp issue(pipe_t pipe) {
        ++issued_[pipe];
        if (pipe == PIPE_S) learn_everywhere(after(PIPE_S));  // later ones are issued after its end
        return issued_[pipe];
    }

    // What has surely ended before the next instruction of `pipe` starts.
    const Clock& known(pipe_t pipe) const { return known_[pipe]; }
    // What has surely ended once all that `pipe` was given has ended.
    Clock after(pipe_t pipe) const {
        Clock clock = known_[pipe];
        clock[pipe] = issued_[pipe];
        return clock;
    }
    void learn(pipe_t pipe, const Clock& clock) { join(known_[pipe], clock); }
    void learn_everywhere(const Clock& clock) {
        for (Clock& known : known_) join(known, clock);
    }

    // A reserved id can collide with nothing if its wait comes right behind.
    void set_flag(AscendC::HardEvent event, int id, bool is_reserved, const Site& at);
    // False for a wait that can never end.
    bool wait_flag(AscendC::HardEvent event, int id, bool needs_reply, const Site& at);
    void barrier(pipe_t pipe);
    void check_exit() const;

    static constexpr int kIds = 8;

  private:
    struct Flag {
        bool is_set = false, is_reserved = false;
        Site set_at, waited_at;
        Clock clock{}, issued{};  // at the set: what has ended, and what has been issued
        Stamp wait = 0;  // the wait that must end before the next set
    };

    Clock issued_{};
    std::array<Clock, kPipes> known_{};
    Flag flags_[kPipes * 8][kIds];
};

// A full bit for each 512 bytes of L0C, by which Mmad and Fixpipe take turns without flags.
class UnitFlags {
  public:
    // Mmad waits for empty units and Fixpipe for full ones. Mode 3 then flips them.
    void pass(Pipes& pipes, pipe_t pipe, int mode, const Region& region, const Site& at);
    void check_exit() const;

  private:
    static constexpr int64_t kUnit = 512, kUnits = 256;
    using Units = std::bitset<kUnits>;

    static Units units_of(const Region& region);
    static Region first_run(const Units& units);

    Units full_;
    Units unseen_;  // flipped, and not yet waited for by the other pipe
    std::array<Clock, kUnits> flipped_;
    std::array<Site, kUnits> flipped_at_;
};

}  // namespace emu
