name: own
kernel: own.py:gemm
problems: [{m: 32, n: 32, k: 32, dtype: fp32}]
space: {BLOCK_M: [16, 32]}
