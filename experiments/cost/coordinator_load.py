"""Whether the coordinator keeps up with 8 workers that each take 2 s per trial.

The sampler, the generator, the record, the cache and MLflow are real. The workers only sleep, so
that their CPU time is not charged to the coordinator, and answer with a made-up time.
"""

import argparse
import os
import random
import tempfile
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

from autotune.config import Config, Entry, SearchOptions
from autotune.runner.job import Outcome, Target
from autotune.space import DEFAULT_CHIP, Problem
from autotune.tuning.coordinator import Coordinator
from autotune.tuning.display import Display
from autotune.tuning.record import Record, record_path
from autotune.tuning.tracker import Tracker


class SleepingPool:
    target = Target("emulator", DEFAULT_CHIP, "emulator")

    def __init__(self, workers: int, seconds: float) -> None:
        self.slots, self._seconds = workers, seconds
        self._threads = ThreadPoolExecutor(workers)
        self.ends: list[float] = []

    def trial(self, problem: Problem, text: str, _: Any) -> Future[Outcome]:
        return self._threads.submit(self._sleep, text)

    certify = trial

    def _sleep(self, text: str) -> Outcome:
        time.sleep(self._seconds)
        self.ends.append(time.monotonic())
        return Outcome(time_us=random.Random(text).uniform(100, 200))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=2, help="for each trial")
    parser.add_argument("--problems", type=int, default=4)
    parser.add_argument("--trials", type=int, default=64, help="for each problem")
    options = parser.parse_args()
    entries = tuple(
        Entry(Problem(m=128 * (1 + index), n=4096, k=4096, dtype="int8"))
        for index in range(options.problems)
    )
    config = Config(name="load", problems=entries, search=SearchOptions(options.trials))
    pool: Any = SleepingPool(options.workers, options.seconds)
    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOTUNE_HOME"] = home
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        with closing(Record(record_path())) as record, Tracker() as tracker:
            Coordinator(config, pool, record, tracker, Display(len(entries))).run(entries)
            lag = time.monotonic() - pool.ends[-1]
    # From the first job's start to the end of the last trial; only certifying is left after it.
    jobs = pool.ends[:-2]
    rate = len(jobs) / (jobs[-1] - jobs[0] + options.seconds)
    most = options.workers / options.seconds
    print(f"{rate:.2f} jobs a second of {most:.2f} possible: workers were busy {rate / most:.0%}")
    print(f"the coordinator took {time.process_time() / len(pool.ends):.3f} s of CPU for each job")
    print(f"MLflow had every run {lag:.1f} s after the last job")


if __name__ == "__main__":
    main()
