"""The library's calls with SwiGLU or quantised weights: passes on the vector cores, around a
product that one of its plain kernels stands for.

The passes follow vllm-ascend's csrc/gmm/ at 182b75ea84, and the *_msd.h kernels of
hicann/ops-transformer at c29bc1069d32, gmm/grouped_matmul/.
"""

from dataclasses import replace

from autotune.library.kernel import Finish, Kernel
from autotune.space import Problem
from autotune.space.tensor import ceil_div


def product_of(problem: Problem) -> Problem:
    """One that moves the same bytes through the cube, in the same number of Mmads."""
    if problem.swiglu:
        out_dtype = "bf16" if problem.dtype == "int8" else problem.dtype
        plain = {"swiglu": False, "swiglu_limit": 0, "token_quant": False, "ldc": None}
        problem = replace(problem, out_dtype=out_dtype, interleave_c=None, **plain)  # type: ignore[arg-type]
    if not problem.weight_dtype:
        return problem
    # A becomes two rows of the weights' own type. Two int4 along K cost what one int8 does.
    return Problem(
        m=2 * problem.m,
        n=problem.n,
        k=ceil_div(problem.k, 8 // problem.b_dtype.bits),
        dtype="int8",
        out_dtype="bf16",
        layout_b=problem.layout_b,
        groups=problem.groups,
        live_rows=problem.live_rows and 2 * problem.live_rows,
        active_groups=sum(map(bool, problem.group_rows())) if problem.groups else None,
        imbalance=problem.imbalance,
        scale="channel",
    )


def around(kernel: Kernel, problem: Problem) -> Kernel:
    if problem.weight_dtype:
        kernel = replace(kernel, converted="a", vector_cores=2)
        kernel = kernel.noting("an int8 product of twice the rows stands for its split of A")
    if problem.scale_k:
        kernel = kernel.noting("its stores for each group of scales are left out")
    if not problem.swiglu:
        return kernel
    if not (problem.groups and problem.token_quant):
        kernel = kernel.noting("it runs SwiGLU as another kernel, whose launch is left out")
    finish = kernel.finish if kernel.finish in (Finish.CAST, Finish.REDUCE) else Finish.GATE
    return replace(kernel, finish=finish, vector_cores=2).noting("SwiGLU follows the whole product")
