"""vLLM's own plugin loader and model loader, and vllm-ascend's own layers, on the stand-in card."""

import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from autotune import Problem, best_config
from autotune.config import load
from tests import standin
from tests.cli.running import run
from tests.ops.support import CANN, tuned
from tests.serving.models import TINY, checkpoint, description
from tests.wheels import vllm_folder

DYNAMIC, STATIC, INT4 = "W8A8_DYNAMIC", "W8A8", "W4A8_DYNAMIC"
# A model, its types by ModelSlim's names, and by the flag's.
SERVED = {"dense": ("llama", [], "none"), "moe": ("qwen3_moe", [DYNAMIC], "w8a8")}
KINDS = SERVED | {
    "biased": ("qwen2", [DYNAMIC], "w8a8"),
    "static": ("qwen2", [STATIC], "w8a8_static"),
    "int4": ("qwen3", [INT4], "w4a8"),
    "int4 experts": ("qwen3_moe", [DYNAMIC, INT4], "w4a8"),
    "mixtral": ("mixtral", [], "none"),
    "deepseek": ("deepseek_v3", [DYNAMIC], "w8a8"),
}


class Jobs:
    def __init__(self, root, patch):
        self.root, self.patch, self.written = root, patch, {}

    def add(self, name, kind, rank=0, **environment):
        """Returns what `--model` writes. Until the next job, winners go to this one's home."""
        family, types, quant = KINDS[kind]
        config, folder = TINY[family], self.root / name
        checkpoint(folder, config, description(config, *types) if types else None)
        self.patch.setenv("AUTOTUNE_HOME", str(folder / "home"))
        environment = {"AUTOTUNE_VLLM": "1", "AUTOTUNE_HOME": str(folder / "home")} | environment
        job = {"tp": 2, "rank": rank, "environment": environment}
        (folder / "job.json").write_text(json.dumps(job))
        flags = [
            "--tp",
            2,
            "--quant",
            quant,
            "--m",
            16,
            *["--ep", 2] * ("num_experts_per_tok" in config),
        ]
        run("init", folder / "job.yaml", "--model", folder, *flags)
        self.written[name] = load(folder / "job.yaml").problems
        return [entry.problem for entry in self.written[name]]

    def seen(self, name):
        found = SimpleNamespace(**json.loads((self.root / name / "seen.json").read_text()))
        found.called = Counter(Problem(**fields) for fields in found.called)
        found.outputs = torch.load(self.root / name / "outputs.pt")
        found.text = "\n".join(line for _, line in found.log)
        return found


def tune(problem, **fields):
    tuned(problem, best_config(problem).schedule, **fields)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    root = tmp_path_factory.mktemp("vllm")
    with pytest.MonkeyPatch.context() as patch:
        jobs = Jobs(root, patch)
        for kind in KINDS:
            jobs.add(kind, kind, AUTOTUNE_VLLM_CONFIG=str(root / kind / "loaded.yaml"))
        jobs.add("rank 1", "static", rank=1)
        for kind in SERVED:
            for problem in jobs.add(f"{kind}, tuned", kind):
                tune(problem)
            tune(Problem(m=16, n=24, k=40))  # of some other model
        home = str(root / "moe, tuned" / "home")
        jobs.add("off", "moe", AUTOTUNE_HOME=home, AUTOTUNE_VLLM="")
        (newer := root / "newer" / "vllm_ascend-9.0.dist-info").mkdir(parents=True)
        (newer / "METADATA").write_text("Name: vllm-ascend\nVersion: 9.0\n")
        jobs.add("unknown", "moe", AUTOTUNE_HOME=home, FIRST_PATH=str(newer.parent))
        qkv, out, router, *_ = jobs.add("missed", "moe")
        tune(replace(qkv, scale_dtype="fp32"))
        tune(out, library_us=9.0)
        tune(router, origin="estimated", toolchain="emulator", library_us=None)
    environment = os.environ | standin.install(root / "cann", CANN) | {"HOME": str(root)}
    environment["PYTHONPATH"] += os.pathsep + str(vllm_folder())
    environment |= {"VLLM_PLUGINS": "ascend,autotune", "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
    command = [sys.executable, "-m", "tests.serving.worker", *(root / x for x in jobs.written)]
    subprocess.run(command, env=environment, cwd=Path(__file__).parents[2], check=True)
    return jobs


@pytest.mark.skipif(sys.version_info < (3, 11), reason="vLLM needs Python 3.11")
def test_the_plugin_on_vllms_own_layers(jobs):
    """One test, since each of xdist's processes would start the fixture again."""
    for check in CHECKS:
        check(jobs)


def the_layers_call_what_model_wrote(jobs):
    for kind in KINDS:
        listed = [(e.problem.at(e.problem.m), use) for e in jobs.written[kind] for use in e.uses]
        counts = sum(
            (Counter({x: use.count}) for x, use in listed if not use.other_ranks), Counter()
        )
        assert jobs.seen(kind).called == counts, kind
        loaded = load(jobs.root / kind / "loaded.yaml").problems
        assert set(jobs.written[kind]) <= set(loaded), kind
    others = {e.problem for e in jobs.written["static"] if e.uses[0].other_ranks}
    assert jobs.seen("rank 1").called.keys() - jobs.seen("static").called.keys() == others != set()


def each_call_launches_its_winner(jobs):
    for kind in SERVED:
        library, ours = jobs.seen(kind), jobs.seen(f"{kind}, tuned")
        assert (library.launched, ours.launched) == (0, ours.called.total())
        assert ours.text.count(" serves ") == len(ours.log) == len(ours.called)
        for got, right in zip(ours.outputs, library.outputs, strict=True):
            assert right.abs().max() > 0
            torch.testing.assert_close(got, right, rtol=0, atol=right.abs().max().item() / 64)


def only_the_models_kernels_are_compiled(jobs):
    needed = {entry.problem for kind in SERVED for entry in jobs.written[kind]}
    assert len((jobs.root / "cann" / "compiled.log").read_text().splitlines()) == len(needed)


def it_says_once_why_the_library_runs(jobs):
    seen = jobs.seen("missed")
    assert (seen.launched, len(seen.log)) == (0, len(seen.called))
    for reason in (
        "tuned with fp32 scales, called with bf16",
        "at least as fast",
        "only estimated",
    ):
        assert seen.text.count(reason) == 1


def it_stays_off(jobs):
    off, unknown = jobs.seen("off"), jobs.seen("unknown")
    assert (off.launched, off.log, unknown.launched) == (0, [], 0)
    [(level, line)] = unknown.log
    assert level == "WARNING" and "this is 9.0" in line


CHECKS = (
    the_layers_call_what_model_wrote,
    each_call_launches_its_winner,
    only_the_models_kernels_are_compiled,
    it_says_once_why_the_library_runs,
    it_stays_off,
)
