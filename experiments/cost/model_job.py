"""The time and memory of tuning a whole model, or one huge GEMM, with no card.

    python -m experiments.cost.model_job [CONFIG]

The default is Llama 3.1 8B in bf16, at all sizes and the default budget. experiments/data has a
config of one lm_head. Memory is the peak of all the search's processes together.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.serving.models import LLAMA_8B, checkpoint


def resident_bytes(root):
    total, waiting = 0, [str(root)]
    while waiting:
        with suppress(OSError):
            process = Path("/proc", waiting.pop())
            total += int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            for children in process.glob("task/*/children"):
                waiting += children.read_text().split()
    return total


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("AUTOTUNE_HOME", folder)
        command, config = [sys.executable, "-m", "autotune"], Path(folder, "job.yaml")
        if sys.argv[1:]:
            config = sys.argv[1]
        else:
            model = checkpoint(Path(folder, "model"), LLAMA_8B)
            subprocess.run([*command, "init", config, "--model", model], check=True)
        started, peak = time.monotonic(), 0
        with Path(folder, "out.json").open("w+") as output:
            search = subprocess.Popen([*command, "search", config, "--json"], stdout=output)
            while search.poll() is None:
                peak = max(peak, resident_bytes(search.pid))
                time.sleep(0.5)
            output.seek(0)
            results = json.load(output)["results"]
    trials, minutes = sum(each["new_trials"] for each in results), (time.monotonic() - started) / 60
    print(
        f"{len(results)} problems, {trials} trials: {minutes:.1f} minutes, {peak / 2**30:.1f} GiB"
    )


if __name__ == "__main__":
    main()
