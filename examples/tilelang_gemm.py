"""An fp16 GEMM in TileLang-Ascend, for `autotune search examples/tilelang_gemm.yaml`.

It is only lowered to Ascend C, which takes no card and no CANN.
"""

from unittest import mock

import tilelang
import tilelang.language as T

PASSES = {
    tilelang.PassConfigKey.TL_ASCEND_AUTO_SYNC: True,
    tilelang.PassConfigKey.TL_ASCEND_MEMORY_PLANNING: True,
}


def gemm(m, n, k, *, block_M, block_N, K_L1, stages):
    """Returns the Ascend C for this shape and these tiles."""
    # One pass asks whether there is a card, and plans buffers in another way if there is none.
    as_on_a_card = mock.patch("tilelang.utils.target.check_npu_availability", return_value=True)
    with as_on_a_card, tilelang.tvm.transform.PassContext(opt_level=3, config=PASSES):
        function = program(m, n, k, block_M, block_N, K_L1, stages)
        text = tilelang.lower(function, target="ascendc", platform="A2").kernel_source
    return "#define BACKEND_HYBM\n" + text  # which TileLang defines when it compiles for a card


def program(M, N, K, block_M, block_N, K_L1, stages):
    """Loads `stages` steps of K into L1, and then multiplies them."""
    across, steps = T.ceildiv(N, block_N), K // K_L1

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((K, N), "float16"),
        C: T.Tensor((M, N), "float16"),
    ):
        with T.Kernel(T.ceildiv(M, block_M) * across, is_npu=True) as (tile, _):
            row, col = tile // across * block_M, tile % across * block_N
            A_L1 = T.alloc_L1((stages, block_M, K_L1), "float16")
            B_L1 = T.alloc_L1((stages, K_L1, block_N), "float16")
            C_L0 = T.alloc_L0C((block_M, block_N), "float")

            with T.Scope("C"):
                for k in T.serial(T.ceildiv(steps, stages)):
                    for j in T.serial(stages):
                        if k * stages + j < steps:
                            T.copy(A[row, (k * stages + j) * K_L1], A_L1[j, :, :])
                            T.copy(B[(k * stages + j) * K_L1, col], B_L1[j, :, :])
                    for j in T.serial(stages):
                        if k * stages + j < steps:
                            # Python's `and` would silently drop the second condition.
                            T.gemm_v0(
                                A_L1[j, :, :], B_L1[j, :, :], C_L0, init=T.And(k == 0, j == 0)
                            )
                if K % K_L1 > 0:  # TileLang pads a short step with zeros only at a buffer's start
                    T.copy(A[row, steps * K_L1], A_L1[0, :, :])
                    T.copy(B[steps * K_L1, col], B_L1[0, :, :])
                    T.gemm_v0(A_L1[0, :, :], B_L1[0, :, :], C_L0, init=steps == 0)
                T.copy(C_L0, C[row, col])

    return main
