"""The vector cores' program: repack operands, finish whole tiles, and sum split ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from autotune.codegen import ir
from autotune.codegen.cube import LOCATE
from autotune.codegen.epilogue import Epilogue
from autotune.codegen.ir import Expr, at, pure
from autotune.codegen.repack import repack
from autotune.codegen.rings import Core, Program
from autotune.codegen.tile import Frame, sums_pitch, sums_size
from autotune.space.plan import Plan
from autotune.space.tensor import ceil_div

CHUNK = 8192  # accumulators in one UB slot
MAX_ROWS = 128  # a row is one repeat of a vector call, of 255 at most


class Vector:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.core = plan, Core()
        self.frame = Frame(self.core, plan)
        self.dtype = plan.problem.acc_dtype
        self.pitch = sums_pitch(plan)
        self.chunk_rows = min(CHUNK // self.pitch, MAX_ROWS)
        self.index = self.core.given("vector", 0, 2 * plan.chip.cores)
        self.cores = 2 * self.frame.cores

    def build(self) -> Program:
        plan, core = self.plan, self.core
        if sides := [side for side in (plan.a, plan.b) if side.is_repacked]:
            repack(core, self.frame, sides, self.index, self.cores)
        if plan.hands_off or plan.reduces:
            self.sums = core.local("ubIn", "ub", self.dtype, 2 * CHUNK)
            self.ring = core.ring("in", 2, "MTE2", "V")
            self.epilogue = Epilogue(core, self.frame, self.chunk_rows)
        if plan.hands_off:
            self._finish_whole_tiles()
        if plan.reduces:
            self._sum_split_tiles()
        return core.program()

    @contextmanager
    def _loaded(self, pointer: str, offset: Expr, rows: Expr, copies: Expr = 1) -> Iterator[Expr]:
        """Brings the same rows of `copies` consecutive workspace tiles into UB, back to back."""
        core, nbytes = self.core, rows * self.pitch * 4
        with core.turn("in", self.ring.slots) as slot:
            with core.write(self.ring, slot):
                gap = 0 if ir.constant(copies) == 1 else sums_size(self.plan) * 4 - nbytes
                source = at(core.gm(pointer, self.dtype), offset)
                core.call(
                    "CopyIn",
                    at(self.sums, slot * CHUNK),
                    source,
                    pure("Rows", copies, nbytes, gap, 0),
                )
            with core.read(self.ring, slot):
                yield slot * CHUNK

    def _finish_whole_tiles(self) -> None:
        core, frame = self.core, self.frame
        core.comment("Each of a cube core's two vector cores finishes half the rows of its tiles.")
        with core.loop("i", core.given("walk.whole")) as i:
            core.add(ir.line(LOCATE, i))
            height = frame.size(self.plan.left)
            share = core.let("share", ceil_div(height, 2))
            begin = core.let("begin", self.index % 2 * share)
            end = core.let("end", ir.smaller(height, begin + share))
            with (
                self.epilogue.columns(),
                core.mark("handoff", value=i),
                core.loop("row", end, begin, self.chunk_rows) as row,
            ):
                rows = core.let("rows", ir.smaller(self.chunk_rows, end - row))
                start = frame.handoff_slot(i) * sums_size(self.plan) + row * self.pitch
                with self._loaded("handoff", start, rows) as offset:
                    self.epilogue.finish(self.sums, offset, row, rows)

    def _sum_split_tiles(self) -> None:
        core, frame, left = self.core, self.frame, self.plan.left
        most = max(self.chunk_rows // 2, 1)
        total = core.local("ubTotal", "ub", self.dtype, most * self.pitch)
        tiles = core.given("walk.split")
        core.add(ir.meeting("summed"))
        core.comment(
            "The split tiles are cut into bands of rows, so that every vector core has one."
        )
        extent = frame.m if left is self.plan.a else self.plan.problem.n
        height = core.let("height", ir.smaller(left.tile, extent))
        per_tile = core.let("perTile", ir.larger(self.cores // ir.larger(tiles, 1), 1))
        band = core.let("band", ir.larger(ir.smaller(ceil_div(height, per_tile), most), 1))
        bands = core.let("bands", ceil_div(height, band))
        with core.loop("piece", tiles * bands, self.index, self.cores) as piece:
            core.add(ir.line("const Tile tile = walk.Split({});", piece // bands))
            row = core.let("row", piece % bands * band)
            with core.when(row < frame.size(left)), self.epilogue.columns():
                rows = core.let("rows", ir.smaller(band, frame.size(left) - row))
                self._sum(total, row, rows, self.chunk_rows // band)
                self.epilogue.finish(total, 0, row, rows)

    def _sum(self, total: Expr, row: Expr, rows: Expr, at_once: Expr) -> None:
        """Adds in a fixed order, so that a float result is the same on every launch."""
        core, sharers = self.core, self.frame.sharers
        count, at_once = core.let("count", rows * self.pitch), core.let("atOnce", at_once)
        with core.mark("ordered", "V"):
            core.call("Duplicate", total, self.epilogue.literal(0, self.dtype), count)
        with core.loop("first", sharers, 0, at_once) as first:
            copies = core.let("copies", ir.smaller(at_once, sharers - first))
            start = (self.frame.partial + first) * sums_size(self.plan) + row * self.pitch
            with (
                self._loaded("partials", start, rows, copies) as offset,
                core.loop("copy", copies) as copy,
                core.mark("ordered", "V"),
            ):
                core.call("Add", total, total, at(self.sums, offset + copy * count), count)
