"""The vector cores' program: it repacks operands, finishes whole tiles and sums split ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx

from autotune.codegen import ir
from autotune.codegen.core import UB, Core
from autotune.codegen.epilogue import Epilogue, literal
from autotune.codegen.ir import Expr, Stmt, at
from autotune.codegen.repack import Repacker
from autotune.codegen.tile import TileContext, sums_pitch
from autotune.space.plan import Plan, Store
from autotune.space.tensor import ceil_div

CHUNK = 8192  # accumulators in one UB slot
MAX_ROWS = 128  # a row is one repeat of a vector call, of 255 at most


class Vector:
    def __init__(self, core: Core, plan: Plan) -> None:
        self.plan, self.core = plan, core
        self.tile = TileContext(self.core, plan)
        self.dtype = plan.problem.acc_dtype
        self.size = CHUNK // (1 + plan.shares_ub)
        self.pitch = self.tile.sums_pitch
        self.most_rows = min(self.size // sums_pitch(plan), MAX_ROWS)
        self.chunk = core.constant("CHUNK", self.size, "sums in one slot of UB")
        self.chunk_rows = core.constant("CHUNK_ROWS", self.most_rows)
        self.index = self.core.given("vector", 0, 2 * plan.chip.cores)
        self.cores = plan.vector_cores * self.tile.cores

    def build(self) -> Stmt:
        plan, core = self.plan, self.core
        repacker = Repacker(core, self.tile, self.index, self.cores)
        if plan.repacks_first:
            repacker.repack_whole()
        if plan.vector_writes_c:
            self.sums = core.local("ubIn", UB, self.dtype, 2 * self.size)
            self.ring = core.ring("in", 2, "MTE2", "V")
            self.epilogue = Epilogue(core, self.tile, self.most_rows)
        whole, hands_off = core.given("scheduler.whole"), Store.HANDOFF in plan.stores
        if plan.fed:
            count = core.given("scheduler.count")
            with core.loop("i", count + int(hands_off)) as i:
                with core.when(i < count):
                    repacker.feed(i)
                if hands_off:
                    core.comment("The cube may want the next tile's first block before it stores.")
                    with core.when(tirx.all(i > 0, i <= whole)):
                        self._finish_whole_tile(i - 1)
            repacker.end_feeding()
        elif hands_off:
            halves = "Each of a cube core's two vector cores finishes half the rows of its tiles."
            core.comment(halves if plan.vector_cores == 2 else "Finishes the cube core's tiles.")
            with core.loop("i", whole) as i:
                self._finish_whole_tile(i)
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

    def _finish_whole_tile(self, i: Expr) -> None:
        core, tile, sharers = self.core, self.tile, self.plan.vector_cores
        tile.locate("At", i)
        height = tile.size(self.plan.left)
        share = core.let("share", ceil_div(height, sharers))
        begin = core.let("begin", self.index % sharers * share)
        end = core.let("end", ir.minimum(height, begin + share))
        with (
            self.epilogue.columns(),
            core.mark("handoff", str(self.plan.schedule.handoff_stages), i),
            core.loop("row", end, begin, self.chunk_rows) as row,
        ):
            rows = core.let("rows", ir.minimum(self.chunk_rows, end - row))
            start = tile.handoff_slot(i) * self.tile.sums_size + row * self.pitch
            with self._loaded("handoff", start, rows) as offset:
                self.epilogue.finish(self.sums, offset, row, rows)

    def _sum_split_tiles(self) -> None:
        core, tile = self.core, self.tile
        most = max(self.most_rows // 2, 1)
        total = core.local("ubTotal", UB, self.dtype, most * sums_pitch(self.plan))
        core.add(ir.barrier("summed"))
        core.comment(
            "The split tiles are cut into bands of rows, so that every vector core has one."
        )
        with tile.bands(self.index, self.cores, most) as (row, band), self.epilogue.columns():
            rows = core.let("rows", ir.minimum(band, tile.size(self.plan.left) - row))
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
