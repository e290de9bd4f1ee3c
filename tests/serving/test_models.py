"""`init --model`. test_plugin.py holds what it writes against vllm-ascend's own layers."""

import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from autotune import Problem
from autotune.config import load
from autotune.ops.kernels import covers
from tests.cli.running import run
from tests.serving.models import DEEPSEEK_V3, LLAMA_8B, QWEN3_30B, TINY, checkpoint, description


@pytest.fixture
def init(tmp_path):
    def written(config, *flags, described=None):
        (path := tmp_path / "job.yaml").unlink(missing_ok=True)
        run("init", path, "--model", checkpoint(tmp_path / "model", config, described), *flags)
        return load(path).problems

    return written


def by_name(entries):
    return {use.name: (e.problem, use.count) for e in entries for use in e.uses}


def shapes(entries):
    return {name: (problem.shape, count) for name, (problem, count) in by_name(entries).items()}


def test_a_dense_model_is_fused_and_sharded(init):
    assert shapes(init(LLAMA_8B, "--tp", 16, "--m", 32)) == {
        "qkv_proj": ("32x512x4096", 32),  # each card has a copy of one of the 8 heads of K and V
        "o_proj": ("32x4096x256", 32),
        "gate_up_proj": ("32x1792x4096", 32),
        "down_proj": ("32x4096x896", 32),
        "lm_head": ("32x8016x4096", 1),
    }


def test_experts_have_their_buffer_and_their_load(init):
    found = by_name(init(QWEN3_30B, "--tp", 4, "--ep", 4, "--quant", "W8A8", "--m", 32))
    both = {"m": 256, "groups": 32, "live_rows": 64, "active_groups": 28, "imbalance": 2.2}
    both |= {"dtype": "int8", "layout_b": "nz", "scale": "channel", "token_scale": True}
    down = {"group_list": "counts", "out_dtype": "bf16", "scale_dtype": "bf16"}
    assert found["experts_down"] == (Problem(n=2048, k=768, **both, **down), 48)
    assert found["experts_gate_up"][0] == Problem(
        n=1536, k=2048, swiglu=True, token_quant=True, **both
    )
    sliced = by_name(init(QWEN3_30B, "--tp", 4, "--m", 32))["experts_down"][0]
    assert (sliced.shape, sliced.groups, sliced.live_rows) == ("256x2048x192", 128, None)


def test_deepseek_differs_between_decode_and_prefill(init):
    flags = "--tp", 8, "--ep", 16, "--quant", "w8a8", "--m"
    decode, prefill = (by_name(init(DEEPSEEK_V3, *flags, m)) for m in (32, 4096))
    assert decode.keys() ^ prefill.keys() == {"k_up_proj", "v_up_proj", "kv_b_proj"}
    assert (decode["down_proj"][1], decode["experts_down"][1]) == (3, 58)
    lists = [each["experts_down"][0].group_list for each in (decode, prefill)]
    assert (lists, prefill["lm_head"][0].m) == (["ends", "counts"], 1)


def test_only_rank_0_adds_the_bias_of_a_summed_layer(init):
    entries = init(LLAMA_8B, "--tp", 2, "--quant", "w8a8_static", "--m", 1)
    found = [(e.problem.bias, e.uses[0].other_ranks) for e in entries if e.names == ("o_proj",)]
    assert found == [("int32", False), (None, True)]


def test_the_checkpoint_tells_its_types_unless_the_flag_does(init, tmp_path):
    config = TINY["llama"]
    described = description(config, "W8A8") | {"model.layers.1.mlp.down_proj.weight": "FLOAT"}
    entries = init(config, "--m", 1, described=described)
    found = [(e.problem.dtype, e.weight) for e in entries if e.names == ("down_proj",)]
    assert found == [("int8", 1), ("bf16", 1)]
    assert by_name(init(config, "--quant", "w8a8"))["o_proj"][0].token_scale
    assert "will not find their winners" in (tmp_path / "job.yaml").read_text()


