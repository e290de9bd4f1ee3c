"""Records a Hugging Face model's GEMMs, tunes them, swaps its linear layers and compares logits.

Needs `pip install transformers`, and downloads the model. Without a card the kernels run in the
emulator, and their times are estimates.
"""

import argparse
import copy
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import autotune
from autotune.config import load
from autotune.emulator.build import build_library

PROMPT = "The three primary colours of light are red, green and"
NEW_TOKENS = 8


def continuation(model: Any, prompt: torch.Tensor) -> torch.Tensor:
    tokens = model.generate(prompt.to(model.device), max_new_tokens=NEW_TOKENS, do_sample=False)
    return tokens.cpu()


def logits_of(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    return model(tokens.to(model.device)).logits[0].float().cpu()


def report_tuning(path: Path, trials: int) -> None:
    path.write_text(f"{path.read_text()}search: {{trials: {trials}}}\n")
    counts = {entry.problem: entry.weight for entry in load(path).problems}
    results = autotune.tune(path)
    print(f"{len(results)} problems from {sum(counts.values())} calls, {results[0].origin}:")
    for result in results:
        print(
            f"  {result.problem!s:52} {counts[result.problem]:4} calls {result.trials:3} trials"
            f"{result.time_us:8.1f} us, baseline {result.baseline_us:.1f}"
        )
    gain = statistics.geometric_mean(result.baseline_us / result.time_us for result in results)
    print(f"Geometric mean over the baseline: {gain:.2f}x")


def report_agreement(logits: dict[str, torch.Tensor], exact: torch.Tensor) -> None:
    for name, found in logits.items():
        error, same = (found - exact).abs(), (found.argmax(-1) == exact.argmax(-1)).sum()
        print(
            f"{name:8} against fp32: largest error {error.max():.4f}, mean {error.mean():.5f}, "
            f"same top token at {same} of {len(exact)} positions"
        )
    apart = (logits["swapped"] - logits["torch"]).abs().max()
    print(f"swapped against torch: {apart:.4f} at most, of logits up to {exact.abs().max():.1f}")
    errors = {name: (found - exact).abs().mean() for name, found in logits.items()}
    if not errors["swapped"] <= 2 * errors["torch"]:
        raise SystemExit("The swapped model is further from fp32 than rounding explains.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    exact = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    model = copy.deepcopy(exact).to(args.device, torch.float16)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    prompt = tokenizer(PROMPT, return_tensors="pt").input_ids
    os.environ["AUTOTUNE_BUILD_DIR"] = str(build_library().parent)
    with tempfile.TemporaryDirectory() as home, torch.inference_mode():
        os.environ["AUTOTUNE_HOME"], path = home, Path(home, "shapes.yaml")
        with autotune.record(path):
            tokens = continuation(model, prompt)
            logits = {"torch": logits_of(model, tokens)}
        report_tuning(path, args.trials)
        autotune.swap_linear(model, use="kernel")
        print(f"torch:   {tokenizer.decode(tokens[0])!r}")
        print(f"swapped: {tokenizer.decode(continuation(model, prompt)[0])!r}")
        logits["swapped"] = logits_of(model, tokens)
        report_agreement(logits, logits_of(exact, tokens))


if __name__ == "__main__":
    main()
