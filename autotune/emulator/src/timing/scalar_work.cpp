// Counts a kernel's own scalar work. Kernels are built with instrumentation that calls these at
// each comparison and each function's entry. g++ and clang++ agree on those, as they would not on
// basic blocks or machine instructions.
#include <cstdint>

#include "../machine.h"

namespace {

void count_scalar_step() {
    if (emu::Core* core = emu::running_core) core->program.work(1);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void __wrap___cyg_profile_func_enter(void*, void*) {
    if (emu::Core* core = emu::running_core) core->program.call();
}
void __wrap___cyg_profile_func_exit(void*, void*) {}

void __sanitizer_cov_trace_pc() {}  // clang++ reports comparisons only along with basic blocks
void __sanitizer_cov_trace_cmp1(uint8_t, uint8_t) { count_scalar_step(); }
void __sanitizer_cov_trace_cmp2(uint16_t, uint16_t) { count_scalar_step(); }
void __sanitizer_cov_trace_cmp4(uint32_t, uint32_t) { count_scalar_step(); }
void __sanitizer_cov_trace_cmp8(uint64_t, uint64_t) { count_scalar_step(); }
void __sanitizer_cov_trace_const_cmp2(uint16_t, uint16_t) { count_scalar_step(); }
void __sanitizer_cov_trace_const_cmp4(uint32_t, uint32_t) { count_scalar_step(); }
void __sanitizer_cov_trace_const_cmp8(uint64_t, uint64_t) { count_scalar_step(); }
void __sanitizer_cov_trace_switch(uint64_t, void*) { count_scalar_step(); }

// Only g++ reports the test of a bool, which it compares with 0, and comparisons of floats.
void __sanitizer_cov_trace_const_cmp1(uint8_t constant, uint8_t) {
    if (constant) count_scalar_step();
}
void __sanitizer_cov_trace_cmpf(float, float) {}
void __sanitizer_cov_trace_cmpd(double, double) {}
}
#pragma GCC visibility pop
