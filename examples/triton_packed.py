"""An int8 GEMM in Triton whose weights are packed four to a byte.

For `autotune search examples/triton_packed.yaml`. Its pointers live through two nested loops, a
form that a rule of Triton-Ascend has miscompiled.
"""

import torch
import triton
import triton.language as tl

import autotune


def pack(b):
    """(K, N) in -2..1 to (K / 4, N). Bits 2i and 2i + 1 hold the i-th quarter of K."""
    padded = torch.nn.functional.pad(b, (0, 0, 0, -len(b) % 4))
    first, second, third, fourth = (padded & 3).chunk(4)
    return (first | second << 2 | third << 4 | fourth << 6).contiguous()


@autotune.operand("b", prepare=pack, bounds=(-2, 1))
def gemm(a, b, c, *, block_m, block_n, block_k, **options):
    """Writes a @ b into c, with b as `pack` returns it. Other knobs go to the compiler."""
    (m, k), (quarter, n) = a.shape, b.shape
    grid = (triton.cdiv(m, block_m), triton.cdiv(n, block_n))
    strides = (*a.stride(), *c.stride())
    return kernel[grid](a, b, c, m, n, k, quarter, *strides, block_m, block_n, block_k, **options)


# fmt: off
@triton.jit
def kernel(
    a, b, c, m, n, k: tl.constexpr, quarter: tl.constexpr,
    a_row, a_col, c_row, c_col,
    block_m: tl.constexpr, block_n: tl.constexpr, block_k: tl.constexpr,
):
    # fmt: on
    rows = (tl.program_id(0) * block_m + tl.arange(0, block_m)).to(tl.int64)
    cols = (tl.program_id(1) * block_n + tl.arange(0, block_n)).to(tl.int64)
    depth = tl.arange(0, block_k)

    # Rows and columns past the edge wrap round, so only K needs a mask.
    a += (rows % m)[:, None] * a_row + depth[None, :] * a_col
    b += depth[:, None] * n + (cols % n)[None, :]
    total = tl.zeros((block_m, block_n), tl.int32)
    for field in range(4):
        next_a, next_b = a, b
        for start in range(0, quarter, block_k):
            inside = depth < tl.minimum(quarter, k - field * quarter) - start
            left = tl.load(next_a, mask=inside[None, :], other=0)
            packed = tl.load(next_b, mask=inside[:, None], other=0)
            right = (((packed >> 2 * field) & 3) ^ 2) - 2  # two bits, and their sign
            total = tl.dot(left, right.to(tl.int8), total, out_dtype=tl.int32)
            next_a += block_k * a_col
            next_b += block_k * n
        a += quarter * a_col

    c += rows[:, None] * c_row + cols[None, :] * c_col
    tl.store(c, total, mask=(rows[:, None] < m) & (cols[None, :] < n))
