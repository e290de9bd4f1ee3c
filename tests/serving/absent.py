"""Stands in for what vLLM finds on a server: other cards, and ops and packages that do no GEMM.

Importing it changes torch, torch_npu and the import system for good.
"""

import importlib.abc
import importlib.machinery
import sys
from unittest.mock import MagicMock

import torch
import torch_npu
from torch.utils._pytree import tree_map_only
from torch_npu import ops
from torch_npu._tensor import NpuTensor, compute

_PACKAGES = {
    "httpx",
    "watchfiles",
    "partial_json_parser",
    "openai_harmony",
    "fla_npu",
    "torchvision",
    "compressed_tensors",
    "zmq",
    "pybase64",
    "cbor2",
    "uvloop",
    "cpuinfo",
    "prometheus_client",
    "llguidance",
}
_PACKAGES |= {"xgrammar", "einops", "openai"}


def _mock(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return (
        _Class(name, (), {}) if name[0].isupper() and not name.isupper() else MagicMock(name=name)
    )


class _Class(type):
    def __get_pydantic_core_schema__(cls, *_):
        return {"type": "any"}

    def __getattr__(cls, name):
        if not name.isupper():
            raise AttributeError(name)
        return MagicMock(name=name)


class _Mocks(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        is_import = sys._getframe(2).f_code.co_name != "find_spec"  # who only asks is told no
        if is_import and (name.partition(".")[0] in _PACKAGES or name.startswith("torch_npu.")):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        module.__getattr__ = _mock


sys.meta_path.append(_Mocks())
torch_npu.__getattr__ = torch_npu.npu.__getattr__ = _mock


torch.distributed.get_rank = lambda group=None: group.rank() if group else 0
torch.accelerator.empty_cache = lambda: None


def group(size, rank):
    """Of cards that all hold what this one does."""
    return MagicMock(
        world_size=size,
        rank=rank,
        rank_in_group=rank,
        is_first_rank=True,
        is_last_rank=True,
        all_reduce=lambda x: x,
        all_gather=lambda x, dim=-1: torch.cat([x] * size, dim),
        gather=lambda x, dst, dim=-1: torch.cat([x] * size, dim),
        device_group=MagicMock(size=lambda: size, rank=lambda: rank),
    )


def _on_host(function):
    def call(*args, **keywords):
        args, keywords = tree_map_only(NpuTensor, lambda x: x.host, (args, keywords))
        return compute(lambda: function(*args, **keywords))

    setattr(torch_npu, function.__name__, call)
    return call


@_on_host
def npu_dynamic_quant(x, **_):
    scale = x.float().abs().amax(-1) / 127
    return (x / scale[..., None]).nan_to_num().round().to(torch.int8), scale


@_on_host
def npu_quantize(x, *_, **__):
    return (x * 100).round().to(torch.int8)


@_on_host
def npu_moe_gating_top_k(x, k, **_):
    weights, picked = x.float().nan_to_num().softmax(-1).topk(k)
    return weights.to(x.dtype), picked.int(), x


@_on_host
def npu_moe_init_routing_v2(x, picked, *, scale, active_expert_range, quant_mode, **_):
    first, end = active_expert_range
    own = torch.where((picked >= first) & (picked < end), picked - first, end).flatten()
    order = own.argsort(stable=True)
    rows, counts = x[order // picked.shape[1]], own.bincount(minlength=end)[: end - first]
    if quant_mode == 1:
        rows, scale = (each.host for each in npu_dynamic_quant(rows))
    elif scale is not None:
        scale = scale[order // picked.shape[1]]
    places = torch.where(own < end, order.argsort(), -1)
    return rows, places.int(), counts, scale


@_on_host
def npu_moe_token_unpermute(permuted_tokens, sorted_indices, probs):
    rows = permuted_tokens[sorted_indices].view(*probs.shape, -1) * probs[..., None]
    return torch.where(probs[..., None] > 0, rows, 0).sum(1).to(permuted_tokens.dtype)


@_on_host
def npu_dequant_swiglu_quant(x, **_):
    return tuple(each.host for each in npu_dynamic_quant(x.chunk(2, -1)[0]))


@ops.op(
    "Tensor x, Tensor weight, Tensor weight_scale, Tensor x_scale, Tensor group_list, *, "
    "Tensor? bias=None, Tensor? offset=None, float swiglu_limit=0.0",
    "(Tensor, Tensor, Tensor)",
    "_C_ascend",
)
def grouped_matmul_swiglu_quant_weight_nz(x, weight, weight_scale, x_scale, group_list):
    outputs = ops.npu_grouped_matmul_swiglu_quant_v2(
        x, [weight], [weight_scale], x_scale, group_list
    )
    return (*outputs, x_scale.new_empty(()))


@ops.op(
    "Tensor x, Tensor[] weight, Tensor[] weight_scale, Tensor x_scale, Tensor group_list, "
    "Tensor? smooth_scale=None, Tensor[]? weight_assist_matrix=None, Tensor? bias=None, "
    "int? dequant_mode=0, int? dequant_dtype=0, int? quant_mode=0, int? quant_dtype=0, "
    "bool transpose_weight=False, int group_list_type=0, int[2] tuning_config=[], "
    "float swiglu_limit=0.0",
    "(Tensor, Tensor)",
    "_C_ascend",
)
def grouped_matmul_swiglu_quant_v2(*args):
    keywords = {"weight_assist_matrix": args[6], "group_list_type": args[13]}
    return ops.npu_grouped_matmul_swiglu_quant_v2(*args[:5], **keywords)


torch.ops._C_ascend.npu_dequant_swiglu_quant = npu_dequant_swiglu_quant
_aten = torch.library.Library("aten", "IMPL")
for _name in ("arange", "arange.start", "arange.start_step"):  # they would resize a tensor
    _aten.impl(
        _name,
        lambda *a, dtype=None, **_: NpuTensor(torch.arange(*a, dtype=dtype, device="cpu")),
        "PrivateUse1",
    )
