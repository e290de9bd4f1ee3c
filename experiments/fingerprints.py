"""The values and estimates of random variants, to show that a change moved none of them.

    python -m experiments.fingerprints [--count 200] > before.jsonl    # in the older checkout
    python -m experiments.fingerprints --against before.jsonl

It uses public names only, so it can be copied into any release.
"""

import argparse
import hashlib
import json
import random
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import autotune
from autotune import Problem, Schedule
from experiments.random_problems import random_problem

_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32}


def _arguments(problem: Problem, rng: np.random.Generator) -> dict[str, Any]:
    """Floats are random reals, so another order of the same sums gives other bits."""

    def draw(dtype: str, *shape: int) -> Any:
        if dtype in _FLOATS:
            return rng.normal(size=shape).astype(_FLOATS[dtype])
        return rng.integers(-128, 128, shape)

    m, n, k, groups = problem.m, problem.n, problem.k, problem.groups or 1
    given = {
        "a": draw(problem.dtype, problem.batch, m, k),
        "b": draw(problem.dtype, problem.batch * groups, k, n),
        "c": draw(problem.out_dtype, problem.batch, m, n),
    }
    if problem.bias:
        given["bias"] = draw(problem.bias, groups, n)
    if problem.scale:
        width = n if problem.scale == "channel" else 1
        given["scale"] = rng.uniform(0.5, 2, (groups, width)).astype(np.float32) / 4096
    if problem.token_scale:
        given["token_scale"] = rng.uniform(0.5, 2, m)
    if problem.groups:
        given["group_ends"] = np.sort(rng.integers(0, m, groups, endpoint=True))
    return given


def fingerprint(index: int, knobs: dict[str, int] | None = None) -> dict[str, Any]:
    problem = random_problem(random.Random(index))
    schedule = Schedule(**knobs) if knobs else autotune.sample_schedules(problem, 1, index)[0]
    c = autotune.emulate(problem, schedule, **_arguments(problem, np.random.default_rng(index)))
    found = {"index": index, "schedule": schedule.to_dict()}
    found["values"] = hashlib.sha256(c.tobytes()).hexdigest()[:16]
    for l2 in ("cold", "warm"):
        estimate = autotune.estimate(problem, schedule, l2=l2)
        found[l2] = [estimate.time_us, estimate.instructions, estimate.gm_bytes, estimate.busy_us]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--against", type=Path, help="what an earlier run printed")
    options = parser.parse_args()
    if not options.against:
        for index in range(options.count):
            print(json.dumps(fingerprint(index)), flush=True)
        return
    earlier, differing = options.against.read_text().splitlines(), 0
    for before in map(json.loads, earlier):
        now = fingerprint(before["index"], before["schedule"])
        if changed := [name for name in now if now[name] != before[name]]:
            differing += 1
            print(f"variant {now['index']} differs in {', '.join(changed)}", flush=True)
    print(f"{len(earlier) - differing} of {len(earlier)} variants are the same")
    raise SystemExit(bool(differing))


if __name__ == "__main__":
    main()
