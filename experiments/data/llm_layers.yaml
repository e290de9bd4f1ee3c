# The linear layers of two served models, as W8A8 with per-channel and per-token scales on NZ weights.
# `count` is the number of layers that call each GEMM.
chip: Ascend910B3
l2: served  # as inside a model: weights from HBM, activations in L2

x-w8a8: &w8a8
  m: [1, 16, 64, 256, 1024, 4096]
  dtype: int8
  out_dtype: bf16
  layout_b: nz
  scale: channel
  token_scale: true

# Eight routed experts to a card, as with expert parallelism over 32 cards. The library's grouped
# call takes only bf16 scales for a bf16 output.
x-experts: &experts {groups: 8, scale_dtype: bf16}

problems:
  # Llama 3 8B: 32 layers, hidden size 4096, MLP 14336, 32 heads of 128 and 8 for K and V.
  - {<<: *w8a8, name: llama8b.qkv, n: 6144, k: 4096, count: 32}
  - {<<: *w8a8, name: llama8b.o, n: 4096, k: 4096, count: 32}
  - {<<: *w8a8, name: llama8b.gate_up, n: 28672, k: 4096, count: 32}
  - {<<: *w8a8, name: llama8b.down, n: 4096, k: 14336, count: 32}

  - {<<: *w8a8, name: llama8b_tp8.qkv, n: 768, k: 4096, count: 32}
  - {<<: *w8a8, name: llama8b_tp8.o, n: 4096, k: 512, count: 32}
  - {<<: *w8a8, name: llama8b_tp8.gate_up, n: 3584, k: 4096, count: 32}
  - {<<: *w8a8, name: llama8b_tp8.down, n: 4096, k: 1792, count: 32}

  # DeepSeek-V3: hidden size 7168, 128 heads, latent ranks 1536 and 512; 3 dense layers with an
  # MLP of 18432, and 58 with one shared and 256 routed experts of 2048.
  - {<<: *w8a8, name: deepseek.qkv_a, n: 2112, k: 7168, count: 61}   # every shard holds it whole
  - {<<: *w8a8, name: deepseek.q_b, n: 24576, k: 1536, count: 61}
  - {<<: *w8a8, name: deepseek.kv_b, n: 32768, k: 512, count: 61}
  - {<<: *w8a8, name: deepseek.o, n: 7168, k: 16384, count: 61}
  - {<<: *w8a8, name: deepseek.gate_up, n: 36864, k: 7168, count: 3}
  - {<<: *w8a8, name: deepseek.down, n: 7168, k: 18432, count: 3}
  - {<<: *w8a8, name: deepseek.shared_gate_up, n: 4096, k: 7168, count: 58}
  - {<<: *w8a8, name: deepseek.shared_down, n: 7168, k: 2048, count: 58}
  - {<<: [*experts, *w8a8], name: deepseek.experts_gate_up, n: 4096, k: 7168, count: 58}
  - {<<: [*experts, *w8a8], name: deepseek.experts_down, n: 7168, k: 2048, count: 58}

  - {<<: *w8a8, name: deepseek_tp8.q_b, n: 3072, k: 1536, count: 61}
  - {<<: *w8a8, name: deepseek_tp8.kv_b, n: 4096, k: 512, count: 61}
  - {<<: *w8a8, name: deepseek_tp8.o, n: 7168, k: 2048, count: 61}
  - {<<: *w8a8, name: deepseek_tp8.gate_up, n: 4608, k: 7168, count: 3}
  - {<<: *w8a8, name: deepseek_tp8.down, n: 7168, k: 2304, count: 3}
  - {<<: *w8a8, name: deepseek_tp8.shared_gate_up, n: 512, k: 7168, count: 58}
  - {<<: *w8a8, name: deepseek_tp8.shared_down, n: 7168, k: 256, count: 58}

search: {trials: 24, seed: 0}
