"""What a checkpoint's small files say about its model. No weight is read."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.config.document import read_text
from autotune.errors import UserError
from autotune.space.options import Choice, spelt, whole_number
from autotune.space.tensor import MAX_EXTENT

# transformers' `model_type` for each architecture, and the name that people know.
FAMILIES = {
    "LlamaForCausalLM": ("llama", "Llama"),
    "Qwen2ForCausalLM": ("qwen2", "Qwen2"),
    "Qwen2MoeForCausalLM": ("qwen2_moe", "Qwen2-MoE"),
    "Qwen3ForCausalLM": ("qwen3", "Qwen3"),
    "Qwen3MoeForCausalLM": ("qwen3_moe", "Qwen3-MoE"),
    "MixtralForCausalLM": ("mixtral", "Mixtral"),
    "DeepseekV3ForCausalLM": ("deepseek_v3", "DeepSeek-V3"),
}
QUANT = Choice(
    "How the weights are quantised. Default: as the checkpoint says.",
    spelt("w8a8_static", none="float bf16 fp16", w8a8="w8a8_dynamic", w4a8="w4a8_dynamic"),
)
OTHER_WAYS = (
    "Start the server once with AUTOTUNE_VLLM=1 and AUTOTUNE_RECORD=shapes.yaml, or give "
    "`autotune init` the Ascend profiler's kernel_details.csv."
)
MOST_LAYERS = 1000

_CONFIG, _DESCRIPTION = "config.json", "quant_model_description.json"
_MAX_DESCRIPTION_BYTES = 2**27  # it has several lines for each expert of each layer
# ModelSlim's names. The mixed scheme is static only on a node that does nothing but decode.
_SCHEMES = {"FLOAT": "none", "W8A8": "w8a8_static", "W8A8_DYNAMIC": "w8a8", "W8A8_MIX": "w8a8"}
_SCHEMES |= {"W4A8_DYNAMIC": "w4a8", "W8A16": "w8a16"}


@dataclass
class Checkpoint:
    source: str  # as the user named it
    config: dict[str, Any]
    description: dict[str, Any] = field(default_factory=dict)  # ModelSlim's type of each weight

    def __post_init__(self) -> None:
        self.family = self._family()

    def _family(self) -> str:
        """vLLM goes by the architecture, which several model types may share."""
        listed, kind = self.config.get("architectures"), self.config.get("model_type")
        first = listed[0] if listed and isinstance(listed, list) else None
        for architecture, (family, _) in FAMILIES.items():
            if first == architecture or (not first and str(kind).lower() == family):
                return family
        known = ", ".join(name for _, name in FAMILIES.values())
        raise UserError(
            f"{self.source}: the layers of {first or kind or 'this model'!s:.80} are not known, "
            f"only those of {known}. {OTHER_WAYS}"
        )

    def size(self, *keys: str, default: int | None = None, most: int = MAX_EXTENT) -> int:
        """The first of these keys that has a value."""
        for key in keys:
            if self.config.get(key) is not None:
                low = 0 if default == 0 else 1
                return whole_number(f"{self.source}: {key}", self.config[key], low, most)
        if default is None:
            raise UserError(f"{self.source}: {_CONFIG} has no {keys[0]}; add it there")
        return default

    @property
    def dtype(self) -> str:
        """vLLM serves fp32 weights in bf16."""
        named = self.config.get("dtype") or self.config.get("torch_dtype")
        return "fp16" if str(named).removeprefix("torch.") in ("float16", "half") else "bf16"

    def described(self, layer: str) -> str | None:
        """The scheme that ModelSlim's description gives this layer."""
        scheme = self.description.get(f"{layer}.weight")
        if scheme is not None and str(scheme) not in _SCHEMES:
            raise UserError(f"{self.source}: {layer} is {scheme!s:.40}, which has no kernel here")
        return _SCHEMES.get(scheme) if scheme else None

    @cached_property
    def ignored(self) -> list[str]:
        """The layers that compressed-tensors leaves in floats: names, and patterns after `re:`."""
        declared = self.config.get("quantization_config")
        listed = declared.get("ignore") if isinstance(declared, dict) else None
        return [str(each) for each in listed] if isinstance(listed, list) else []

    def ignores(self, layer: str) -> bool:
        try:
            patterns = (each[3:] for each in self.ignored if each.startswith("re:"))
            return layer in self.ignored or any(re.match(each, layer) for each in patterns)
        except re.error as error:
            raise UserError(f"{self.source}: a pattern in `ignore` is not valid: {error}") from None

    def declared(self) -> str | None:
        """The scheme of config.json's `quantization_config`; None if it is none of ours."""
        if not (declared := self.config.get("quantization_config")):
            return "none"
        with suppress(AttributeError, LookupError, TypeError, ValueError):  # not compressed-tensors
            groups = list(declared["config_groups"].values())
            bits, inputs = min(g["weights"]["num_bits"] for g in groups), "input_activations"
            if all((g[inputs]["type"], g[inputs]["num_bits"]) == ("int", 8) for g in groups):
                is_dynamic = groups[0][inputs].get("dynamic")
                return {4: "w4a8", 8: "w8a8" if is_dynamic else "w8a8_static"}[bits]
        return None


def read_checkpoint(model: str) -> Checkpoint:
    """From a folder, a config.json, or the name of a model on the Hugging Face hub."""
    path = Path(os.path.expanduser(model))  # noqa: PTH111 (pathlib's raises on an unknown ~user)
    if os.path.exists(path):  # noqa: PTH110 (and so it does on too long a name)
        config = path / _CONFIG if path.is_dir() else path
        description: Path | None = config.with_name(_DESCRIPTION)
    elif re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", model) and not model.lower().endswith(".json"):
        config, description = _download(model)
    else:
        raise UserError(f"model: there is no folder or file {model}")
    if not config.exists():
        raise UserError(f"model: {model} holds no {_CONFIG}")
    is_described = description and description.exists()
    types = _read_json(description, _MAX_DESCRIPTION_BYTES) if description and is_described else {}
    return Checkpoint(model, _read_json(config), types)


def _read_json(path: Path, *limit: int) -> dict[str, Any]:
    try:
        found = json.loads(read_text(path, *limit))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON: {error}") from None
    if not isinstance(found, dict):
        raise UserError(f"{path}: expected keys and values, as in a model's {_CONFIG}")
    return found


def _download(name: str) -> tuple[Path, Path | None]:
    from huggingface_hub import hf_hub_download

    try:
        config = Path(hf_hub_download(name, _CONFIG))
    except Exception as error:  # whatever the hub's client or the network raises
        reason = " ".join(str(error).split())[:300]
        raise UserError(
            f"model: {name} is no folder here, and the hub did not give its {_CONFIG}. Download "
            f"that file and name it, or set HF_ENDPOINT to a mirror. Its client said: {reason}"
        ) from None
    with suppress(OSError):  # few checkpoints have one
        return config, Path(hf_hub_download(name, _DESCRIPTION))
    return config, None
