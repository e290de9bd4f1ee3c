# Tunes Ascend C of your own, with or without a card. Each key of `space` becomes a macro.
name: queue_gemm
kernel: queue_gemm.cpp
problems:
  - {m: [16, 1024], n: 1024, k: 1024, dtype: fp16, layout_b: col}
space:
  TILE_M: [16, 32, 64, 128, 256]
  TILE_N: [32, 64, 128, 256]
  TILE_K: [128, 256, 512]
  STEP_K: [32, 64, 128]
  L1_BUFFERS: [1, 2, 3]
  L0C_BUFFERS: [1, 2]
constraints:  # the sizes of L1, L0A, L0B and L0C
  - L1_BUFFERS * (TILE_M + TILE_N) * TILE_K * 2 <= 524288
  - 2 * TILE_M * STEP_K * 2 <= 65536
  - 2 * TILE_N * STEP_K * 2 <= 65536
  - L0C_BUFFERS * TILE_M * TILE_N * 4 <= 131072
search: {trials: 24, seed: 0}
