"""The vector cores' program: repack operands, finish whole tiles, and sum split ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from autotune.codegen import ir
from autotune.codegen.core import UB, Core
from autotune.codegen.epilogue import Epilogue, literal
from autotune.codegen.ir import Expr, Stmt, at
from autotune.codegen.tile import Panels, TileContext, sums_pitch
from autotune.space.plan import REPACK_BYTES, REPACK_SLOTS, Plan, Side, Store
from autotune.space.tensor import INT8, ceil_div

CHUNK = 8192  # accumulators in one UB slot
MAX_ROWS = 128  # a row is one repeat of a vector call, of 255 at most


class Vector:
    def __init__(self, core: Core, plan: Plan) -> None:
        self.plan, self.core = plan, core
        self.tile = TileContext(self.core, plan)
        self.dtype = plan.problem.acc_dtype
        self.pitch, self.most_rows = self.tile.sums_pitch, min(CHUNK // sums_pitch(plan), MAX_ROWS)
        self.chunk = core.constant("CHUNK", CHUNK, "sums in one slot of UB")
        self.chunk_rows = core.constant("CHUNK_ROWS", self.most_rows)
        self.index = self.core.given("vector", 0, 2 * plan.chip.cores)
        self.cores = 2 * self.tile.cores

    def build(self) -> Stmt:
        plan, core = self.plan, self.core
        if sides := [side for side in (plan.a, plan.b) if side.is_repacked]:
            repack(core, self.tile, sides, self.index, self.cores)
        if plan.vector_writes_c:
            self.sums = core.local("ubIn", UB, self.dtype, 2 * CHUNK)
            self.ring = core.ring("in", 2, "MTE2", "V")
            self.epilogue = Epilogue(core, self.tile, self.most_rows)
        if Store.HANDOFF in plan.stores:
            self._finish_whole_tiles()
        if Store.REDUCE in plan.stores:
            self._sum_split_tiles()
        return core.finish()

    @contextmanager
    def _loaded(self, pointer: str, offset: Expr, rows: Expr, copies: Expr = 1) -> Iterator[Expr]:
        """Brings the same rows of `copies` consecutive workspace tiles into UB, back to back."""
        core, nbytes = self.core, self.dtype.nbytes(rows * self.pitch)
        with core.stage("in", self.ring.slots) as slot:
            with core.write(self.ring, slot):
                is_one = ir.constant(copies) == 1
                gap = 0 if is_one else self.dtype.nbytes(self.tile.sums_size) - nbytes
                source = at(core.gm(pointer, self.dtype), offset)
                target = at(self.sums, slot * self.chunk)
                core.copy("CopyIn", target, source, copies, nbytes, (gap, 0))
            with core.read(self.ring, slot):
                yield slot * self.chunk

    def _finish_whole_tiles(self) -> None:
        core, tile = self.core, self.tile
        core.comment("Each of a cube core's two vector cores finishes half the rows of its tiles.")
        with core.loop("i", core.given("scheduler.whole")) as i:
            tile.locate("At", i)
            height = tile.size(self.plan.left)
            share = core.let("share", ceil_div(height, 2))
            begin = core.let("begin", self.index % 2 * share)
            end = core.let("end", ir.minimum(height, begin + share))
            with (
                self.epilogue.columns(),
                core.mark("handoff", value=i),
                core.loop("row", end, begin, self.chunk_rows) as row,
            ):
                rows = core.let("rows", ir.minimum(self.chunk_rows, end - row))
                start = tile.handoff_slot(i) * self.tile.sums_size + row * self.pitch
                with self._loaded("handoff", start, rows) as offset:
                    self.epilogue.finish(self.sums, offset, row, rows)

    def _sum_split_tiles(self) -> None:
        core, tile, left = self.core, self.tile, self.plan.left
        most = max(self.most_rows // 2, 1)
        total = core.local("ubTotal", UB, self.dtype, most * sums_pitch(self.plan))
        tiles = core.given("scheduler.split")
        core.add(ir.barrier("summed"))
        core.comment(
            "The split tiles are cut into bands of rows, so that every vector core has one."
        )
        extent = tile.m if left is self.plan.a else tile.constants["N"]
        tallest = tile.constants["TILE_M" if left is self.plan.a else "TILE_N"]
        height = core.let("height", ir.minimum(tallest, extent))
        per_tile = core.let("perTile", ir.maximum(self.cores // ir.maximum(tiles, 1), 1))
        band = core.let("band", ir.maximum(ir.minimum(ceil_div(height, per_tile), most), 1))
        bands = core.let("bands", ceil_div(height, band))
        with core.loop("piece", tiles * bands, self.index, self.cores) as piece:
            tile.locate("Split", piece // bands)
            row = core.let("row", piece % bands * band)
            with core.when(row < tile.size(left)), self.epilogue.columns():
                rows = core.let("rows", ir.minimum(band, tile.size(left) - row))
                self._sum(total, row, rows, self.chunk_rows // band)
                self.epilogue.finish(total, 0, row, rows)

    def _sum(self, total: Expr, row: Expr, rows: Expr, at_once: Expr) -> None:
        """Adds in a fixed order, so that a float result is the same on every launch."""
        core, sharers = self.core, self.tile.sharers
        count, at_once = core.let("count", rows * self.pitch), core.let("atOnce", at_once)
        with core.mark("ordered", "V"):
            core.call("Duplicate", total, literal(0, self.dtype), count)
        with core.loop("first", sharers, 0, at_once) as first:
            copies = core.let("copies", ir.minimum(at_once, sharers - first))
            start = (self.tile.partial + first) * self.tile.sums_size + row * self.pitch
            with (
                self._loaded("partials", start, rows, copies) as offset,
                core.loop("copy", copies) as copy,
                core.mark("ordered", "V"),
            ):
                core.call("Add", total, total, at(self.sums, offset + copy * count), count)


def repack(core: Core, tile: TileContext, sides: list[Side], index: Expr, cores: Expr) -> None:
    """Copies operands with an awkward row stride into contiguous panels."""
    memory = core.local("ubRepack", UB, INT8, REPACK_SLOTS * REPACK_BYTES)
    ring = core.ring("repack", REPACK_SLOTS, "MTE2", "MTE3")
    for side in sides:
        tensor, dtype, letter = tile.tensors[side.name], side.dtype, side.name.upper()
        staging = core.view(f"ubRepack{letter}", memory, dtype)
        slot_size = core.constant(f"REPACK_{letter}_SIZE", dtype.elements(REPACK_BYTES))
        panels = Panels(side, tensor)
        (rows, cols), width = tensor.stored_shape, panels.width
        height = core.constant(f"REPACK_{letter}_ROWS", REPACK_BYTES // dtype.nbytes(width))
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
            with core.stage("repack", REPACK_SLOTS) as slot:
                staged = at(staging, slot * slot_size)
                with core.write(ring, slot):
                    gaps = (dtype.nbytes(pitch) - nbytes, width // dtype.c0 - ceil_div(nbytes, 32))
                    gm = at(core.gm(side.name, dtype), source)
                    core.copy("CopyIn", staged, gm, count, nbytes, gaps)
                with core.read(ring, slot):
                    packed = core.gm(f"packed{letter}", dtype)
                    target = at(packed, panels.offset(matrix, row, col))
                    core.copy("DataCopyPad", target, staged, 1, dtype.nbytes(count * width))
    core.add(ir.barrier("repacked"))
    core.reuse(UB)
