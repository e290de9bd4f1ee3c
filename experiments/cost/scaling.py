"""Trials a second of whole searches on the emulator, with one worker and with more.

Generating, sampling and MLflow need CPU time too. To leave it to them, run this with more cores
than workers; with none to spare, they take it from the last worker.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from autotune.emulator.build import build_library
from autotune.tuning.record import read_record


def trials_per_second(config: Path, workers: int) -> float:
    os.environ["AUTOTUNE_HOME"] = str(config.with_name(f"home{workers}"))
    command = ["search", str(config), "--workers", str(workers)]
    subprocess.run([sys.executable, "-m", "autotune", *command], check=True, capture_output=True)
    with read_record() as record:
        [study] = record.studies()
        ends = sorted(trial.started + trial.seconds for trial in record.trials(study))
    # Each worker's first trial also computes the reference, while TVM and MLflow are starting.
    steady = ends[2 * workers :]
    return (len(steady) - 1) / (steady[-1] - steady[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--problem", default="m: 4096, n: 4096, k: 4096, dtype: int8")
    parser.add_argument("--trials", type=int, default=40)
    options = parser.parse_args()
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    os.environ["AUTOTUNE_BUILD_DIR"] = str(build_library().parent)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "scaling.yaml")
        config.write_text(
            f"backend: emulator\nproblems: [{{{options.problem}}}]\n"
            f"search: {{trials: {options.trials}}}\n"
        )
        rates = []
        for workers in options.workers:
            rates.append(trials_per_second(config, workers))
            print(
                f"{workers} workers: {rates[-1]:.2f} trials a second, {rates[-1] / rates[0]:.2f}x"
            )


if __name__ == "__main__":
    main()
