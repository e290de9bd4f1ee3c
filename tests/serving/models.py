"""The sizes of some published models, and of tiny ones of the same kinds."""

import json


def _model(architecture, model_type, layers, hidden, heads, shared, inner, vocabulary, **more):
    return {
        "architectures": [f"{architecture}ForCausalLM"],
        "model_type": model_type,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": shared,
        "intermediate_size": inner,
        "vocab_size": vocabulary,
        "torch_dtype": "bfloat16",
        **more,
    }


def _experts(count, picked, inner, key="num_experts"):
    return {key: count, "num_experts_per_tok": picked, "moe_intermediate_size": inner}


def _latent(query, rank, plain, rotary):
    sizes = {"qk_nope_head_dim": plain, "qk_rope_head_dim": rotary, "v_head_dim": plain}
    return {"q_lora_rank": query, "kv_lora_rank": rank, "n_shared_experts": 1} | sizes


LLAMA_8B = _model("Llama", "llama", 32, 4096, 32, 8, 14336, 128256)
QWEN3_30B = _model("Qwen3Moe", "qwen3_moe", 48, 2048, 32, 4, 6144, 151936, head_dim=128)
QWEN3_30B |= _experts(128, 8, 768)
DEEPSEEK_V3 = _model("DeepseekV3", "deepseek_v3", 61, 7168, 128, 128, 18432, 129280)
DEEPSEEK_V3 |= _experts(256, 8, 2048, "n_routed_experts") | _latent(1536, 512, 128, 64)
DEEPSEEK_V3 |= {"first_k_dense_replace": 3}

_TINY = (2, 128, 4, 2, 192, 300)
TINY = {
    "llama": _model("Llama", "llama", *_TINY),
    "qwen2": _model("Qwen2", "qwen2", *_TINY),
    "qwen3": _model("Qwen3", "qwen3", *_TINY, head_dim=64),
    "qwen3_moe": _model("Qwen3Moe", "qwen3_moe", *_TINY, **_experts(8, 2, 64)),
    "mixtral": _model("Mixtral", "mixtral", *_TINY, num_local_experts=4, num_experts_per_tok=2),
    "deepseek_v3": _model("DeepseekV3", "deepseek_v3", 2, 128, 4, 4, 192, 300, n_group=1)
    | _experts(8, 2, 128, "n_routed_experts")
    | _latent(96, 64, 32, 16)
    | {"first_k_dense_replace": 1, "topk_group": 1, "topk_method": "noaux_tc"},
}


def checkpoint(folder, config, description=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if description:
        (folder / "quant_model_description.json").write_text(json.dumps(description))
    return folder


def description(config, linear, experts="W8A8_DYNAMIC"):
    """ModelSlim's, for a checkpoint whose router, lm_head and kv_b_proj stay floats."""
    types = {"model.embed_tokens.weight": "FLOAT", "lm_head.weight": "FLOAT", "version": "1.0.0"}
    attention = ("q", "k", "v", "o", "q_a", "q_b")
    mlp = ("gate_proj", "up_proj", "down_proj")
    count = config.get("num_experts") or config.get("n_routed_experts", 0)
    layers = dict.fromkeys([f"self_attn.{name}_proj" for name in attention], linear)
    layers |= {"self_attn.kv_a_proj_with_mqa": linear, "self_attn.kv_b_proj": "FLOAT"}
    layers |= {f"mlp.{part}{name}": linear for part in ("", "shared_experts.") for name in mlp}
    layers |= {f"mlp.experts.{index}.{name}": experts for index in range(count) for name in mlp}
    layers["mlp.gate"] = "FLOAT"
    for index in range(config["num_hidden_layers"]):
        types |= {f"model.layers.{index}.{name}.weight": kind for name, kind in layers.items()}
    return types
