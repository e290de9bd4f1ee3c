"""The vector cores copy an operand with an awkward row stride into contiguous panels."""

from autotune.codegen import ir
from autotune.codegen.core import UB, Core
from autotune.codegen.ir import Expr, at, pure
from autotune.codegen.tile import Panels, TileContext
from autotune.space.dtype import INT8
from autotune.space.plan import Side
from autotune.space.tensor import ceil_div

SLOTS = 4
SLOT_BYTES = 32 * 1024  # holds the longest row that an L1 tile can have


def repack(core: Core, tile: TileContext, sides: list[Side], index: Expr, cores: Expr) -> None:
    memory = core.local("ubRepack", UB, INT8, SLOTS * SLOT_BYTES)
    ring = core.ring("repack", SLOTS, "MTE2", "MTE3")
    for side in sides:
        tensor, dtype, letter = tile.tensors[side.name], side.dtype, side.name.upper()
        staging = core.view(f"ubRepack{letter}", memory, dtype)
        slot_size = core.constant(f"REPACK_{letter}_SIZE", dtype.elements(SLOT_BYTES))
        panels = Panels.of(side, tensor)
        (rows, cols), width = tensor.stored_shape, panels.width
        height = core.constant(f"REPACK_{letter}_ROWS", SLOT_BYTES // dtype.nbytes(width))
        width, pitch = core.constant(f"PANEL_{letter}_WIDTH", width), tile.pitch(tensor)
        core.comment(f"Repack {letter} into contiguous panels.")
        across = core.let("across", ceil_div(cols, width))
        down = core.let("down", ceil_div(rows, height))
        with core.loop("piece", tensor.count * down * across, index, cores) as piece:
            matrix = core.let("matrix", piece // (down * across)) if tensor.count > 1 else 0
            row = core.let("row", piece // across % down * height)
            col = core.let("col", piece % across * width)
            count = core.let("rows", ir.minimum(height, rows - row))
            nbytes = core.let("bytes", dtype.nbytes(ir.minimum(width, cols - col)))
            source = matrix * tensor.matrix_stride + row * pitch + col
            with core.stage("repack", SLOTS) as slot:
                staged = at(staging, slot * slot_size)
                with core.write(ring, slot):
                    gaps = (dtype.nbytes(pitch) - nbytes, width // dtype.c0 - ceil_div(nbytes, 32))
                    gm = at(core.gm(side.name, dtype), source)
                    core.call("CopyIn", staged, gm, pure("MakeCopyExtParams", count, nbytes, *gaps))
                with core.read(ring, slot):
                    packed = core.gm(f"packed{letter}", dtype)
                    target = at(packed, panels.offset(matrix, row, col))
                    core.call(
                        "DataCopyPad",
                        target,
                        staged,
                        pure("MakeCopyExtParams", 1, dtype.nbytes(count * width), 0, 0),
                    )
    core.add(ir.barrier("repacked"))
    core.reuse(UB)
