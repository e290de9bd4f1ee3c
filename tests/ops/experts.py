"""torch_npu's calls as vllm-ascend makes them, each with its manual's formula in fp64."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_map_only

import autotune

M, K, N = 40, 256, 128
COUNTS = torch.tensor([3, 0, 19, 7])
LIVE = int(COUNTS.sum())
EXPERT = torch.arange(len(COUNTS)).repeat_interleave(COUNTS)  # of each live row


class Example(NamedTuple):
    function: Callable
    args: tuple
    keywords: dict
    right: torch.Tensor  # its live rows, before they are rounded or quantised

    def __call__(self):
        return self.function(*self.args, **self.keywords)

    def mapped(self, change):
        args, keywords = tree_map_only(torch.Tensor, change, (self.args, self.keywords))
        return self._replace(args=args, keywords=keywords)

    def check(self, result):
        right = self.right
        outputs = [result] if isinstance(result, torch.Tensor) else result
        got, *scales = (x.cpu()[: len(right)].double() for x in outputs)
        if scales:
            largest = right.abs().amax(1) / 127
            torch.testing.assert_close(scales[0], largest, rtol=1e-5, atol=0)
            assert (got - right / largest[:, None]).abs().max() < 0.502
        else:
            assert (got - right).abs().max() < 0.01 * right.abs().max()


def uniform(*shape, dtype=torch.float32):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(sum(shape))) + 0.5).to(dtype)


def whole(*shape, bits=8):
    generator, limit = torch.Generator().manual_seed(sum(shape)), 2 ** (bits - 1)
    return torch.randint(-limit, limit, shape, generator=generator, dtype=torch.int8)


def pack_int4(weight):
    return (weight[..., ::2] & 15 | weight[..., 1::2] << 4).view(torch.int32)


def by_expert(x, weights):
    return torch.einsum("mk,mkn->mn", x[:LIVE].double(), weights.double()[EXPERT])


def swiglu(x, limit=0):
    gate, up = x.chunk(2, -1)
    if limit:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    return torch.nn.functional.silu(gate) * up


def examples():
    x, tokens, experts = whole(M, K), uniform(M), len(COUNTS)
    w8, w4, floats = whole(experts, K, N), whole(experts, K, N, bits=4), uniform(M, K) - 1
    scale8 = (uniform(experts, N) / 4e4).bfloat16()
    w8a8 = by_expert(x, w8 * scale8.double()[:, None]) * tokens[:LIVE, None]
    grouped = {"split_item": 2, "group_type": 0, "group_list": COUNTS, "group_list_type": 1}
    quantised = grouped | {"per_token_scale": [tokens], "output_dtype": torch.bfloat16}
    fused, found = autotune.grouped_matmul_swiglu_quant, {}

    def add(name, function, right, *args, **keywords):
        found[name] = Example(function, args, keywords, right)

    def add_grouped(name, right, x, weight, **keywords):
        add(name, autotune.grouped_matmul, right, [x], weight, **grouped | keywords)

    a, w16, bias = floats.bfloat16(), (w8 / 128).bfloat16(), uniform(experts, N)
    right = by_expert(a, w16) + bias[EXPERT]
    add_grouped("bf16", right, a, [w16.mT.contiguous().mT], bias=[bias])
    ends = {"group_list": COUNTS.cumsum(0), "group_list_type": 0}
    add_grouped("bf16, listed", right, a, list(w16.clone()), bias=list(bias), **ends)
    add_grouped("W8A8", w8a8, x, [w8], scale=[scale8], tuning_config=[2], **quantised)
    add_grouped("W8A8, listed", w8a8, x, list(w8), scale=list(scale8), **quantised)
    add_grouped("int32", by_expert(x, w8), x, [w8], output_dtype=torch.int32)
    add("W8A8, fused", fused, swiglu(w8a8), x, [w8], [scale8.float()], tokens, COUNTS.cumsum(0))
    add(
        "W8A8, fused, listed, limited",
        fused,
        swiglu(w8a8, 1.5),
        *(x, list(w8), list(scale8), tokens, COUNTS),
        group_list_type=1,
        swiglu_limit=1.5,
    )
    for rows, name in ((1, "W4A8"), (2, "W4A8 by groups")):
        scale = uniform(experts, rows, N) / 3e3
        weights = w4 * scale.double().repeat_interleave(K // rows, 1)
        assist, bits = 8 * weights.sum(1).float(), scale.view(torch.int32).long()
        right = by_expert(x, weights) * tokens[:LIVE, None]
        add_grouped(name, right, x, [pack_int4(w4)], scale=[bits], bias=[assist], **quantised)
        add(
            f"{name}, fused",
            fused,
            swiglu(right),
            *(x, [pack_int4(w4)], [bits.squeeze(1)], tokens, COUNTS),
            weight_assist_matrix=[assist],
            dequant_mode=rows - 1,
            group_list_type=1,
        )
    deep, w4, scale = whole(5, 512), whole(512, N, bits=4), uniform(2, N) / 3e3
    weights = w4 * scale.double().repeat_interleave(256, 0)
    add(
        "W4A8 without groups",
        autotune.quant_matmul,
        deep.double() @ weights * tokens[:5, None],
        *(deep, pack_int4(w4), scale.view(torch.int32).long()),
        offset=8 * weights.sum(0).float(),
        pertoken_scale=tokens[:5, None],
        output_dtype=torch.float16,
        group_sizes=[0, 0, 256],
    )

    scale, offset = (uniform(experts, N) / 100).bfloat16(), (4 * uniform(experts, N)).bfloat16()
    weights = (w8 + offset.double()[:, None]) * scale[:, None]
    keywords = {"antiquant_scale": [scale], "antiquant_offset": [offset]}
    add_grouped("W8A16 with groups", by_expert(a, weights), a, [w8], **keywords)
    alone = autotune.weight_quant_matmul
    right = a.double() @ weights[0] + bias[0]
    add("W8A16", alone, right, a, w8[0], scale[0], offset[0], bias=bias[0])
    a, one = floats.half(), torch.tensor([[0.01]]).half()
    right = a.double() @ (w8[0] + 300 * one.double()) * one
    add("W8A16, one scale", alone, right, a, w8[0].T.contiguous().T, one, 300 * one)
    w4, scale = whole(K, N, bits=4), uniform(3, N, dtype=torch.float16)
    right = a.double() @ (w4 * scale.double().repeat_interleave(96, 0)[:K])
    add("W4A16 by groups", alone, right, a, pack_int4(w4), scale, antiquant_group_size=96)
    return found


EXAMPLES = examples()
