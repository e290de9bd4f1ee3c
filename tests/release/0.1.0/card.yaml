name: card
backend: npu
problems: [{m: 20, n: 48, k: 200, dtype: int8, layout_b: col}]
search: {trials: 2}
