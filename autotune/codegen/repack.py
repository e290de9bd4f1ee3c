"""The vector cores copy an operand with an awkward row stride into contiguous panels."""

from autotune.codegen import ir
from autotune.codegen.ir import Expr, at, pure
from autotune.codegen.rings import Core
from autotune.codegen.tile import Frame, Panels
from autotune.space.plan import Side
from autotune.space.tensor import ITEM_BYTES, ceil_div

SLOTS = 4
SLOT_BYTES = 32 * 1024  # holds the longest row that an L1 tile can have


def repack(core: Core, frame: Frame, sides: list[Side], index: Expr, cores: Expr) -> None:
    dtype = frame.plan.problem.dtype
    size = ITEM_BYTES[dtype]
    staging = core.local("ubRepack", "ub", dtype, SLOTS * SLOT_BYTES // size)
    ring = core.ring("repack", SLOTS, "MTE2", "MTE3")
    for side in sides:
        tensor = frame.tensors[side.name]
        panels = Panels.of(side, tensor)
        (rows, cols), width = tensor.stored_shape, panels.width
        height = SLOT_BYTES // (width * size)
        core.comment(f"Repack {side.name.upper()} into panels of {width} columns.")
        across = core.let("across", ceil_div(cols, width))
        down = core.let("down", ceil_div(rows, height))
        with core.loop("piece", tensor.count * down * across, index, cores) as piece:
            matrix = core.let("matrix", piece // (down * across)) if tensor.count > 1 else 0
            row = core.let("row", piece // across % down * height)
            col = core.let("col", piece % across * width)
            count = core.let("rows", ir.smaller(height, rows - row))
            nbytes = core.let("bytes", ir.smaller(width, cols - col) * size)
            source = matrix * tensor.matrix_stride + row * tensor.pitch + col
            with core.turn("repack", SLOTS) as slot:
                staged = at(staging, slot * (SLOT_BYTES // size))
                with core.write(ring, slot):
                    gaps = (tensor.pitch * size - nbytes, width * size // 32 - ceil_div(nbytes, 32))
                    gm = at(core.gm(side.name, dtype), source)
                    core.call("CopyIn", staged, gm, pure("Rows", count, nbytes, *gaps))
                with core.read(ring, slot):
                    packed = core.gm(f"packed{side.name.upper()}", dtype)
                    target = at(packed, panels.offset(matrix, row, col))
                    core.call(
                        "DataCopyPad", target, staged, pure("Rows", 1, count * width * size, 0, 0)
                    )
    core.add(ir.meeting("repacked"))
    core.reuse("ub")
