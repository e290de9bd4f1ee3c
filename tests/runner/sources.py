"""A generated kernel, and ways to break it from its launcher."""

import autotune
from autotune import Problem, Schedule

PROBLEM = Problem(m=40, n=48, k=96, dtype="int8")
SCHEDULE = Schedule(block_m=32, block_n=32, block_k=32, l1_k=64)


def launching(statements="", m="m"):
    """The kernel for PROBLEM, whose launcher first runs `statements` and then passes `m`."""
    source = autotune.generate(PROBLEM, SCHEDULE).replace("gemm_launch", "inner_launch")
    return f"""{source}
extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c) {{
    {statements}
    return inner_launch(stream, {m}, a, b, c);
}}
"""
