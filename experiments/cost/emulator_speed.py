"""The emulator's own speed: its first build, one variant's way to a binary, and its arithmetic.

    python -m experiments.cost.emulator_speed

Run it on a quiet machine. CXX names the compiler.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import autotune
from autotune import Problem, Schedule
from autotune.emulator.build import build_library
from autotune.emulator.kernel import EmulatedKernel
from autotune.runner.inputs import Draw, draw_operands
from autotune.runtime.emulated import outlines
from autotune.space import DEFAULT_CHIP, find_chip

SIDE = 2048
VARIANTS = 20


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_of(work: Callable[[], object], repeats: int = 9) -> float:
    """In this thread's CPU time, which other processes disturb less than the clock."""
    times = []
    for _ in range(repeats):
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return min(times)


def variant(problem: Problem, schedule: Schedule) -> EmulatedKernel:
    return EmulatedKernel(autotune.generate(problem, schedule), find_chip(DEFAULT_CHIP))


def report_variants() -> None:
    problem = Problem(m=1024, n=4096, k=4096, dtype="int8")
    baseline = Schedule.vendor_default(problem)
    variant(problem, baseline)  # starts the generator's process
    schedules = autotune.sample_schedules(problem, VARIANTS)
    times = [seconds(partial(variant, problem, schedule)) for schedule in schedules]
    print(
        f"Generate and compile: baseline {seconds(partial(variant, problem, baseline)):.2f} s; "
        f"{VARIANTS} random variants: median {statistics.median(times):.2f} s, "
        f"slowest {max(times):.2f} s"
    )


def report_arithmetic(dtype: str, numpy_s: float) -> None:
    problem = Problem(m=SIDE, n=SIDE, k=SIDE, dtype=dtype)
    kernel = variant(problem, Schedule.vendor_default(problem))
    operands = list(draw_operands(problem, Draw())[0].values())
    run_s = best_of(partial(kernel.run, SIDE, operands))
    check_s = best_of(partial(kernel.check, SIDE, operands))
    tall = outlines(kernel, replace(problem, m=16 * SIDE), [16 * SIDE])
    tall_s = best_of(partial(kernel.check, 16 * SIDE, tall), 3)
    print(
        f"{dtype} {SIDE}^3: {run_s:.3f} s, {run_s / numpy_s:.2f} x NumPy; "
        f"checks alone {check_s:.3f} s, and {tall_s:.3f} s at M = {16 * SIDE}"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["AUTOTUNE_BUILD_DIR"] = folder
        print(f"First build of the library: {seconds(build_library):.1f} s")
        report_variants()
        matrix = np.random.default_rng(0).random((SIDE, SIDE), np.float32)
        with threadpool_limits(1):
            numpy_s = best_of(partial(np.matmul, matrix, matrix.copy()))
        print(f"NumPy float32 {SIDE}^3, one thread: {numpy_s:.3f} s")
        for dtype in ("int8", "fp16", "bf16", "fp32"):
            report_arithmetic(dtype, numpy_s)


if __name__ == "__main__":
    main()
