"""An int8 GEMM in Triton, for `autotune search examples/triton_int8.yaml`."""

import triton
import triton.language as tl


def gemm(a, b, c, *, block_m, block_n, block_k, group_m, **options):
    """Writes a @ b into c. Other knobs, such as num_warps, go to the compiler."""
    (m, k), n = a.shape, b.shape[1]
    grid = (triton.cdiv(m, block_m) * triton.cdiv(n, block_n),)
    strides = (*a.stride(), *b.stride(), *c.stride())
    # Returning the compiled kernel lets the tuner see which knobs change the binary.
    return kernel[grid](a, b, c, m, n, k, *strides, block_m, block_n, block_k, group_m, **options)


# fmt: off
@triton.jit
def kernel(
    a, b, c, m, n, k,
    a_row, a_col, b_row, b_col, c_row, c_col,
    block_m: tl.constexpr, block_n: tl.constexpr, block_k: tl.constexpr, group_m: tl.constexpr,
):
    # fmt: on
    # Tiles go down bands of group_m rows, so that those running together share operands in L2.
    per_band = group_m * tl.cdiv(n, block_n)
    band, place = tl.program_id(0) // per_band, tl.program_id(0) % per_band
    height = tl.minimum(tl.cdiv(m, block_m) - band * group_m, group_m)
    rows = ((band * group_m + place % height) * block_m + tl.arange(0, block_m)).to(tl.int64)
    cols = (place // height * block_n + tl.arange(0, block_n)).to(tl.int64)
    depth = tl.arange(0, block_k)

    a += rows[:, None] * a_row + depth[None, :] * a_col
    b += depth[:, None] * b_row + cols[None, :] * b_col
    total = tl.zeros((block_m, block_n), tl.int32)
    for start in range(0, k, block_k):
        inside = depth < k - start
        left = tl.load(a, mask=(rows[:, None] < m) & inside[None, :], other=0)
        right = tl.load(b, mask=inside[:, None] & (cols[None, :] < n), other=0)
        total = tl.dot(left, right, total, out_dtype=tl.int32)
        a += block_k * a_col
        b += block_k * b_row

    c += rows[:, None] * c_row + cols[None, :] * c_col
    tl.store(c, total, mask=(rows[:, None] < m) & (cols[None, :] < n))
