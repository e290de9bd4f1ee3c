name: gemm_fp16

problems:
  - {m: [1, 16, 128, 1024], n: 4096, k: 4096, dtype: fp16, layout_b: col}
  - {m: 2048, n: 2048, k: 2048, dtype: fp16}
  - {m: 256, n: 512, k: 8192, dtype: fp16}      # few tiles and a deep K
  - {m: 1000, n: 3000, k: 1001, dtype: fp16}    # ragged in every dimension

search: {trials: 24, seed: 0}
