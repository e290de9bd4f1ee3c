"""The experts' GEMMs at decode: estimates of the winners, beside the roofline and the library's.

    python -m experiments.kernels.expert_kernels [--tokens 32] [--trials 24] [--chip 910B3]
    python -m experiments.kernels.expert_kernels --published

Each token picks its experts uniformly at random, and the load is the expected one for one card.
With --trials 0 it takes the untuned picks. Every winner is validated by its search.
--published sets the untuned picks beside the library's published times instead.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

import autotune
from autotune import Problem
from experiments.accuracy.library_rows import EXPERT_TABLE, library_rows


class Model(NamedTuple):
    hidden: int
    inner: int
    experts: int
    picked: int  # by each token
    on_card: int


MODELS = {
    "DeepSeek-V3": Model(7168, 2048, 256, 8, 16),
    "Qwen3-30B-A3B": Model(2048, 768, 128, 8, 32),
    "Qwen3-235B-A22B": Model(4096, 1536, 128, 8, 16),  # left out of development
}
_INT8 = {"dtype": "int8", "layout_b": "nz", "scale": "channel", "token_scale": True}
_W8A8 = _INT8 | {"scale_dtype": "bf16", "out_dtype": "bf16"}
_W4A8 = _INT8 | {"weight_dtype": "int4", "scale_dtype": "uint64", "out_dtype": "bf16"}
_FUSED = {"swiglu": True, "token_quant": True, "out_dtype": "int8"}


def calls(model: Model, tokens: int) -> dict[str, Problem]:
    chance = model.picked / model.experts
    load = {
        "m": tokens * model.picked,
        "groups": model.on_card,
        "group_list": "counts",
        "live_rows": round(tokens * chance * model.on_card),
        "active_groups": round(model.on_card * (1 - (1 - chance) ** tokens)),
    }
    gate_up = load | {"n": 2 * model.inner, "k": model.hidden}
    down = load | {"n": model.hidden, "k": model.inner}
    fields: dict[str, dict[str, Any]] = {
        "gate_up, bf16": gate_up | {"dtype": "bf16"},
        "gate_up, W8A8": gate_up | _W8A8,
        "gate_up, W8A8, fused": gate_up | _INT8 | _FUSED,
        "gate_up, W4A8": gate_up | _W4A8,
        "gate_up, W4A8, fused": gate_up | _W4A8 | _FUSED,
        "down, bf16": down | {"dtype": "bf16"},
        "down, W8A8": down | _W8A8,
        "down, W4A8": down | _W4A8,
    }
    return {name: Problem(**each) for name, each in fields.items()}


def best_us(problem: Problem, chip: str, trials: int) -> float:
    """Of a search in a home of its own."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["AUTOTUNE_HOME"] = home
        if trials:
            config = {"chip": chip, "l2": "served", "backend": "emulator"}
            listed = {"problems": [problem.to_dict()], "search": {"trials": trials}}
            Path(home, "job.yaml").write_text(yaml.safe_dump(config | listed))
            autotune.tune(Path(home, "job.yaml"))
        schedule = autotune.best_config(problem, chip, strict=trials > 0).schedule
        return autotune.estimate(problem, schedule, chip, "served").time_us


def beside_published() -> None:
    print("| Row | Problem | Published, µs | The library's estimate | Ours, untuned | Roofline |")
    ratios: dict[str, list[tuple[float, float]]] = {}
    for row in library_rows(EXPERT_TABLE):
        schedule = autotune.best_config(row.problem, row.chip).schedule
        ours = autotune.estimate(row.problem, schedule, row.chip, row.l2)
        theirs = autotune.estimate_library(row.problem, row.chip, row.l2).time_us
        times = (f"{us:.1f}" for us in (row.time_us, theirs, ours.time_us, ours.roofline_us))
        print("|", " | ".join([row.id, str(row.problem), *times]), "|", flush=True)
        kind = f"{row.op}, {row.problem.dtype}"
        ratios.setdefault(kind, []).append((theirs / row.time_us, ours.time_us / row.time_us))
    for kind, pairs in ratios.items():
        library, own = (statistics.geometric_mean(each) for each in zip(*pairs, strict=True))
        shares = f"the library's estimate is {library:.2f} and ours {own:.2f}"
        print(f"{kind}, {len(pairs)} rows: of the published time, {shares}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--trials", type=int, default=24)
    parser.add_argument("--chip", default="Ascend910B3")
    parser.add_argument("--model", choices=MODELS, action="append")
    parser.add_argument("--published", action="store_true")
    options = parser.parse_args()
    if options.published:
        return beside_published()
    print("| Model | Call | Ours, µs | Of the roofline | Library, µs | Over W8A8 | Fused / plain |")
    for name in options.model or MODELS:
        times: dict[str, float] = {}
        for call, problem in calls(MODELS[name], options.tokens).items():
            ours = times[call] = best_us(problem, options.chip, options.trials)
            theirs = autotune.estimate_library(problem, options.chip, "served")
            assert theirs.roofline_us
            gain = f"{times[call.replace('W4', 'W8')] / ours:.2f}x" if "W4" in call else ""
            cost = f"{ours / times[call.removesuffix(', fused')]:.2f}x" if problem.swiglu else ""
            cells = f"{ours:.1f}", f"{theirs.roofline_us / ours:.0%}", f"{theirs.time_us:.1f}"
            print("|", " | ".join([name, call, *cells, gain, cost]), "|", flush=True)


if __name__ == "__main__":
    main()
