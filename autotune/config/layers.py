"""The GEMMs of one step of a model on one card, as vllm-ascend 0.35 calls them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, NamedTuple

from autotune.config.checkpoint import MOST_LAYERS, Checkpoint
from autotune.errors import UserError
from autotune.space import Problem
from autotune.space.listing import LARGEST_DECODE, Use, config_text, entries_of
from autotune.space.tensor import ceil_div, round_up

_VOCABULARY_PADDING = 64
_QUANTISED = {"dtype": "int8", "layout_b": "nz", "scale": "channel", "token_scale": True}
_INT4 = _QUANTISED | {"weight_dtype": "int4", "scale_dtype": "uint64", "group_list": "counts"}


class Layer(NamedTuple):
    name: str
    problem: Problem
    other_ranks: bool = False


@dataclass
class Deployment:
    checkpoint: Checkpoint
    tp: int = 1
    ep: int = 1  # 1: each card holds a slice of every expert
    quant: str | None = None
    chip: str | None = None

    def __post_init__(self) -> None:
        self._left_out: dict[str, str] = {}  # by layer: why no kernel can be its call

    def step_sizes(self, longest: int = 4096) -> list[int]:
        """A winner serves the M down to half of its own, and that of 16 all below it. But experts
        have several rows for each token."""
        sizes = (2**power for power in range(15) if self._experts or not 0 < power < 4)
        return [size for size in sizes if size < longest] + [longest]

    def config_text(self, sizes: Sequence[int], **settings: str | None) -> str:
        lines = [
            (layer.problem, Use(layer.name, count, tokens, layer.other_ranks))
            for tokens in sorted(set(sizes))
            for layer, count in Counter(self.step(tokens)).items()
        ]
        heading = f"The GEMMs of {self.checkpoint.source} on one card, with TP {self.tp}"
        heading += f" and EP {self.ep}." if self.ep > 1 else "."
        notes = [heading, "`count` is the calls in one step of `step` tokens, or else of `m`."]
        settings |= {"chip": self.chip, "l2": "served"}
        return config_text(entries_of(lines), notes + self.doubts(), **settings)

    def doubts(self) -> list[str]:
        """Of the steps that were listed."""
        return self._doubts_on_types() + [
            f"{name} is left out, since no kernel takes it ({why}). Its width on a card depends "
            "on --tp and --ep."
            for name, why in self._left_out.items()
        ]

    def _doubts_on_types(self) -> list[str]:
        model = self.checkpoint
        if self.quant and (model.description or model.ignored):
            described, sizes = replace(self, quant=None), (1, LARGEST_DECODE + 1)
            if any(set(described.step(m)) != set(self.step(m)) for m in sizes):
                return [
                    f"The checkpoint gives some layers other types than {self.quant}, so they will "
                    "not find their winners. Leave --quant out to follow the checkpoint."
                ]
        if not (self.quant or model.description or model.declared()):
            return [
                f"The checkpoint's quantization_config has no kernels here, so {model.dtype} was "
                "assumed. Give --quant for the weights that you serve."
            ]
        return []

    def step(self, tokens: int) -> Iterator[Layer]:
        model = self.checkpoint
        if self.ep > 1 and not self._experts:
            raise UserError(f"ep: {model.source} has no experts; leave --ep out")
        for index in range(model.size("num_hidden_layers", most=MOST_LAYERS)):
            attention = self._latent if model.family == "deepseek_v3" else self._attention
            yield from attention(f"model.layers.{index}.self_attn.", tokens)
            if self._is_sparse(index):
                yield from self._moe(f"model.layers.{index}.", tokens)
            else:
                yield from self._mlp(f"model.layers.{index}.mlp.", tokens, "intermediate_size")
        vocabulary = round_up(model.size("vocab_size"), _VOCABULARY_PADDING)
        n = self._shard("vocab_size, padded to 64,", vocabulary)
        rows = tokens if tokens <= LARGEST_DECODE else 1  # only a prompt's last token has logits
        yield Layer(
            "lm_head", self._gemm(model.described("lm_head") or "none", rows, n, self._width)
        )

    @property
    def _width(self) -> int:
        return self.checkpoint.size("hidden_size")

    @property
    def _experts(self) -> int:
        if self.checkpoint.family in ("llama", "qwen2", "qwen3"):
            return 0
        return self.checkpoint.size("n_routed_experts", "num_experts", "num_local_experts")

    def _is_sparse(self, index: int) -> bool:
        model = self.checkpoint
        if model.family == "deepseek_v3":
            is_late = index >= model.size("first_k_dense_replace", default=0)
            return is_late and index % model.size("moe_layer_freq", default=1) == 0
        dense = model.config.get("mlp_only_layers")
        is_due = (index + 1) % model.size("decoder_sparse_step", default=1) == 0
        return bool(self._experts) and is_due and not (isinstance(dense, list) and index in dense)

    def _shard(self, what: str, size: int, flag: str = "tp") -> int:
        cards = self.tp if flag == "tp" else self.ep
        if size % cards:
            fitting = ", ".join(str(each) for each in range(1, 65) if size % each == 0)
            raise UserError(
                f"{flag}: {what} is {size}, which {cards} cards cannot share; "
                f"give --{flag} one of {fitting}"
            )
        return size // cards

    def _scheme(self, layer: str, is_expert: bool = False) -> str:
        model = self.checkpoint
        if not self.quant and model.description:
            return model.described(layer) or "none"
        if not self.quant and model.ignores(layer):
            return "none"
        scheme = self.quant or model.declared() or "none"
        # Experts have no static scheme, and beside int4 experts the other layers stay int8.
        is_dynamic = scheme == ("w8a8_static" if is_expert else "w4a8") and self._experts
        return "w8a8" if is_dynamic else scheme

    def _gemm(self, scheme: str, m: int, n: int, k: int, has_bias: bool = False) -> Problem:
        dtype = self.checkpoint.dtype
        fields: dict[str, Any] = {"out_dtype": dtype, "bias": dtype if has_bias else None}
        if scheme == "none":
            fields |= {"dtype": dtype, "layout_b": "col"}
        elif scheme == "w8a16":
            fields |= {"dtype": dtype, "weight_dtype": "int8", "weight_offset": True}
            fields |= {"layout_b": "nz", "bias": has_bias and {"bf16": "fp32"}.get(dtype, dtype)}
        elif scheme == "w8a8":
            fields |= _QUANTISED | {"scale_dtype": self._dynamic_scale}
        elif scheme == "w8a8_static":
            fields |= _QUANTISED | {"token_scale": False, "bias": "int32"}
            fields["scale_dtype"] = "fp32" if dtype == "bf16" else "uint64"
        else:  # it is called as a grouped GEMM with one group, and its bias is added afterwards
            fields |= _INT4 | {"groups": 1, "bias": None}
            fields["layout_b"] = "row" if k % 16 or n % 64 else "nz"
        if scheme != "none" and 1 in (n, k):
            fields["layout_b"] = "row"
        return Problem(m=m, n=n, k=k, **fields)

    @property
    def _dynamic_scale(self) -> str:
        return "bf16" if self.checkpoint.dtype == "bf16" else "fp32"

    def _column(self, name: str, layer: str, *sizes: int, has_bias: bool = False) -> Layer:
        """`layer` is the checkpoint's name for it, or for the first of the weights fused in it."""
        m, n, k = sizes
        return Layer(name, self._gemm(self._scheme(layer), m, n, k, has_bias))

    def _row(
        self, name: str, layer: str, m: int, k: int, has_bias: bool = False
    ) -> Iterator[Layer]:
        """The cards' results are summed, so only rank 0 adds the bias."""
        yield (first := self._column(name, layer, m, self._width, k, has_bias=has_bias))
        if first.problem.bias and self.tp > 1:
            yield Layer(name, replace(first.problem, bias=None), other_ranks=True)

    def _attention(self, prefix: str, m: int) -> Iterator[Layer]:
        model = self.checkpoint
        heads = model.size("num_attention_heads")
        shared = model.size("num_key_value_heads", default=heads)
        depth = model.size("head_dim", default=self._width // heads)
        own = self._shard("num_attention_heads", heads)
        own_shared = self._shard("num_key_value_heads", shared) if self.tp % shared else 1
        is_biased = bool(model.config.get("attention_bias")) and model.family != "mixtral"
        has_bias = is_biased or model.family.startswith("qwen2")
        n = (own + 2 * own_shared) * depth
        yield self._column("qkv_proj", prefix + "q_proj", m, n, self._width, has_bias=has_bias)
        has_bias = is_biased and model.family == "llama"
        yield from self._row("o_proj", prefix + "o_proj", m, own * depth, has_bias)

    def _latent(self, prefix: str, m: int) -> Iterator[Layer]:
        """DeepSeek's multi-head latent attention."""
        size, dtype, width = self.checkpoint.size, self.checkpoint.dtype, self._width
        heads = self._shard("num_attention_heads", size("num_attention_heads"))
        plain, rotary, value = map(size, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
        rank, query = size("kv_lora_rank"), plain + rotary
        if query_rank := size("q_lora_rank", default=0):
            n = query_rank + rank + rotary
            yield self._column("fused_qkv_a_proj", prefix + "q_a_proj", m, n, width)
            yield self._column("q_b_proj", prefix + "q_b_proj", m, heads * query, query_rank)
        else:
            yield self._column("q_proj", prefix + "q_proj", m, heads * query, width)
            yield self._column("kv_a_proj", prefix + "kv_a_proj_with_mqa", m, rank + rotary, width)
        if m > LARGEST_DECODE:
            yield Layer("kv_b_proj", self._gemm("none", m, heads * (plain + value), rank))
        else:  # kv_b_proj's two halves move to the query and to the output
            both: dict[str, Any] = {"m": m, "dtype": dtype, "batch": heads}
            yield Layer("k_up_proj", Problem(n=rank, k=plain, interleave_a=query, **both))
            yield Layer("v_up_proj", Problem(n=value, k=rank, interleave_c=value, **both))
        yield from self._row("o_proj", prefix + "o_proj", m, heads * value)

    def _mlp(self, prefix: str, m: int, key: str, copies: int = 1) -> Iterator[Layer]:
        inner = self._shard(key, self.checkpoint.size(key) * copies)
        has_bias = bool(self.checkpoint.config.get("mlp_bias"))
        sizes = m, 2 * inner, self._width
        yield self._column("gate_up_proj", prefix + "gate_proj", *sizes, has_bias=has_bias)
        yield from self._row("down_proj", prefix + "down_proj", m, inner, has_bias)

    def _moe(self, prefix: str, m: int) -> Iterator[Layer]:
        model = self.checkpoint
        router = self._gemm("none", m, self._experts, self._width)
        if model.dtype == "bf16" and model.family != "qwen2_moe":
            router = replace(router, out_dtype="fp32")
        yield Layer("router", router)
        if model.family == "mixtral":
            yield from self._routed(
                prefix + "block_sparse_moe.experts.0.w1", m, "intermediate_size"
            )
            return
        yield from self._routed(prefix + "mlp.experts.0.gate_proj", m, "moe_intermediate_size")
        if copies := model.size("n_shared_experts", default=0):
            yield from self._shared(
                prefix + "mlp.shared_experts.", m, "moe_intermediate_size", copies
            )
        elif model.size(key := "shared_expert_intermediate_size", default=0):
            yield from self._shared(prefix + "mlp.shared_expert.", m, key)
            yield Layer("shared_gate", self._gemm("none", m, 1, self._width))

    def _shared(self, prefix: str, m: int, key: str, copies: int = 1) -> Iterator[Layer]:
        is_dynamic = self._scheme(prefix + "gate_proj") == "w8a8"
        for name, problem, other_ranks in self._mlp(prefix, m, key, copies):
            # The activation's op applies the scales, at the widths that it takes.
            if is_dynamic and name == "gate_up_proj" and problem.n >= 128 and not problem.n % 64:
                problem = Problem(m=m, n=problem.n, k=problem.k, dtype="int8", layout_b="nz")
            yield Layer(f"shared_{name}", problem, other_ranks)

    def _routed(self, layer: str, tokens: int, key: str) -> Iterator[Layer]:
        dtype, inner = self.checkpoint.dtype, self.checkpoint.size(key)
        inner = inner if self.ep > 1 else self._shard(key, inner)
        both, scheme = self._load(tokens), self._scheme(layer, is_expert=True)
        gate_up: dict[str, Any] = {"swiglu": True, "token_quant": True}
        down: dict[str, Any] = {"out_dtype": dtype, "scale_dtype": self._dynamic_scale}
        if scheme == "none":
            both, gate_up, down = both | {"dtype": dtype}, {}, {}
        elif scheme == "w4a8":
            both, down = both | _INT4, {"out_dtype": "bf16"}
        elif scheme == "w8a8":
            both, gate_up = both | _QUANTISED, gate_up | {"group_list": "ends"}
        else:
            raise UserError(f"{self.checkpoint.source}: vllm-ascend has no {scheme} experts")
        gate_up |= {"n": 2 * inner, "k": self._width}
        down |= {"n": self._width, "k": inner}
        for name, fields in (("experts_gate_up", gate_up), ("experts_down", down)):
            try:
                yield Layer(name, Problem(**both | fields))
            except UserError as error:
                self._left_out[name] = str(error)

    def _load(self, tokens: int) -> dict[str, Any]:
        """The buffer, and what falls on it if each token picks its experts at random."""
        if self.ep > 1 and self.ep % self.tp:
            raise UserError(
                f"ep: vLLM spreads the experts over all cards, TP x DP, so it cannot be {self.ep} "
                f"with TP {self.tp}; give --ep a multiple of {self.tp}, or leave it out"
            )
        picked = self.checkpoint.size("num_experts_per_tok", most=self._experts)
        own = self._shard("the number of experts", self._experts, "ep")
        arriving, chance = tokens * max(self.ep // self.tp, 1), picked / self._experts
        mean = arriving * chance
        live = max(round(own * mean), 1)
        active = min(max(round(own * (1 - (1 - chance) ** arriving)), 1), live)
        busiest = mean + NormalDist().inv_cdf(0.5 ** (1 / own)) * (mean * (1 - chance)) ** 0.5
        rows, listed = arriving * picked, "counts"  # every card gathers all tokens
        is_a3 = self.ep > 1 and "_93" in (self.chip or "")
        if tokens <= LARGEST_DECODE and (is_a3 or (self.ep >= 16 and own <= 24)):  # MC2
            rows, listed = ceil_div(tokens, self.tp) * self.ep * min(own, picked), "ends"
        elif is_a3:  # all-to-all: the buffer holds just the live rows, which vary
            rows = ceil_div(5 * live, 4)
        imbalance = max(round(round(busiest) * active / live, 1), 1)
        load = {"live_rows": live, "active_groups": active, "imbalance": imbalance}
        return {"m": rows, "groups": own, "group_list": listed} | load
