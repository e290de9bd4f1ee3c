name: job
backend: emulator
problems:
  - {name: qkv, m: 16, n: 256, k: 512, dtype: int8, layout_b: col, count: 2}
  - {m: 24, n: 96, k: 200, dtype: int8, scale: channel, token_scale: true, bias: fp32, relu: true}
search: {trials: 2}
