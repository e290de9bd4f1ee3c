# Tunes a Triton kernel with 2-bit weights. With TRITON_INTERPRET=1 it is only checked, on the CPU.
# See docs/own-kernels.md.
name: triton_packed
kernel: triton_packed.py:gemm
problems: {m: 2, n: 1024, k: 4096, dtype: int8}
space:
  block_m: [16, 64]
  block_n: [32, 64, 128]
  block_k: [64, 128, 256, 512]
  # Add your compiler's options: on Triton-Ascend, graph_optimize_rule_mask: [0, 255, 256, 511].
search: {trials: 24, seed: 0}
