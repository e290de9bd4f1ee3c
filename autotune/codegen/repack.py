"""Inputs on their way through the vector cores, into a form that the cube loads faster."""

from autotune.codegen import ir
from autotune.codegen.core import UB, Core
from autotune.codegen.ir import Expr, at, pure, symbol
from autotune.codegen.quantised import Widener
from autotune.codegen.tile import Panels, TileContext
from autotune.space.epilogue import SCALE_KEPT_BITS
from autotune.space.plan import FEED_SLOTS, REPACK_SLOTS, Side
from autotune.space.tensor import INT8, INT32, INT64, UINT32, ceil_div

_SCALES_AT_ONCE = 256
_DROPPED_BITS = 32 - SCALE_KEPT_BITS.bit_count()


class Repacker:
    """Copies operands with an awkward row stride into contiguous panels."""

    def __init__(self, core: Core, tile: TileContext, index: Expr, cores: Expr) -> None:
        """`index` is this vector core's among all `cores`."""
        self.core, self.tile, self.plan = core, tile, tile.plan
        self.index, self.cores = index, cores
        self.widener = Widener(core, tile) if self.plan.b.is_widened else None
        self.sides = [x for x in (self.plan.a, self.plan.b) if x.is_repacked and not x.is_widened]
        if self.sides:
            self.memory = core.local("ubRepack", UB, INT8, REPACK_SLOTS * self.plan.repack_bytes)
            self.ring = core.ring("repack", REPACK_SLOTS, "MTE2", "MTE3")

    def repack_whole(self) -> None:
        """All vector cores share this work, and the cube cores wait for it."""
        for side in self.sides:
            if not side.is_fed:
                self._repack_matrices(side)
        if self.plan.packs_scales:
            self._pack_scales()
        self.core.add(ir.barrier("repacked"))
        if not self.plan.fed:
            self.core.reuse(UB)

    def feed(self, i: Expr) -> None:
        """The blocks of the cube core's i-th pass, in the order in which it fetches them."""
        core, tile, plan = self.core, self.tile, self.plan
        tile.locate("At", i)
        step = core.constant("FEED_DEPTH", plan.fed[0].depth)
        end = core.let("kEnd", ir.minimum((tile.block0 + tile.blocks) * plan.deep, plan.problem.k))
        with (
            core.loop("k0", end, tile.block0 * plan.deep, step) as k0,
            core.stage("feed", FEED_SLOTS) as slot,
            core.mark("feed", value=core.counter("feedStage").value),
        ):
            depth = core.let("depth", ir.minimum(step, end - k0))
            for side in plan.fed:
                self._feed_block(side, slot, k0, depth)

    def end_feeding(self) -> None:
        self.core.add(ir.mark("feed_end", "", ir.seq(), self.core.counter("feedStage").value))

    def _feed_block(self, side: Side, slot: Expr, k0: Expr, depth: Expr) -> None:
        core, tile, sharers = self.core, self.tile, self.plan.vector_cores
        (height, width), tensor = self._piece(side), tile.tensors[side.name]
        (top, col), (rows, cols) = tile.stored_block(side, k0, depth)
        share = core.let("share", ceil_div(rows, sharers))
        begin = core.let("begin", self.index % sharers * share)
        end = core.let("end", ir.minimum(rows, begin + share))
        with core.loop("row", end, begin, height) as row:
            count = core.let("rows", ir.minimum(height, end - row))
            target = tile.feed_slot(side, slot) + row * width
            if self.widener:
                self.widener.copy(target, k0, (top + row, col), (count, cols))
            else:
                source = tile.offset(tensor, top + row, col)
                self._copy(side, target, source, count, side.dtype.nbytes(cols))

    def _repack_matrices(self, side: Side) -> None:
        core, tensor = self.core, self.tile.tensors[side.name]
        (height, width), (rows, cols) = self._piece(side), tensor.stored_shape
        pitch = self.tile.pitch(tensor)
        core.comment(f"Repack {side.name.upper()} into contiguous panels.")
        across = core.let("across", ceil_div(cols, width))
        down = core.let("down", ceil_div(rows, height))
        with core.loop("piece", tensor.count * down * across, self.index, self.cores) as piece:
            matrix = core.let("matrix", piece // (down * across)) if tensor.count > 1 else 0
            row = core.let("row", piece // across % down * height)
            col = core.let("col", piece % across * width)
            count = core.let("rows", ir.minimum(height, rows - row))
            nbytes = core.let("bytes", side.dtype.nbytes(ir.minimum(width, cols - col)))
            source = self.tile.base(tensor, matrix) + row * pitch + col
            target = Panels(side, tensor).offset(matrix, row, col)
            group_rows = pure("scheduler.GroupRows", matrix, dtype="int64")
            with core.when(group_rows > 0 if tensor.is_per_group else True):
                self._copy(side, target, source, count, nbytes)

    def _piece(self, side: Side) -> tuple[Expr, Expr]:
        """The rows and columns that one slot of UB holds."""
        core, letter, nbytes = self.core, side.name.upper(), self.plan.repack_bytes
        core.constant(f"REPACK_{letter}_SIZE", side.dtype.elements(nbytes))
        most = (
            self.widener.height if self.widener else nbytes // side.dtype.nbytes(side.panel_width)
        )
        rows = core.constant(f"REPACK_{letter}_ROWS", most)
        return rows, core.constant(f"PANEL_{letter}_WIDTH", side.panel_width)

    def _copy(self, side: Side, target: Expr, source: Expr, rows: Expr, nbytes: Expr) -> None:
        core, dtype, letter = self.core, side.dtype, side.name.upper()
        (_, width), pitch = self._piece(side), self.tile.pitch(self.tile.tensors[side.name])
        staging = core.view(f"ubRepack{letter}", self.memory, dtype)
        with core.stage("repack", REPACK_SLOTS) as slot:
            staged = at(staging, slot * core.constants[f"REPACK_{letter}_SIZE"].var)
            with core.write(self.ring, slot):
                gaps = (dtype.nbytes(pitch) - nbytes, width // dtype.c0 - ceil_div(nbytes, 32))
                gm = at(core.gm(side.name, dtype), source)
                core.copy("CopyIn", staged, gm, rows, nbytes, gaps)
            with core.read(self.ring, slot):
                packed = at(core.gm(f"packed{letter}", dtype), target)
                core.copy("DataCopyPad", packed, staged, 1, dtype.nbytes(rows * width))

    def _pack_scales(self) -> None:
        core, scales = self.core, self.tile.tensors["scale"]
        most = core.constant("SCALES_AT_ONCE", _SCALES_AT_ONCE)
        total = core.constant("SCALES", UINT32.elements(scales.nbytes))
        bits = core.local("ubScales", UB, UINT32, _SCALES_AT_ONCE)
        pairs = core.local("ubPackedScales", UB, UINT32, 2 * _SCALES_AT_ONCE)
        arrived, packed = core.ring("scales", 1, "MTE2", "V"), core.ring("packed", 1, "V", "MTE3")
        dropped = symbol(f"{_DROPPED_BITS}U")
        core.comment("Packs each scale into 64 bits, with the mantissa that Fixpipe reads.")
        with core.loop("first", total, self.index * most, self.cores * most) as first:
            count = core.let("count", ir.minimum(most, total - first))
            with core.write(arrived, 0):
                core.copy("CopyIn", bits, at(core.gm("scale", UINT32), first), 1, 4 * count)
            with core.read(arrived, 0), core.write(packed, 0):
                # With its sign bit moved down, a scale widens with zeros.
                wide, narrow = core.view("ubWide", pairs, INT64), core.view("ubNarrow", bits, INT32)
                for call in (
                    ("ShiftRight", bits, bits, dropped, count),
                    ("Cast", wide, narrow, symbol("RoundMode::CAST_NONE"), count),
                    ("ShiftLeft", pairs, pairs, dropped, 2 * count),
                ):
                    with core.mark("ordered", "V"):
                        core.call(*call)
            with core.read(packed, 0):
                target = at(core.gm("packedScale", UINT32), 2 * first)
                core.copy("DataCopyPad", target, pairs, 1, 8 * count)
