"""One operand's way from GM through L1 into L0."""

from autotune.codegen import ir
from autotune.codegen.core import L0A, L0B, L1, Core
from autotune.codegen.ir import Expr, Pair, at, pure
from autotune.codegen.tile import Panels, TileContext
from autotune.space.plan import Side
from autotune.space.tensor import FP16, INT4, INT8, MAX_STRIDE, ceil_div, round_up

SECTOR_BLOCKS = 4  # of 32 bytes, in one sector of L2


class Loader:
    def __init__(self, core: Core, tile: TileContext, side: Side) -> None:
        plan, letter = tile.plan, side.name.upper()
        self.core, self.tile, self.side = core, tile, side
        self.tensor, self.dtype, self.c0 = tile.tensors[side.name], side.dtype, side.dtype.c0
        self.is_left = side is plan.left
        self.tensor = tile.nibbles if side.parts > 1 else self.tensor
        self._copied = INT8 if self.dtype == INT4 else self.dtype  # int4 is copied as bytes
        self.gm = core.gm(f"packed{letter}" if side.is_repacked else self.tensor.name, self._copied)
        name = "L1_K" if plan.deep == plan.shallow else f"L1_K{letter}"
        self.depth = core.constant(name, side.depth, "the depth of an L1 block")

        size, slots = side.l1_outer * side.depth, plan.l1_slots(side, plan.resident)
        self.l1_size = core.constant(f"L1{letter}_SIZE", size, "elements in one slot")
        self.l1 = core.local(f"l1{letter}", L1, self.dtype, slots * size)
        is_view = self._copied != self.dtype
        self._landing = core.view(f"l1{letter}Bytes", self.l1, INT8) if is_view else self.l1

        name, memory = ("l0A", L0A) if self.is_left else ("l0B", L0B)
        size = side.l0_outer * plan.schedule.block_k
        self.l0_size = core.constant(f"{name.upper()}_SIZE", size, "elements in one slot")
        self.l0 = core.local(name, memory, self.dtype, plan.schedule.l0_stages * size)

    @property
    def block(self) -> Expr:
        name = "BLOCK_M" if self.side.name == "a" else "BLOCK_N"
        return self.core.constant(name, self.side.block)

    def fractals(self, size: Expr) -> Expr:
        """How many fractals the cube takes for `size` rows of A or columns of B."""
        return ceil_div(size * self.side.parts, self.side.align) * (self.side.align // 16)

    def l1_start(self, slot: Expr, k0: Expr) -> Expr:
        return ir.hook(f"l1_{self.side.name}", slot * self.l1_size, k0)

    def l1_pitch(self, tile_fractals: Expr) -> Expr:
        """In fractals. It follows a short tile, which keeps that tile contiguous."""
        return self.depth // 16 if self.side.is_transposed else tile_fractals

    def fetch(self, slot: Expr, k0: Expr, depth: Expr, feed_slot: Expr = 0) -> None:
        """Copies `depth` of the tile's K, from `k0` on, into an L1 slot."""
        side, tile = self.side, self.tile
        (row, col), (rows, cols) = tile.stored_block(side, k0, depth)
        start, row, rows = self.l1_start(slot, k0), row * side.parts, rows * side.parts
        pitch = self.l1_pitch(self.fractals(tile.size(side))) * 16
        source, stride = tile.offset(self.tensor, row, col), tile.pitch(self.tensor)
        if side.is_repacked:
            panels = Panels(side, self.tensor)
            source, stride = panels.offset(tile.matrix, row, col), panels.width
            source = tile.feed_slot(side, feed_slot) if side.is_fed else source
            # Whole sectors load faster, and the extra columns reach no cell of C.
            if side.is_transposed:
                cols = ir.minimum(round_up(cols, SECTOR_BLOCKS * self.c0), panels.width)
        if self.dtype == INT4:
            start, source, cols = start // 2, source // 2, cols // 2
            stride = stride if side.is_packed else stride // 2
        copy = self._copy_packed if side.is_packed else self._copy_rows
        with self.core.mark("fetch", side.name):
            copy(start, pitch, source, stride, rows, cols)

    def _copy_rows(
        self, start: Expr, pitch: Expr, source: Expr, stride: Expr, rows: Expr, cols: Expr
    ) -> None:
        core, l1 = self.core, self._landing
        with core.when(stride <= MAX_STRIDE):
            params = pure("MakeNd2NzParams", rows, cols, stride, pitch)
            core.call("DataCopy", at(l1, start), at(self.gm, source), params)
        with core.otherwise():
            core.comment("The row stride does not fit its 16-bit field.")
            with core.loop("row", rows) as row:
                target = at(l1, start + row * self._copied.c0)
                params = pure("MakeNd2NzParams", 1, cols, 1, pitch)
                core.call("DataCopy", target, at(self.gm, source + row * stride), params)

    def _copy_packed(
        self, start: Expr, pitch: Expr, source: Expr, stride: Expr, rows: Expr, cols: Expr
    ) -> None:
        core, l1, c0 = self.core, self._landing, self._copied.c0
        blocks = ceil_div(cols, c0)
        if self.tensor.pitch <= MAX_STRIDE:
            params = pure("MakeCopyParams", blocks, rows, stride - rows, pitch - rows)
            core.call("DataCopy", at(l1, start), at(self.gm, source), params)
            return
        core.comment("The gap between column blocks does not fit its 16-bit field.")
        with core.loop("column", blocks) as block:
            target = at(l1, start + block * pitch * c0)
            params = pure("MakeCopyParams", 1, rows, 0, 0)
            core.call("DataCopy", target, at(self.gm, source + block * stride * c0), params)

    def load(self, slot: Expr, start: Expr, pitch: Expr, corner: Pair, shape: Pair) -> None:
        """Moves part of an L1 tile into an L0 slot, packed for the Mmad that reads it.

        `corner` is its first row of A or column of B, and its first k. `shape` is its fractals
        across, and its depth. `pitch` is the L1 tile's, in fractals.
        """
        core, (across, depth) = self.core, shape
        row, col = corner[::-1] if self.side.is_transposed else corner
        source, target = start + col * pitch * 16 + row * self.c0, slot * self.l0_size
        if self.side.is_transposed and self.dtype.bits == 32:
            window = (pitch * 16, round_up(depth, 16), across * 16, self.is_left)
            params = pure(f"MakeLoad3dParams<{self.dtype.c_type}>", *window)
            core.call("LoadData", at(self.l0, target), at(self.l1, source), params)
            return
        deep, fractal = ceil_div(depth, self.c0), 16 * self.c0
        count, target_step, source_step, name, params = self._recipe(across, deep, pitch)
        with core.loop("f", count) as f, core.mark("l0_load", "left" if self.is_left else "right"):
            in_l0 = at(self.l0, target + f * target_step * fractal)
            in_l1 = at(self.l1, source + f * source_step * fractal)
            core.call(name, in_l0, in_l1, params)

    def blank(self, slot: Expr, fractals: Expr) -> None:
        """Fills the start of an L0 slot with zeros. There is no 8-bit fill."""
        halves = self.core.view(f"{self.l0.name}Halves", self.l0, FP16)
        start = slot * (self.l0_size * 16 // self.c0)
        self.core.call("InitConstValue", at(halves, start), pure("MakeFillParams", fractals))

    def _recipe(self, across: Expr, deep: Expr, pitch: Expr) -> tuple[Expr, Expr, Expr, str, Expr]:
        """How many calls; the fractals between their targets and their sources; and the call.

        L0A holds its fractals with K innermost, and L0B with K outermost.
        """
        flips = self.side.is_transposed
        if flips and self.dtype.bits <= 8:
            name, square = "LoadDataWithTranspose", self.c0 // 16  # its fractals
            if self.is_left:
                params = pure("MakeTransposeParams", deep, 1, 0, deep - 1)
                return across // 2, 2 * deep, pitch, name, params
            params = pure("MakeTransposeParams", across // square, pitch // square, square - 1, 0)
            return deep, across, square, name, params
        count, repeat = (across, deep) if self.is_left else (deep, across)
        # Each call walks either along L1's rows of fractals or down its columns.
        step, stride = (1, pitch) if self.is_left != flips else (pitch, 1)
        return count, repeat, step, "LoadData", pure("MakeLoad2dParams", repeat, stride, flips)
