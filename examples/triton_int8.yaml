# Tunes a Triton kernel of your own, on whatever device torch has. See docs/own-kernels.md.
name: triton_int8
kernel: triton_int8.py:gemm
problems:
  - {m: [128, 1024], n: 4096, k: 4096, dtype: int8, layout_b: col}
  - {m: 16, n: 8192, k: 8192, dtype: int8, layout_b: col}
space:
  block_m: [16, 32, 64, 128]
  block_n: [32, 64, 128, 256]
  block_k: [64, 128, 256]
  group_m: [1, 8]
  # For CUDA. On Triton-Ascend, put its options here instead, such as multibuffer: [true, false].
  num_warps: [4, 8]
  num_stages: [3, 4, 5]
search: {trials: 57, seed: 0}  # a tenth of the 576 configs
