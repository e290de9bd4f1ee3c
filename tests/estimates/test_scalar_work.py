"""A kernel pays for its own branches, loops and remainders, whoever wrote it."""

import shutil
from dataclasses import replace

import pytest

from autotune import Problem, Schedule, estimate
from autotune.emulator.build import load_library
from autotune.emulator.kernel import EmulatedKernel
from autotune.model.constants import Constants
from autotune.space import ALL_RULES, CHIPS, Rule

CHIP = CHIPS["Ascend910B3"]
TEXT = """
#include "kernel_operator.h"
#include <cstdint>
#if 7 % 4 != 3
#error a directive was rewritten
#endif
struct Ring { int size; constexpr int operator%(int by) const { return size % by; } };
static_assert(2 * 7 % 4 == 2 && Ring{7} % 4 == 3 && sizeof("%") == 2 && '%' == 37);
static_assert(sizeof(1 % 2L) == sizeof(long));

__aicore__ inline int64_t Twice(int64_t value) { return 2 * value; }

extern "C" __global__ __aicore__ void count(int64_t m) {
    int64_t sum = 0;
    for (int64_t i = 0; i < m; ++i) {
        if (i != 2) sum += Twice(i) % 3;
    }
    AscendC::PipeBarrier<PIPE_ALL>();
}

extern "C" int gemm_launch(void* stream, int64_t m) {
    count<<<1, nullptr, stream>>>(m);
    return 0;
}
"""


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_each_turn_of_a_loop_costs_its_test_branch_call_and_remainder(compiler, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    load_library()
    monkeypatch.setenv("CXX", compiler)
    with EmulatedKernel(TEXT, CHIP) as kernel:
        short, long = (kernel.trace(m, []).estimate(CHIP).time_us for m in (20, 10_020))
    steps = (long - short) * CHIP.mhz / Constants().step_cycles
    assert steps == pytest.approx(10_000 * (1 + 1 + 2 + 6), abs=10)  # the remainder is a call too


def test_each_rule_that_saves_scalar_work_shows_it():
    problem = Problem(m=32, n=64, k=1008, dtype="fp16")
    tiling = Schedule(block_m=16, block_n=32, block_k=32, l1_k=128, l1_stages=3)
    best = estimate(problem, tiling).busy_us["scalar"]
    for rule in (Rule.split_tails, Rule.peel_init, Rule.unroll_l0, Rule.carry_offsets):
        without = estimate(problem, replace(tiling, rule_mask=ALL_RULES - rule))
        assert without.busy_us["scalar"] > best, rule
