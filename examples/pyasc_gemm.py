"""A pyasc GEMM in fp16, printed as Ascend C so that it can be checked and tuned with no card.

It needs `pip install pyasc pybind11` and the vendor's Matmul headers: see docs/own-kernels.md.
"""

import sys

import asc
from asc.codegen.function_visitor import CodegenOptions
from asc.codegen.specialization import Specialization
from asc.runtime.compiler import CompileOptions, Compiler
from asc.runtime.jit import MockTensor

CORES = 20
# pyasc adds a last argument, for cross-core flags. In cube-only mode any address will do.
LAUNCHER = """
extern "C" int gemm_launch(void* stream, int64_t m, uint8_t* a, uint8_t* b, uint8_t* c) {
    kernel<<<%d, nullptr, stream>>>((half*)a, (half*)b, (half*)c, (uint64_t*)a);
    return 0;
}
"""


@asc.jit
def kernel(
    a: asc.GlobalAddress,
    b: asc.GlobalAddress,
    c: asc.GlobalAddress,
    m: asc.ConstExpr[int],
    n: asc.ConstExpr[int],
    k: asc.ConstExpr[int],
    tile_m: asc.ConstExpr[int],
    tile_n: asc.ConstExpr[int],
    step: asc.ConstExpr[int],
):
    tiling = asc.adv.TCubeTiling(
        m=m, n=n, k_a=k, k_b=k, single_core_m=tile_m, single_core_n=tile_n, single_core_k=k,
        base_m=tile_m, base_n=tile_n, base_k=64, step_m=1, step_n=1, step_k_a=step, step_k_b=step,
        depth_a1=2 * step, depth_b1=2 * step, db_l0a=2, db_l0b=2, db_l0c=1, used_core_num=CORES,
    )  # fmt: skip
    matrix = asc.adv.MatmulType(asc.TPosition.GM, asc.CubeFormat.ND, asc.half)
    matmul = asc.adv.Matmul(matrix, matrix, matrix, matmul_config=asc.adv.get_mdl_config())
    asc.adv.register_matmul(asc.TPipe(), c, matmul, tiling)  # cube-only mode uses no workspace
    gm_a, gm_b, gm_c = asc.GlobalTensor(), asc.GlobalTensor(), asc.GlobalTensor()
    gm_a.set_global_buffer(a)
    gm_b.set_global_buffer(b)
    gm_c.set_global_buffer(c)
    across = (n + tile_n - 1) // tile_n
    for tile in range(asc.get_block_idx(), (m + tile_m - 1) // tile_m * across, CORES):
        row = tile // across * tile_m
        column = tile % across * tile_n
        rows = tile_m if row + tile_m <= m else m - row
        columns = tile_n if column + tile_n <= n else n - column
        matmul.set_single_shape(rows, columns, k)
        matmul.set_tensor_a(gm_a[row * k :])
        matmul.set_tensor_b(gm_b[column:])
        matmul.iterate_all(gm_c[row * n + column :])
    matmul.end()


class Printer(Compiler):
    """pyasc's passes, without its search for CANN."""

    def __init__(self) -> None:
        self.options = CompileOptions(matmul_cube_only=True)


def gemm(m: int, n: int, k: int, tile_m: int = 128, tile_n: int = 256, step: int = 4) -> str:
    pointer = kernel.get_arg_type(MockTensor(asc.half))
    sizes = {"m": m, "n": n, "k": k, "tile_m": tile_m, "tile_n": tile_n, "step": step}
    constants = {name: asc.ConstExpr(size) for name, size in sizes.items()}
    arguments = Specialization(dict.fromkeys("abc", pointer), constants)
    module = kernel._run_codegen(arguments, CodegenOptions())
    Printer().run_passes(module)
    return Printer.run_translation(module) + LAUNCHER % CORES


if __name__ == "__main__":
    print(gemm(*map(int, sys.argv[1:])))
