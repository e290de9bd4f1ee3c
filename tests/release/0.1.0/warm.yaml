name: warm
backend: emulator
l2: warm
problems: [{m: 32, n: 128, k: 128, dtype: bf16}]
search: {trials: 2}
