"""What one worker needs for a problem's trials and its winner, beside NumPy's float32 product.

    python -m experiments.cost.validation_cost [--lm-head]

Times are CPU seconds, with the untuned pick. NumPy's is scaled up from at most 2^36 operations.
"""

import argparse
import resource
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from autotune import Problem, best_config, generate
from autotune.runner import worker as jobs
from autotune.runner.job import Settings
from autotune.runner.validation import is_sampled, trial_checks, winner_checks
from autotune.runner.worker import new_worker
from autotune.space import DEFAULT_CHIP, find_chip

BF16 = {"dtype": "bf16", "layout_b": "col"}
W8A8 = {"dtype": "int8", "layout_b": "nz", "scale": "channel", "token_scale": True}
EXPERTS = {"groups": 16, "live_rows": 32, "swiglu": True, "token_quant": True}
PROBLEMS = [
    Problem(m=2, n=1024, k=4096, dtype="int8", layout_b="col"),
    Problem(m=16, n=8192, k=8191, dtype="int8", layout_b="col"),
    Problem(m=16, n=128256, k=4096, **BF16),
    Problem(m=1024, n=4096, k=4096, dtype="fp16"),
    Problem(m=256, n=28672, k=4096, out_dtype="bf16", **W8A8),
    Problem(m=512, n=4096, k=7168, **W8A8, **EXPERTS),
    Problem(m=4096, n=14336, k=4096, **BF16),
    Problem(m=4096, n=14336, k=4096, dtype="bf16", relu=True),
    Problem(m=8192, n=8192, k=4096, triangle="lower", **BF16),
]
LM_HEAD = Problem(m=4096, n=152064, k=8192, **BF16)


def numpy_s(problem: Problem) -> float:
    n = min(problem.n, 2**35 // (problem.m * problem.k), 2**27 // problem.k)
    a, b = np.ones((problem.m, problem.k), np.float32), np.ones((problem.k, n), np.float32)
    with threadpool_limits(1):
        start = time.process_time()
        a @ b
        return (time.process_time() - start) * problem.n / n


def measure(problem: Problem) -> str:
    schedule = best_config(problem).schedule
    built, samples = (generate(problem, schedule), None), is_sampled(problem)
    checks = winner_checks(problem, schedule.to_dict(), find_chip(DEFAULT_CHIP).cores)
    worker = new_worker(Settings("emulator"))

    def cpu_s() -> float:
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        return sum(sum(worker.call(partial(resource.getrusage, who))[:2]) for who in whose)

    trial = partial(jobs.trial, problem, built, trial_checks(problem, samples))
    winner = partial(jobs.validate, problem, built, trial_checks(problem) * samples + checks)
    seconds = []
    for job in (trial, trial, winner):
        before = cpu_s()
        worker.call(job)
        seconds.append(cpu_s() - before)
    peak_mib = worker.call(partial(resource.getrusage, resource.RUSAGE_SELF)).ru_maxrss / 1024
    worker.close()
    cells = " | ".join(f"{each:.2f}" for each in (numpy_s(problem), *seconds))
    return f"| {problem} | {cells} | {peak_mib:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lm-head", action="store_true", help="which takes minutes")
    print("| Problem | NumPy | First trial | Later trials | Winner's checks | Peak MiB |")
    for problem in [LM_HEAD] if parser.parse_args().lm_head else PROBLEMS:
        print(measure(problem), flush=True)


if __name__ == "__main__":
    main()
