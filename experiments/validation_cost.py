"""The CPU time and the memory that one worker needs for a problem's trials and its winner."""

import resource
from functools import partial

from autotune import Problem, Schedule, generate
from autotune.runner import worker as jobs
from autotune.runner.job import Settings, worker_bytes
from autotune.runner.validation import winner_checks
from autotune.runner.worker import new_worker
from autotune.space import DEFAULT_CHIP, find_chip

W8A8 = {"dtype": "int8", "layout_b": "nz", "scale": "channel", "token_scale": True}
PROBLEMS = [
    Problem(m=2, n=1024, k=4096, dtype="int8", layout_b="col"),
    Problem(m=16, n=8192, k=8191, dtype="int8", layout_b="col"),
    Problem(m=1024, n=4096, k=4096, dtype="int8"),
    Problem(m=1024, n=4096, k=4096, dtype="fp16"),
    Problem(m=256, n=28672, k=4096, out_dtype="bf16", **W8A8),
]


def measure(problem: Problem) -> str:
    schedule = Schedule.vendor_default(problem)
    built = generate(problem, schedule), None
    checks = winner_checks(problem, schedule.to_dict(), find_chip(DEFAULT_CHIP).cores)
    worker = new_worker(Settings("emulator"))

    def cpu_s() -> float:
        whose = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
        return sum(sum(worker.call(partial(resource.getrusage, who))[:2]) for who in whose)

    trial = partial(jobs.trial, problem, built, None)
    seconds = []
    for job in (trial, trial, partial(jobs.validate, problem, built, checks)):
        before = cpu_s()
        worker.call(job)
        seconds.append(cpu_s() - before)
    peak_mib = worker.call(partial(resource.getrusage, resource.RUSAGE_SELF)).ru_maxrss / 1024
    worker.close()
    return (
        f"{problem}: first trial {seconds[0]:.2f} s, next {seconds[1]:.2f} s, "
        f"winner's checks {seconds[2]:.2f} s; peak {peak_mib:.0f} MiB "
        f"(predicted {worker_bytes(problem) / 2**20:.0f})"
    )


def main() -> None:
    for problem in PROBLEMS:
        print(measure(problem), flush=True)


if __name__ == "__main__":
    main()
