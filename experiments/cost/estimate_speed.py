"""How long `autotune.estimate` takes, generating and compiling included.

python -m experiments.cost.estimate_speed
"""

import time

import autotune
from autotune import Problem, Schedule

CASES = [(side, 128, 256) for side in (2048, 4096, 8192, 16384)] + [(4096, 32, 32)]


def main() -> None:
    small = Problem(m=64, n=64, k=64, dtype="fp16")
    autotune.estimate(small, Schedule.vendor_default(small))  # starts the generator
    print("fp16     tile      instructions  seconds  ns each, without generating and compiling")
    for side, block_m, block_n in CASES:
        problem = Problem(m=side, n=side, k=side, dtype="fp16")
        schedule = Schedule(block_m=block_m, block_n=block_n, block_k=64, l1_k=256)
        start, start_cpu = time.perf_counter(), time.process_time()
        count = autotune.estimate(problem, schedule).instructions
        seconds, each = time.perf_counter() - start, (time.process_time() - start_cpu) / count
        tile = f"{block_m}x{block_n}"
        print(f"{side:5}^3  {tile:8}{count:14,}{seconds:9.2f}{1e9 * each:9.0f}")


if __name__ == "__main__":
    main()
