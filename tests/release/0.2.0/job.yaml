name: experts
backend: emulator
l2: served
problems:
  - {name: down, count: 4, step: 2, m: 16, n: 64, k: 64, dtype: bf16, groups: 4, group_list: counts,
     live_rows: 6, active_groups: 3, batch_invariant: true}
search: {trials: 2}
