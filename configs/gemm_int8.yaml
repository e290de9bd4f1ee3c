# int8 -> int32, with the weight stored as a linear layer keeps it (N rows of K).
name: gemm_int8

problems:
  - {m: 2, n: 1024, k: 4096, dtype: int8, layout_b: col}           # fewer tiles than cores
  - {m: 16, n: 8192, k: 8191, dtype: int8, layout_b: col}          # unaligned rows
  - {m: 128, n: 256, k: 8192, dtype: int8, layout_b: col}          # one tile and a deep K
  - {m: [128, 1024], n: 4096, k: 4096, dtype: int8, layout_b: col}

search: {trials: 24, seed: 0}
