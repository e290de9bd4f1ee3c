"""Tunes the Triton example on a CUDA GPU, and judges the winners against triton.autotune's.

triton.autotune times every config of the same space. All of them are compiled first, in parallel,
into Triton's own cache, so neither tuner's time includes compiling.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
import triton

import autotune
from autotune.config import load
from autotune.runner.job import UserKernel
from autotune.runner.pool import Pool

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
sys.path.append(str(EXAMPLES))
import triton_int8  # noqa: E402

RETIMINGS = 5


def operands(m, n, k):
    a, b = (torch.randint(-128, 128, (rows, k), dtype=torch.int8, device="cuda") for rows in (m, n))
    return a, b.t(), torch.empty(m, n, dtype=torch.int32, device="cuda")


def compile_one(knobs):
    with suppress(triton.TritonError):  # such as too little shared memory
        triton_int8.gemm(*operands(16, 32, 64), **knobs)


def exhaustive(problem, space):
    """The winner, and every config with its time in µs."""
    options = ("num_warps", "num_stages")
    configs = [
        triton.Config(
            {name: value for name, value in knobs.items() if name not in options},
            **{name: knobs[name] for name in options},
        )
        for knobs in space
    ]
    tuner = triton.autotune(configs, key=["m", "n", "k"])(triton_int8.kernel)
    m, n, k = problem.m, problem.n, problem.k
    a, b, c = operands(m, n, k)

    def grid(knobs):
        return (triton.cdiv(m, knobs["block_m"]) * triton.cdiv(n, knobs["block_n"]),)

    started = time.monotonic()
    tuner[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), *c.stride())
    return {
        "winner": space[configs.index(tuner.best_config)],
        "seconds": time.monotonic() - started,
        "times": [tuner.configs_timings[config][0] * 1e3 for config in configs],
    }


def reference(config, space, file):
    known = json.loads(file.read_text()) if file.exists() else {}
    for entry in config.problems:
        if str(entry.problem) not in known:
            known[str(entry.problem)] = exhaustive(entry.problem, space)
            file.write_text(json.dumps(known))
    return known


def variant(knobs):
    return UserKernel(EXAMPLES / "triton_int8.py", "gemm", knobs)


def ratio_by_triton(problem, pair):
    """By Triton's own timer, which empties L2 by writing and so leaves it dirty."""
    tensors = operands(problem.m, problem.n, problem.k)
    calls = [partial(triton_int8.gemm, *tensors, **knobs) for knobs in pair]
    rounds = [
        [triton.testing.do_bench(call, return_mode="median") for call in calls]
        for _ in range(RETIMINGS)
    ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return ours / theirs


def side_by_side(results, known):
    """Each winner's time over the exhaustive winner's, by our timer and by Triton's."""
    with Pool("torch") as pool:
        for result in results:
            problem = result.problem
            pair = [result.schedule, known[str(problem)]["winner"]]
            ours, theirs = pool.compare(problem, [*map(variant, pair)]).result()
            ratios = ours.time_us / theirs.time_us, ratio_by_triton(problem, pair)
            print(
                f"{problem}: {ours.time_us:.2f} µs after {result.trials} trials, exhaustive "
                f"{theirs.time_us:.2f} µs, ratio {ratios[0]:.3f}, by do_bench {ratios[1]:.3f}"
                + ", the same config"
                * (pair[0] == pair[1])
            )
            yield ratios


def times_in_new_process(results, l2):
    with Pool("torch", l2=l2) as pool:
        finals = [pool.compare(result.problem, [variant(result.schedule)]) for result in results]
        return [final.result()[0].time_us for final in finals]


def retime(results):
    rounds = [times_in_new_process(results, "cold") for _ in range(RETIMINGS)]
    warm = times_in_new_process(results, "warm")
    for result, warm_us, *times in zip(results, warm, *rounds, strict=True):
        listed = " ".join(f"{us:.2f}" for us in times)
        print(
            f"{result.problem}: {listed} µs, range {max(times) / min(times) - 1:.2%}; "
            f"warm {warm_us:.2f} µs; library {result.library_us} µs"
        )


def summarise(problem, ratios):
    for timer, own in zip(("ours", "do_bench"), zip(*ratios, strict=True), strict=True):
        print(
            f"{problem}, timed by {timer}: median {statistics.median(own):.3f}, worst "
            f"{max(own):.3f}, {sum(ratio <= 1.03 for ratio in own)} of {len(own)} within 3%"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="searches, each in an empty home")
    parser.add_argument(
        "--exhaustive",
        type=Path,
        default=Path("exhaustive.json"),
        help="keeps triton.autotune's results for the next run",
    )
    arguments = parser.parse_args()
    config = load(EXAMPLES / "triton_int8.yaml")
    space = [
        dict(zip(config.space, values, strict=True))
        for values in itertools.product(*config.space.values())
    ]
    print(f"{torch.cuda.get_device_name()}, Triton {triton.__version__}, {len(space)} configs")
    with multiprocessing.get_context("spawn").Pool() as compilers:
        compilers.map(compile_one, space, chunksize=1)
    known = reference(config, space, arguments.exhaustive)
    print("triton.autotune took", *(f"{each['seconds']:.0f} s" for each in known.values()))
    ratios = []
    for seed in range(arguments.seeds):
        with tempfile.TemporaryDirectory() as home:
            os.environ["AUTOTUNE_HOME"] = home
            started = time.monotonic()
            results = autotune.tune(replace(config, search=replace(config.search, seed=seed)))
            print(f"seed {seed}: the search took {time.monotonic() - started:.0f} s")
            ratios.append(list(side_by_side(results, known)))
            if seed == 0:
                retime(results)
    for entry, own in zip(config.problems, zip(*ratios, strict=True), strict=True):
        summarise(entry.problem, own)


if __name__ == "__main__":
    main()
