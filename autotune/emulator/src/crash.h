// Catches the signals of a kernel that crashes.
#pragma once

#include <functional>

namespace emu {

struct Crash {
    static constexpr int kMostFrames = 32;

    int signal = 0;  // 0 if nothing crashed
    int frame_count = 0;
    void* frames[kMostFrames];  // an address in each frame's instruction, the innermost first
};

// A crash leaves `work` without running its destructors. An integer division by zero is no crash.
Crash guarded(const std::function<void()>& work);

}  // namespace emu
