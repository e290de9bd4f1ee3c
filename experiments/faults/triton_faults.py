"""Plants faults in the Triton example on a CUDA GPU, and shows that each costs one trial."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import triton
import triton.language as tl
import yaml

import autotune
from autotune.tuning.record import read_record
from experiments import ROOT

sys.path.append(str(ROOT / "examples"))
import triton_int8

PLANTED = {"half of K": "wrong", "illegal address": "crash", "hang": "timeout"}
HANG_NS = 90 * 10**9  # well past the time-out, yet it ends by itself if nothing stops it


@triton.jit
def store_far_away(c):
    tl.store(c + (1 << 44), 0)


@triton.jit
def spin(c, nanoseconds):
    end = tl.extra.cuda.globaltimer() + nanoseconds
    turns = 0
    while tl.extra.cuda.globaltimer() < end:
        turns += 1
    tl.store(c, turns)


def planted(a, b, c, *, variant):
    if variant == "half of K":  # wrong, and twice as fast
        a, b = a[:, : len(b) // 2], b[: len(b) // 2]
    if variant == "illegal address":
        store_far_away[(1,)](c)
    if variant == "hang":
        spin[(1,)](c, HANG_NS)
    block_n = 128 if variant in PLANTED else int(variant.removeprefix("block_n "))
    return triton_int8.gemm(a, b, c, block_m=128, block_n=block_n, block_k=128, group_m=8)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    variants = ["half of K", "block_n 32", "illegal address", "block_n 64", "hang", "block_n 128"]
    config = {
        "kernel": f"{Path(__file__).resolve()}:planted",
        "problems": [{"m": 1024, "n": 4096, "k": 4096, "dtype": "int8", "layout_b": "col"}],
        "space": {"variant": variants},
        "search": {"trials": len(variants), "sampler": "grid"},
    }
    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOTUNE_HOME"] = home
        Path(home, "faults.yaml").write_text(yaml.safe_dump(config))
        [result] = autotune.tune(Path(home, "faults.yaml"))
        with read_record() as record:
            trials = record.trials(*record.studies())
    for trial in trials:
        outcome = trial.outcome
        detail = f"{outcome.time_us:.1f} µs" if outcome.ok else outcome.reason.splitlines()[0]
        print(f"{trial.config['variant']:<16}{outcome.status:<8}{trial.seconds:5.1f} s  {detail}")
    print(f"winner: {result.schedule}, {result.time_us:.1f} µs")
    found = {trial.config["variant"]: trial.outcome.status for trial in trials}
    if found != {variant: PLANTED.get(variant, "ok") for variant in variants}:
        sys.exit("some fault did not cost exactly one trial")


if __name__ == "__main__":
    main()
