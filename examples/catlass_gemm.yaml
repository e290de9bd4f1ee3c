# Tunes a CATLASS kernel, with or without a card. Set CATLASS to your copy of it; without a card,
# install clang++ too.
name: catlass_gemm
kernel: catlass_gemm.cpp
include: [$CATLASS/include]
problems:
  - {m: 1024, n: 1024, k: 1024, dtype: fp16, layout_b: col}
space:
  TILE_M: [64, 128, 256]
  TILE_N: [64, 128, 256]
  TILE_K: [128, 256, 512]
  STEP_K: [32, 64, 128]
  UNIT_FLAG: [true, false]
  SWIZZLE: [1, 3]
constraints:  # the sizes of L1, L0A, L0B and L0C
  - 2 * (TILE_M + TILE_N) * TILE_K * 2 <= 524288
  - 2 * TILE_M * STEP_K * 2 <= 65536
  - 2 * TILE_N * STEP_K * 2 <= 65536
  - TILE_M * TILE_N * 4 <= 131072
search: {trials: 16, seed: 0}
