problems: {name: lm_head, m: 4096, n: 152064, k: 8192, dtype: bf16, layout_b: col}
