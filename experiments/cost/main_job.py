"""Times the main job from an empty home, first build included, and watches its memory."""

import argparse
import json
import subprocess
import sys
import tempfile
import time

from experiments import ROOT
from experiments.cost.processes import Watch, environment_for

CONFIG = ROOT / "configs" / "gemm_int8.yaml"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default=CONFIG)
    config = parser.parse_args().config
    with tempfile.TemporaryDirectory() as home:
        for label in ("first run", "second run"):
            started = time.monotonic()
            search = subprocess.Popen(
                [sys.executable, "-m", "autotune", "search", config, "--json"],
                env=environment_for(home, fresh_build=True),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            with Watch(home) as watch:
                results = json.loads(search.communicate()[0])["results"]
            print(
                f"{label}: {time.monotonic() - started:.1f} s, "
                f"{sum(result['new_trials'] for result in results)} new trials, "
                f"exit status {search.returncode}\n  {watch.cpu_times()}\n  {watch.peaks()}"
            )
    for result in results:
        shape = "{m}x{n}x{k}".format(**result["problem"])
        speedup = result["baseline_us"] / result["time_us"]
        print(
            f"{shape}: {result['time_us']:.1f} us {result['origin']}, {speedup:.2f}x the baseline"
        )


if __name__ == "__main__":
    main()
