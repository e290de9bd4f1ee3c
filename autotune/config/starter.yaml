# Tune with `autotune search` and this file's name. `autotune schema` describes every key.
name: starter
# chip: Ascend910B3  # by default the card's, and without a card this one
backend: auto        # the card if there is one, else the emulator, whose times are estimates

problems:            # C[m, n] = A[m, k] @ B[k, n]; a list for m, n or k means each of them
  - {m: [16, 128], n: 1024, k: 2048, dtype: int8, layout_b: col}
  # - {m: 512, n: 4096, k: 4096, dtype: fp16, count: 64}   # count: calls in your model
  # - {csv: shapes.csv, dtype: bf16}                       # a file with M, N and K columns

# space:             # a knob left out takes its whole legal range
#   block_m: [16, 64, 128]

search:
  trials: 16         # per problem; `seconds` works too
  seed: 0
