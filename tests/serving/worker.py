"""Loads checkpoints as one card's worker of a vLLM server does, and runs their GEMM layers.

Each argument is a checkpoint's folder with a job.json, and gets a seen.json. Importing vLLM takes
many seconds, so each job is a fork.
"""

import json
import logging
import multiprocessing
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import torch

from tests.serving import absent

# isort: split
from vllm import config as configs
from vllm.distributed import parallel_state
from vllm.model_executor import utils as executor_utils
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.model_loader import dummy_loader, get_model
from vllm.model_executor.models import registry
from vllm.model_executor.models.transformers import base
from vllm.plugins import load_general_plugins
from vllm_ascend import ascend_config, ascend_forward_context, utils
from vllm_ascend.distributed import parallel_state as ascend_state

from autotune.ops import watch
from autotune.runtime.launch import Launcher

TOKENS = 16
registry._run_in_subprocess = lambda work: work()
# These two cannot handle a tensor subclass, which the stand-in's are.
base.init_on_device_without_buffers = nullcontext
executor_utils._in_own_storage = lambda old, new, *_, **__: new
utils._CUSTOM_OP_ENABLED = True


def load_weights(loader, model, model_config):
    """Small whole numbers and halves, so that all kernels give the same bits."""
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        values = torch.randint(-2, 3, weight.shape, generator=generator)
        is_scale = "scale" in name and "bias" not in name
        values = torch.full(weight.shape, 2**-6) if is_scale else values * ("offset" not in name)
        weight.data.copy_((values / (1 + weight.is_floating_point())).to(weight.dtype))


def configured(folder, tp):
    model = configs.ModelConfig(
        str(folder), skip_tokenizer_init=True, enforce_eager=True, max_model_len=TOKENS
    )
    return configs.VllmConfig(
        model_config=model,
        load_config=configs.LoadConfig(load_format="dummy"),
        scheduler_config=configs.SchedulerConfig(
            TOKENS, False, max_num_batched_tokens=TOKENS, max_num_seqs=TOKENS
        ),
        parallel_config=configs.ParallelConfig(
            tensor_parallel_size=tp,
            enable_expert_parallel=model.is_moe,
            distributed_executor_backend="external_launcher",
        ),
    )


def loaded(config, rank):
    torch.npu.config.allow_internal_format = True  # as vllm-ascend's model runner does
    dummy_loader.DummyModelLoader.load_weights = load_weights
    utils.register_ascend_customop(config)
    ascend_config.init_ascend_config(config)
    cards = absent.group(config.parallel_config.tensor_parallel_size, rank)
    parallel_state._TP = parallel_state._EP = ascend_state._MC2 = cards
    for name in ("_PP", "_DP", "_DCP", "_PCP", "_WORLD"):
        setattr(parallel_state, name, absent.group(1, 0))
    ascend_forward_context.set_mc2_tokens_capacity(config, TOKENS, 1)
    return get_model(vllm_config=config)


def step(model):
    """All but attention itself and the norms."""

    def rows(width):
        values = torch.randint(-4, 5, (TOKENS, width), generator=torch.Generator().manual_seed(0))
        return (values / 8).bfloat16().to("npu")

    width = model.config.hidden_size
    for layer in model.model.layers:
        linears = [x for x in layer.self_attn.children() if isinstance(x, LinearBase)]
        if latent := getattr(layer.self_attn, "mla_attn", None):
            heads = latent.mla_attn.impl
            linears = [heads.fused_qkv_a_proj, heads.o_proj]
            yield heads._q_proj_and_k_up_proj(rows(heads.q_lora_rank))[0]
            yield heads._v_up_proj(rows(heads.num_heads * heads.kv_lora_rank))
        for linear in linears:
            result = linear(rows(getattr(linear, "input_size_per_partition", linear.input_size)))
            yield result[0] if isinstance(result, tuple) else result
        yield (getattr(layer, "mlp", None) or layer.block_sparse_moe)(rows(width))
    yield model.compute_logits(rows(width))


def work(folder):
    job = json.loads((folder / "job.json").read_text())
    os.environ.update(job["environment"])
    sys.path[:0] = filter(None, [os.environ.get("FIRST_PATH")])
    seen = {"log": [], "called": [], "launched": 0}
    handler = logging.Handler()
    handler.emit = lambda record: seen["log"].append([record.levelname, record.getMessage()])
    logging.getLogger("vllm.autotune").addHandler(handler)
    load_general_plugins()
    config, call = configured(folder, job["tp"]), Launcher.__call__

    def spy(self, *arguments):
        seen["launched"] += 1
        return call(self, *arguments)

    with configs.set_current_vllm_config(config):
        model = loaded(config, job["rank"])
        Launcher.__call__ = spy
        context = ascend_forward_context.set_ascend_forward_context
        watch.add(
            lambda found: seen["called"].append(
                found if isinstance(found, str) else found.to_dict()
            )
        )
        with torch.inference_mode(), context(None, config, TOKENS):
            outputs = list(step(model))
    torch.npu.synchronize()
    torch.save([x.host.clone() for x in outputs], folder / "outputs.pt")
    (folder / "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    import_module("torch._inductor.compile_fx")  # once, and not in every fork
    for name in sys.argv[1:]:
        child = multiprocessing.get_context("fork").Process(target=work, args=[Path(name)])
        child.start()
        child.join()
        assert not child.exitcode, name
