# Tunes a TileLang-Ascend kernel: on a card if there is one, else on the emulator.
# See docs/own-kernels.md. TL_ROOT is TileLang's checkout, or its installed package's folder.
name: tilelang_gemm
kernel: tilelang_gemm.py:gemm
include:
  - $TL_ROOT/src
  - $TL_ROOT/3rdparty/catlass/include
  - $TL_ROOT/3rdparty/shmem/include  # only a card needs these two
  - $TL_ROOT/3rdparty/shmem/src/device
problems: {m: 16, n: 8192, k: 8191, dtype: fp16}
space:
  block_M: 16
  block_N: [64, 128, 256]
  K_L1: [64, 128, 256]  # 256 with block_N 256 overflows L0B: TileLang is silent, the search is not
  stages: [1, 2]
search: {trials: 18}
