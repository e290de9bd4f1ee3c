"""The vector cores' program: it prepares operands, finishes whole tiles and sums split ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from tvm import tirx

from autotune.codegen import ir
from autotune.codegen.core import UB, Core
from autotune.codegen.epilogue import Epilogue
from autotune.codegen.ir import Expr, Stmt, at
from autotune.codegen.lanes import MAX_ROWS, SLOTS, Term, literal, ordered
from autotune.codegen.quantised import RowQuantiser, RowSplitter
from autotune.codegen.repack import Repacker
from autotune.codegen.tile import TileContext
from autotune.space.plan import CHUNK, Plan, Store
from autotune.space.tensor import FP32, ceil_div


class Vector:
    def __init__(self, core: Core, plan: Plan) -> None:
        self.plan, self.core = plan, core
        self.tile = TileContext(self.core, plan)
        self.dtype = plan.problem.acc_dtype
        self.size = CHUNK // (1 + plan.shares_ub)
        self.pitch = self.tile.sums_pitch
        self.planes = plan.halves * plan.left.parts  # rows of sums for each row of C
        self.most_rows = min(self.size // (self.planes * plan.sums_pitch), MAX_ROWS)
        self.chunk = core.constant("CHUNK", self.size, "sums in one slot of UB")
        self.chunk_rows = core.constant("CHUNK_ROWS", self.most_rows)
        self.index = self.core.given("vector", 0, 2 * plan.chip.cores)
        self.cores = plan.vector_cores * self.tile.cores
        self.scales: Term | None = None  # those of each stretch of K

    def build(self) -> Stmt:
        plan, core = self.plan, self.core
        repacker = Repacker(core, self.tile, self.index, self.cores)
        if plan.problem.is_w4a8:
            RowSplitter(core, self.tile, self.index, self.cores).build()
        if plan.repacks_first:
            repacker.repack_whole()
        if plan.vector_writes_c:
            self.sums = core.local("ubIn", UB, self.dtype, SLOTS * self.size)
            self.ring = core.ring("in", SLOTS, "MTE2", "V")
            self.epilogue = Epilogue(core, self.tile, self.most_rows)
        whole, hands_off = core.given("scheduler.whole"), Store.HANDOFF in plan.stores
        if plan.fed:
            count = core.given("scheduler.count")
            with core.loop("i", count + int(hands_off)) as i:
                with core.when(i < count), core.loop("pass", plan.passes) as each:
                    repacker.feed(i * plan.passes + each)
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
        if plan.problem.token_quant:
            core.add(ir.barrier("gated"))
            core.reuse(UB)
            RowQuantiser(core, self.tile, self.index, self.cores).build()
        return core.finish()

    @contextmanager
    def _loaded(
        self, pointer: str, index: Expr, row: Expr, rows: Expr, copies: Expr = 1, stretch: Expr = 0
    ) -> Iterator[Expr]:
        """Brings some rows of the workspace's `index`-th tile into UB, and yields where they lie.

        The same rows of further tiles, or of SwiGLU's other half, follow them.
        """
        core, plan, tile = self.core, self.plan, self.tile
        start = index * tile.sums_size + row * plan.left.parts * self.pitch
        with core.stage("in", self.ring.slots) as slot:
            gm, offset = core.gm(pointer, self.dtype), slot * self.chunk
            target, count = at(self.sums, offset), rows * self.pitch
            with core.write(self.ring, slot):
                if self.planes > 1:
                    self._fetch_planes(target, at(gm, start + stretch * tile.pass_size), rows)
                else:
                    nbytes, is_one = self.dtype.nbytes(count), ir.constant(copies) == 1
                    gap = 0 if is_one else self.dtype.nbytes(tile.sums_size) - nbytes
                    core.copy("CopyIn", target, at(gm, start), copies, nbytes, (gap, 0))
                channels = self.scales and self.scales.fetch_halves(slot, stretch)
            with core.read(self.ring, slot):
                if plan.left.parts > 1:  # the sums of A's high bits, and of its low bits
                    count = core.let("cells", plan.halves * count)
                    ordered(core, "Muls", target, target, literal(16, self.dtype), count)
                    ordered(core, "Add", target, target, at(target, count), count)
                if self.scales:
                    x = self.epilogue.as_floats(self.sums, offset, rows)
                    self.epilogue.combine("Mul", x, self.scales.values(slot, channels), rows, False)
                yield offset

    def _fetch_planes(self, target: Expr, source: Expr, rows: Expr) -> None:
        """The rows of A's two parts alternate in the workspace, and come apart here."""
        plan, nbytes = self.plan, self.dtype.nbytes(self.pitch)
        for plane in range(self.planes):
            part, half = divmod(plane, plan.halves)
            start = at(source, half * plan.stretches * self.tile.pass_size + part * self.pitch)
            gaps = (plan.left.parts - 1) * nbytes, 0
            self.core.copy(
                "CopyIn", at(target, plane * rows * self.pitch), start, rows, nbytes, gaps
            )

    def _finish_whole_tile(self, i: Expr) -> None:
        core, tile, plan = self.core, self.tile, self.plan
        tile.locate("At", i * plan.passes)
        height = tile.size(plan.left)
        share = core.let("share", ceil_div(height, plan.vector_cores))
        begin = core.let("begin", self.index % plan.vector_cores * share)
        end = core.let("end", ir.minimum(height, begin + share))
        with (
            self.epilogue.columns(),
            tile.handoff(i * plan.passes),
            core.loop("row", end, begin, self.chunk_rows) as row,
        ):
            rows = core.let("rows", ir.minimum(self.chunk_rows, end - row))
            if plan.stretches > 1:
                self.epilogue.finish(self._sum_stretches(i, row, rows), 0, FP32, row, rows)
                return
            with self._loaded("handoff", tile.handoff_slot(i), row, rows) as offset:
                self.epilogue.finish(self.sums, offset, self.dtype, row, rows)

    def _sum_stretches(self, i: Expr, row: Expr, rows: Expr) -> Expr:
        core, plan, tile = self.core, self.plan, self.tile
        width = plan.halves * plan.sums_pitch
        self.scales = Term(core, tile, "scale", plan.b, width, FP32)
        total = core.local("ubTotal", UB, FP32, self.most_rows * width)
        count = core.let("count", plan.halves * rows * self.pitch)
        ordered(core, "Duplicate", total, literal(0, FP32), count)
        with (
            core.loop("stretch", tile.constants["STRETCHES"]) as stretch,
            self._loaded("handoff", tile.handoff_slot(i), row, rows, 1, stretch) as offset,
        ):
            scaled = at(core.view("ubInFloat", self.sums, FP32), offset)
            ordered(core, "Add", total, total, scaled, count)
        return total

    def _sum_split_tiles(self) -> None:
        core, tile, plan = self.core, self.tile, self.plan
        most = max(self.most_rows // 2, 1)
        total = core.local("ubTotal", UB, self.dtype, most * plan.halves * plan.sums_pitch)
        core.add(ir.barrier("summed"))
        core.comment(
            "The split tiles are cut into bands of rows, so that every vector core has one."
        )
        with tile.bands(self.index, self.cores, most) as (row, band), self.epilogue.columns():
            rows = core.let("rows", ir.minimum(band, tile.size(plan.left) - row))
            self._sum(total, row, rows, self.chunk_rows // band if self.planes == 1 else 1)
            self.epilogue.finish(total, 0, self.dtype, row, rows)

    def _sum(self, total: Expr, row: Expr, rows: Expr, at_once: Expr) -> None:
        """Adds in a fixed order, so that a float result is the same on every launch."""
        core, sharers = self.core, self.tile.sharers
        count = core.let("count", self.plan.halves * rows * self.pitch)
        at_once = core.let("atOnce", at_once)
        ordered(core, "Duplicate", total, literal(0, self.dtype), count)
        with core.loop("first", sharers, 0, at_once) as first:
            copies = core.let("copies", ir.minimum(at_once, sharers - first))
            with (
                self._loaded("partials", self.tile.partial + first, row, rows, copies) as offset,
                core.loop("copy", copies) as copy,
            ):
                ordered(core, "Add", total, total, at(self.sums, offset + copy * count), count)