def test_compressed_tensors_tells_them_too(init):
    inputs = {"type": "int", "num_bits": 8, "dynamic": True}
    groups = {"group_0": {"weights": {"num_bits": 8}, "input_activations": inputs}}
    declared = TINY["llama"] | {"quantization_config": {"config_groups": groups}}
    assert init(declared) == init(TINY["llama"], "--quant", "w8a8")
    declared["quantization_config"]["ignore"] = ["lm_head", "re:.*down_proj"]
    types = {name: problem.dtype for name, (problem, _) in by_name(init(declared)).items()}
    assert (types["down_proj"], types["o_proj"]) == ("bf16", "int8")


def test_every_decode_step_has_a_winner_for_its_experts(init):
    entries = init(QWEN3_30B, "--tp", 4, "--ep", 4, "--quant", "w8a8")
    tuned = [entry.problem.m for entry in entries if entry.names == ("experts_down",)]
    assert all(any(covers(m, 8 * tokens) for m in tuned) for tokens in range(1, 257))


def test_experts_that_no_kernel_takes_are_named_and_the_rest_is_written(init, tmp_path):
    found = by_name(init(QWEN3_30B, "--tp", 8, "--quant", "w4a8", "--m", 1))
    assert "experts_gate_up" not in found and {"experts_down", "o_proj"} < found.keys()
    assert "experts_gate_up is left out" in (tmp_path / "job.yaml").read_text()


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ({"model_type": "gpt2"}, [], "gpt2 are not known, only those of Llama.*AUTOTUNE_RECORD"),
        (LLAMA_8B, ["--tp", 3], "num_attention_heads is 32.*give --tp one of 1, 2, 4"),
        (LLAMA_8B, ["--ep", 2], "has no experts"),
        (QWEN3_30B, ["--tp", 4, "--ep", 2], "a multiple of 4"),
        (QWEN3_30B, ["--ep", 3], "experts is 128"),
        (LLAMA_8B, ["--quant", "w4a4"], "did you mean 'w4a8'"),
        (LLAMA_8B | {"hidden_size": "wide"}, [], "hidden_size: expected a whole number"),
        (LLAMA_8B | {"vocab_size": None}, [], "has no vocab_size"),
        (LLAMA_8B | {"num_hidden_layers": 10**9}, [], "num_hidden_layers"),
        ([1], [], "expected keys and values"),
    ],
)
def test_a_refusal_says_what_to_do(tmp_path, config, flags, message):
    path = tmp_path / "job.yaml"
    done = run("init", path, "--model", checkpoint(tmp_path, config), *flags, status=2)
    assert re.search(message, done.output) and not path.exists()


def test_the_shipped_config_is_what_the_command_writes(init):
    shipped = load(Path(__file__).parents[2] / "configs" / "llm_w8a8.yaml")
    assert shipped.problems == init(LLAMA_8B, "--quant", "w8a8")


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        is_found = self.path == "/lab/tiny/resolve/main/config.json"
        body = json.dumps(TINY["llama"]).encode()
        self.send_response(200 if is_found else 404)
        headers = {"ETag": '"1"', "X-Repo-Commit": "0" * 40, "Content-Length": len(body)}
        for name, value in (headers if is_found else {"X-Error-Code": "EntryNotFound"}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body * (is_found and self.command == "GET"))

    do_GET = do_HEAD


def test_a_hub_name_needs_only_the_config(init, tmp_path):
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {name: x for name, x in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "*"}
        environment |= {"HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, "-m", "autotune", "init", tmp_path / "hub.yaml", "--model"]
        missing, _ = (
            subprocess.run([*command, name], env=environment, capture_output=True, text=True)
            for name in ("lab/other", "lab/tiny")
        )
        hub.shutdown()
    assert missing.returncode == 2 and "Download that file" in missing.stderr
    assert load(tmp_path / "hub.yaml").problems == init(TINY["llama"])
