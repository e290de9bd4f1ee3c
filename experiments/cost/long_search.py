"""Compares the memory and disk that searches of 20 and of 200 problems take."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from experiments.cost.processes import Watch, environment_for


def measure(folder: Path, problems: int, trials: int) -> str:
    # The same sizes in both searches, since a worker's memory follows its largest problem.
    shapes = [{"m": 400 - 380 * i // problems, "n": 256, "k": 256} for i in range(problems)]
    config, home = folder / "long.yaml", folder / f"home{problems}"
    config.write_text(f"backend: emulator\nproblems: {shapes}\nsearch: {{trials: {trials}}}\n")
    search = subprocess.Popen(
        [sys.executable, "-m", "autotune", "search", config],
        env=environment_for(home) | {"TMPDIR": str(folder)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    with Watch(home) as watch:
        status = search.wait()
    on_disk = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return (
        f"{problems} problems, exit status {status}: {watch.peaks()}; "
        f"{on_disk / 2**20:.1f} MiB left on the disk\n  {watch.cpu_times()}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--trials", type=int, default=1)
    options = parser.parse_args()
    for problems in options.problems:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(Path(folder), problems, options.trials), flush=True)


if __name__ == "__main__":
    main()
