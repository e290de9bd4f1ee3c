"""Tunes a Triton kernel on a CUDA GPU, and judges the winners against triton.autotune's.

    python -m experiments.sampler.triton_tuning [--seeds 3]

The kernel is the example with 2-bit weights, which no landscape came from. triton.autotune times
every config of the space, and we a tenth. All are compiled first, in parallel, into Triton's own
cache, so neither tuner's time includes compiling. Each pair of winners is then timed side by side.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace

import torch
import triton

import autotune
from autotune import Problem
from autotune.config import Entry, SearchOptions, load
from autotune.runner.job import UserKernel
from autotune.runner.pool import Pool
from experiments import ROOT

EXAMPLES = ROOT / "examples"
sys.path.append(str(EXAMPLES))
import triton_packed  # noqa: E402

K = 4096
PROBLEMS = [
    Problem(m=m, n=n, k=K, dtype="int8") for m, n in ((16, 8192), (256, 4096), (2048, 6144))
]
TILES = {"block_m": [16, 32, 64, 128], "block_n": [32, 64, 128, 256], "block_k": [64, 128, 256]}
OPTIONS = {"num_warps": [4, 8], "num_stages": [2, 3, 4]}
SPACE = TILES | OPTIONS
CONFIGS = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]


def operands(m, n):
    a, b = (torch.randint(-2, 2, x, dtype=torch.int8, device="cuda") for x in ((m, K), (K, n)))
    return a, triton_packed.pack(b), torch.empty(m, n, dtype=torch.int32, device="cuda")


def compile_one(knobs):
    with suppress(triton.TritonError):  # such as too little shared memory
        triton_packed.gemm(*operands(16, 32), **knobs)


def exhaustive(problem):
    configs = [
        triton.Config({name: x[name] for name in TILES}, **{name: x[name] for name in OPTIONS})
        for x in CONFIGS
    ]
    tuner = triton.autotune(configs, key=["m", "n"])(triton_packed.kernel)
    m, n = problem.m, problem.n
    a, b, c = operands(m, n)

    def grid(knobs):
        return triton.cdiv(m, knobs["block_m"]), triton.cdiv(n, knobs["block_n"])

    tuner[grid](a, b, c, m, n, K, K // 4, *a.stride(), *c.stride())
    return CONFIGS[configs.index(tuner.best_config)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="searches, each in an empty home")
    seeds = parser.parse_args().seeds
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}, {len(CONFIGS)} configs")
    with multiprocessing.get_context("spawn").Pool() as compilers:
        compilers.map(compile_one, CONFIGS, chunksize=1)
    started = time.monotonic()
    theirs = [exhaustive(problem) for problem in PROBLEMS]
    print(f"triton.autotune took {time.monotonic() - started:.0f} s", flush=True)
    config = load(EXAMPLES / "triton_packed.yaml")
    config = replace(config, space=SPACE, problems=tuple(map(Entry, PROBLEMS)))
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as home:
            os.environ["AUTOTUNE_HOME"], started = home, time.monotonic()
            budget = SearchOptions(trials=round(len(CONFIGS) / 10), seed=seed)
            results = autotune.tune(replace(config, search=budget))
            print(f"seed {seed}: the search took {time.monotonic() - started:.0f} s")
        with Pool("torch") as pool:
            for result, best in zip(results, theirs, strict=True):
                file = EXAMPLES / "triton_packed.py"
                pair = [UserKernel(file, "gemm", knobs) for knobs in (result.schedule, best)]
                ours, other = (x.time_us for x in pool.compare(result.problem, pair).result())
                print(
                    f"  {result.problem.shape}: {ours:.1f} us, {ours / other:.3f} of theirs",
                    flush=True,
                )


if __name__ == "__main__":
    main()
