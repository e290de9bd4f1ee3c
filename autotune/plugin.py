"""The vLLM plugin. vLLM calls `register` in each of its processes. See docs/serving.md."""

import functools
import logging
import os
import re
from dataclasses import replace
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any

from autotune.errors import UserError
from autotune.home import write_atomically
from autotune.space.options import SWITCHES, one_of

if TYPE_CHECKING:
    from autotune.ops.substitute import Substitute

KNOWN_RELEASES = ("0.27", "0.28", "0.29", "0.30", "0.35")  # of vllm-ascend, whose ops were read

_log = logging.getLogger("vllm.autotune")  # so that vLLM's own settings apply


def register() -> None:
    if switch := os.environ.get("AUTOTUNE_VLLM", "").strip():
        _register(switch)


@functools.cache
def _register(switch: str) -> None:
    try:
        if not one_of("AUTOTUNE_VLLM", switch, SWITCHES):
            return
        _check_release()
        from autotune.ops.kernels import parse_use
        from autotune.ops.substitute import Substitute

        parse_use(None)
    except UserError as error:
        return _log.warning("ascend-autotune stays off: %s", error)
    substitute = Substitute(_log)
    substitute.start()
    loader = import_module("vllm.model_executor.model_loader.base_loader").BaseModelLoader
    load_model = loader.load_model

    @functools.wraps(load_model)
    def load_and_prepare(
        self: Any, vllm_config: Any, model_config: Any, *args: Any, **kw: Any
    ) -> Any:
        model = load_model(self, vllm_config, model_config, *args, **kw)
        try:
            _prepare(substitute, vllm_config, model_config)
        except (UserError, OSError) as error:  # each weight's first call prepares it instead
            _log.info("ascend-autotune cannot list this model's GEMMs: %s", error)
        return model

    loader.load_model = load_and_prepare


def _check_release() -> None:
    try:
        release = metadata.version("vllm-ascend")
    except metadata.PackageNotFoundError:
        raise UserError("vllm-ascend is not installed") from None
    if re.sub(r"^(\d+\.\d+).*", r"\1", release) not in KNOWN_RELEASES:
        known = ", ".join(KNOWN_RELEASES)
        raise UserError(f"it knows the releases {known} of vllm-ascend, and this is {release}")


def _prepare(substitute: "Substitute", vllm_config: Any, model_config: Any) -> None:
    """Now, since vLLM would take the memory of the kernels' checks for the model's own."""
    from autotune.config.checkpoint import Checkpoint
    from autotune.config.layers import Deployment
    from autotune.ops.inference import is_invariant
    from autotune.ops.kernels import chip_of, device_of

    parallel, device = vllm_config.parallel_config, device_of(None)
    config = model_config.hf_text_config.to_dict() | {"dtype": str(model_config.dtype)}
    description = getattr(vllm_config.quant_config, "quant_description", None)
    if not (description and any(key.endswith(".weight") for key in description)):
        description = {}
    tp, invariant = parallel.tensor_parallel_size, is_invariant(None, device)
    ep = tp * parallel.data_parallel_size if parallel.enable_expert_parallel else 1
    checkpoint = Checkpoint(model_config.model, config, description)
    deployment = Deployment(checkpoint, tp, ep, chip=chip_of(device, None))
    longest = vllm_config.scheduler_config.max_num_batched_tokens
    sizes = deployment.step_sizes(longest)
    for name, problem in dict.fromkeys(x[:2] for m in sizes for x in deployment.step(m)):
        substitute.prepare(replace(problem, batch_invariant=invariant), device, name)
    path = os.path.expanduser(os.environ.get("AUTOTUNE_VLLM_CONFIG", ""))  # noqa: PTH111
    if path and not os.path.exists(path):  # noqa: PTH110
        text = deployment.config_text(sizes, batch_invariant="true" if invariant else None)
        write_atomically(path, text.encode())
        _log.info("ascend-autotune wrote this model's GEMMs to %s", path)
