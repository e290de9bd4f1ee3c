"""The time and memory of reading a profile of a million rows, a third of them GEMMs."""

import resource
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from tests.serving.test_profiles import CALLS, profile

ROWS = 1_000_000
OTHERS = ["Add 12,64:DT_BF16 12,64:DT_BF16 12,64:DT_BF16"] * 2 * len(CALLS)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        few = profile(Path(folder, "few.csv"), *((call, 2.5) for call in [*CALLS, *OTHERS]))
        header, *lines = few.read_bytes().splitlines(keepends=True)
        with (table := Path(folder, "kernel_details.csv")).open("wb") as file:
            file.write(header)
            file.writelines(islice(cycle(lines), ROWS))
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "autotune", "init", folder, "--profile", table])
        seconds, size = time.monotonic() - started, table.stat().st_size
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    print(f"{size / 2**20:.0f} MiB read in {seconds:.1f} s, with at most {peak / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
