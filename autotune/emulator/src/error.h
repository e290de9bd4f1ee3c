// A kernel's faults. They unwind through the kernel's own frames, which run no destructors.
#pragma once

#include <string>

#include "ascendc/types.h"

namespace emu {

struct KernelError {
    std::string message;
};

__attribute__((format(printf, 1, 2))) std::string format(const char* pattern, ...);
[[noreturn]] __attribute__((format(printf, 2, 3))) void fail(const Site& at, const char* pattern,
                                                             ...);

// A fault after which the run can go on. It ends the run too, unless the session lists hazards.
__attribute__((format(printf, 2, 3))) void hazard(const Site& at, const char* pattern, ...);

// "kernel.cpp:12"
std::string describe(const Site& at);

}  // namespace emu
