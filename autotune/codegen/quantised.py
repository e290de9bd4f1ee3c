"""Quantised operands on the vector cores: weights that the cube cannot take as they are stored,
int8 rows for int4 weights, and the output's own quantisation."""

from collections.abc import Iterator
from contextlib import contextmanager

from autotune.codegen import ir
from autotune.codegen.core import UB, Core
from autotune.codegen.ir import Expr, Pair, at, pure, symbol
from autotune.codegen.lanes import (
    BLOCKS,
    CALLS,
    LANES,
    MAX_ROWS,
    SLOTS,
    Term,
    cast,
    combine,
    literal,
    ordered,
    rounding,
    spread_rows,
)
from autotune.codegen.tile import TileContext
from autotune.space.epilogue import Step, add
from autotune.space.plan import CHUNK
from autotune.space.tensor import BLOCK_BYTES, FP16, FP32, INT4, INT8, ceil_div, round_up

_LEAST_DIVISOR = 1.2e-38  # just above the subnormals, so that a row of zeros stays zeros


class Widener:
    """Turns pieces of integer weights into rows of A's type, with their offsets and scales."""

    def __init__(self, core: Core, tile: TileContext) -> None:
        plan, side = tile.plan, tile.plan.b
        self.core, self.tile, self.side, self.tensor = core, tile, side, tile.tensors["b"]
        stored, self.steps = self.tensor.dtype, plan.problem.weight_steps
        self.height = min(CHUNK // round_up(side.panel_width, stored.c0), MAX_ROWS)
        size, strips = self.height * side.panel_width, ceil_div(side.panel_width, stored.c0)
        # In blocks, from strip to strip and from row to row. The spare row avoids bank conflicts.
        self._strides = (self.height + 1, 1) if self.tensor.is_packed else (1, strips)
        nbytes = (self.height + 1) * strips * BLOCK_BYTES
        self._bytes = core.local("ubWeightBytes", UB, INT8, SLOTS * nbytes)
        self._weights = core.view("ubWeights", self._bytes, stored)
        self._nbytes = core.constant("UB_WEIGHT_BYTES", nbytes, "in one slot")
        self._out = core.local("ubWidened", UB, side.dtype, SLOTS * size)
        self._size = core.constant("UB_WIDENED_SIZE", size, "elements in one slot")
        self._pitch = core.constant("PANEL_B_WIDTH", side.panel_width)
        # The vector cores compute nothing in bf16. Sums of whole numbers fit fp16; scales may not.
        self._is_bf16 = side.dtype != FP16
        if self._is_bf16:
            self._halves = core.local("ubWeightHalves", UB, FP16, size)
            self._floats = core.local("ubWeightFloats", UB, FP32, size)
        length = side.panel_width if side.is_transposed else round_up(self.height, 16)
        self._terms = {
            step: Term(core, tile, step.name, side, length, FP32 if self._is_wide(step) else FP16)
            for step in self.steps
        }
        if self.steps and not side.is_transposed:
            self._spread = core.local("ubWeightSpread", UB, FP32, length * BLOCKS)

    def _is_wide(self, step: Step) -> bool:
        return self._is_bf16 and step.formula is not add

    def copy(self, target: Expr, k0: Expr, corner: Pair, shape: Pair) -> None:
        """The stored rows and columns from `corner` on, of the block at `k0`, go into the ring."""
        core, (rows, cols), problem = self.core, shape, self.tile.plan.problem
        raw, wide = core.ring("weights", SLOTS, "MTE2", "V"), core.ring("wide", SLOTS, "V", "MTE3")
        first, count = (0, cols)
        if not self.side.is_transposed:
            first, count = corner[0] - self.tile.start(self.side), rows
        with core.stage(raw.name, SLOTS) as slot, core.stage(wide.name, SLOTS) as out_slot:
            out = at(self._out, out_slot * self._size)
            with core.write(raw, slot):
                self._fetch(slot, corner, shape)
                for term in self._terms.values():
                    term.fetch(
                        slot, first, count, row=k0 // problem.scale_k if problem.scale_k else 0
                    )
            with core.read(raw, slot), core.write(wide, out_slot):
                self._widen(out, slot, shape, count)
            with core.read(wide, out_slot):
                packed = at(core.gm("packedB", self.side.dtype), target)
                core.copy("DataCopyPad", packed, out, 1, FP16.nbytes(rows * self._pitch))

    def _fetch(self, slot: Expr, corner: Pair, shape: Pair) -> None:
        tensor, (rows, cols), pitch = self.tensor, shape, self.tile.pitch(self.tensor)
        source = at(self.core.gm("b", INT8), tensor.dtype.nbytes(self.tile.offset(tensor, *corner)))
        strips, nbytes = ceil_div(cols, tensor.dtype.c0), tensor.dtype.nbytes(cols)
        runs = rows, nbytes, (tensor.dtype.nbytes(pitch) - nbytes, self._strides[1] - strips)
        if tensor.is_packed:
            runs = (
                strips,
                rows * BLOCK_BYTES,
                ((pitch - rows) * BLOCK_BYTES, self._strides[0] - rows),
            )
        self.core.copy("CopyIn", at(self._bytes, slot * self._nbytes), source, *runs)

    def _widen(self, out: Expr, slot: Expr, shape: Pair, channels: Expr) -> None:
        core, (rows, cols), lanes = self.core, shape, BLOCKS * FP16.c0
        x, start = (
            self._halves if self._is_bf16 else out,
            self.tensor.dtype.elements(1) * self._nbytes,
        )
        strides = pure("MakeWideningParams", *self._strides, self._pitch // FP16.c0)
        with core.mark("ordered", "V"), core.loop("col", cols, 0, lanes) as col:
            source = at(self._weights, slot * start + col * self._strides[0])
            mask = pure("uint64_t", ir.minimum(lanes, cols - col))
            core.call("Cast", at(x, col), source, rounding("NONE"), mask, rows, strides)
        for step in self.steps:
            if not self._is_wide(step):
                self._apply(step, x, slot, shape, channels)
        if self._is_bf16:
            cast(core, self._floats, x, "NONE", rows * self._pitch)
            for step in filter(self._is_wide, self.steps):
                self._apply(step, self._floats, slot, shape, channels)
            cast(core, out, self._floats, "RINT", rows * self._pitch)

    def _apply(self, step: Step, x: Expr, slot: Expr, shape: Pair, channels: Expr) -> None:
        core, term, is_per_row = self.core, self._terms[step], not self.side.is_transposed
        values = term.values(slot, channels)
        if is_per_row:
            spread = core.view(f"ubWeightSpread{term.dtype.bits}", self._spread, term.dtype)
            spread_rows(core, spread, values, channels)
            values = spread
        combine(core, CALLS[step.formula], x, values, shape, self._pitch, term.dtype, is_per_row)


class _RowPass:
    """All vector cores share the live rows, a band at a time, before or after the cube's work.

    It borrows the flags of the epilogue's two rings, since they are few.
    """

    def __init__(self, core: Core, tile: TileContext, index: Expr, cores: Expr) -> None:
        self.core, self.tile, self.index, self.cores = core, tile, index, cores
        self.arrived = core.ring("in", SLOTS, "MTE2", "V")
        self.leaving = core.ring("out", SLOTS, "V", "MTE3")

    @contextmanager
    def bands(self, most: int, across: int = 1) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Each one's first row, its rows, and which it is of the `across` that lie side by side."""
        core = self.core
        live = core.let("live", pure("scheduler.LiveRows", dtype="int64"))
        band = core.let("band", ir.maximum(ir.minimum(ceil_div(live, self.cores), most), 1))
        with core.loop("piece", ceil_div(live, band) * across, self.index, self.cores) as piece:
            row = core.let("row", piece // across * band)
            yield row, core.let("rows", ir.minimum(band, live - row)), piece % across


class RowSplitter(_RowPass):
    """Writes each int8 row of A as two of int4, so that a - 8 = 16 * high + low."""

    def build(self) -> None:
        core, tile, k = self.core, self.tile, self.tile.plan.problem.k
        width = min(round_up(k, INT4.c0), CHUNK)
        raw = core.local("ubRows", UB, INT8, SLOTS * CHUNK)
        whole, high = (core.local(name, UB, FP16, CHUNK) for name in ("ubWhole", "ubHigh"))
        out = core.local("ubNibbleBytes", UB, INT8, SLOTS * CHUNK)
        nibbles, size = core.view("ubNibbles", out, INT4), core.constant("SPLIT_SIZE", CHUNK)
        pitch, a = core.constant("SPLIT_WIDTH", width), tile.tensors["a"]
        core.comment("The cube multiplies int4 only by int4, so A becomes its high and low bits.")
        with (
            self.bands(CHUNK // width, ceil_div(k, width)) as (row, rows, strip),
            core.stage("in", SLOTS) as slot,
            core.stage("out", SLOTS) as out_slot,
        ):
            col = core.let("col", strip * pitch)
            cols, count = (
                core.let("cols", ir.minimum(pitch, k - col)),
                core.let("count", rows * pitch),
            )
            with core.write(self.arrived, slot):
                gaps = tile.pitch(a) - cols, pitch // INT8.c0 - ceil_div(cols, INT8.c0)
                source = at(core.gm("a", INT8), tile.offset(a, row, col))
                core.copy("CopyIn", at(raw, slot * size), source, rows, cols, gaps)
            with core.read(self.arrived, slot):
                cast(core, whole, at(raw, slot * size), "NONE", count)
            with core.write(self.leaving, out_slot):
                high_bits, low_bits = (at(nibbles, (2 * out_slot + part) * size) for part in (0, 1))
                ordered(core, "Muls", high, whole, literal(1 / 16, FP16), count)
                cast(core, high_bits, high, "FLOOR", count)
                cast(core, high, high_bits, "NONE", count)
                ordered(core, "Axpy", whole, high, literal(-16, FP16), count)
                ordered(core, "Adds", whole, whole, literal(-8, FP16), count)
                cast(core, low_bits, whole, "RINT", count)
            with core.read(self.leaving, out_slot):
                gaps = (
                    pitch // INT4.c0 - ceil_div(cols, INT4.c0),
                    tile.pitch(tile.nibbles) - cols // 2,
                )
                for part in (0, 1):
                    start = tile.offset(tile.nibbles, 2 * row + part, col) // 2
                    source = at(out, out_slot * size + part * (size // 2))
                    core.copy(
                        "DataCopyPad",
                        at(core.gm("nibbles", INT8), start),
                        source,
                        rows,
                        cols // 2,
                        gaps,
                    )


class RowQuantiser(_RowPass):
    """Turns SwiGLU's rows into int8, each with the scale that makes its largest value 127."""

    def build(self) -> None:
        core, tile, gated, c = self.core, self.tile, self.tile.gated, self.tile.tensors["c"]
        most = min(max(CHUNK // gated.pitch, 1), MAX_ROWS)
        cells, lines = most * gated.pitch, round_up(most, BLOCKS)
        values = core.local("ubGated", UB, FP32, SLOTS * cells)
        spare = core.local("ubSpare", UB, FP32, cells)
        out = core.local("ubQuantised", UB, INT8, SLOTS * cells)
        scales = core.local("ubRowScales", UB, FP32, SLOTS * lines)
        size, pitch = core.constant("GATED_SIZE", cells, "elements in one slot"), tile.pitch(gated)
        width = tile.constants["COLUMNS"]
        core.comment("A row's scale needs all of its tiles, so this comes after the last of them.")
        with (
            self.bands(most) as (row, rows, _),
            core.stage("in", SLOTS) as slot,
            core.stage("out", SLOTS) as out_slot,
        ):
            x, count = at(values, slot * size), core.let("count", rows * pitch)
            whole, scale = at(out, out_slot * size), at(scales, out_slot * lines)
            with core.write(self.arrived, slot):
                source = at(core.gm("gated", FP32), row * pitch)
                core.copy("CopyIn", x, source, 1, FP32.nbytes(count))
            with core.read(self.arrived, slot), core.write(self.leaving, out_slot):
                ordered(core, "Abs", spare, x, count)
                self._find_maxima(scale, spare, rows, most)
                ordered(core, "Muls", scale, scale, literal(1 / 127, FP32), rows)
                self._divide(x, scale, rows, lines)
                # There is no cast from fp32 to int8. Rounding to odd first keeps the second right.
                halves = core.view("ubSpareHalves", spare, FP16)
                cast(core, halves, x, "ODD", count)
                cast(core, whole, halves, "RINT", count)
            with core.read(self.leaving, out_slot):
                gaps = pitch // INT8.c0 - ceil_div(width, INT8.c0), tile.pitch(c) - width
                core.copy(
                    "DataCopyPad",
                    at(core.gm("c", INT8), row * tile.pitch(c)),
                    whole,
                    rows,
                    width,
                    gaps,
                )
                core.copy("DataCopyPad", at(core.gm("outScale", FP32), row), scale, 1, 4 * rows)

    def _find_maxima(self, target: Expr, source: Expr, rows: Expr, most: int) -> None:
        """Of each row, without reading its padding."""
        core, length, pitch = self.core, self.tile.gated.cols, self.tile.gated.pitch
        order = symbol("ReduceOrder::ORDER_ONLY_VALUE")
        if length % FP32.c0 == 0:  # the quicker instruction, which takes whole blocks
            shorter = core.local("ubBlockMaxima", UB, FP32, most * pitch // FP32.c0)
            ordered(
                core,
                "BlockReduceMax",
                shorter,
                source,
                rows * (pitch // LANES),
                LANES,
                1,
                1,
                BLOCKS,
            )
            source, length, pitch = shorter, length // FP32.c0, pitch // FP32.c0
        while length > LANES:
            (whole, rest), step = divmod(length, LANES), round_up(ceil_div(length, LANES), FP32.c0)
            shorter = core.local(f"ubMaximaOf{length}", UB, FP32, most * step)
            with core.mark("ordered", "V"), core.loop("line", rows) as line:
                for first, lanes, repeats in ((0, LANES, whole), (whole, rest, 1))[
                    : 1 + bool(rest)
                ]:
                    ends = (
                        at(shorter, line * step + first),
                        at(source, line * pitch + first * LANES),
                    )
                    core.call("WholeReduceMax", *ends, lanes, repeats, 1, 1, BLOCKS, order)
            source, length, pitch = shorter, ceil_div(length, LANES), step
        ordered(core, "WholeReduceMax", target, source, length, rows, 1, 1, pitch // FP32.c0, order)

    def _divide(self, x: Expr, scales: Expr, rows: Expr, lines: int) -> None:
        core, pitch = self.core, self.tile.pitch(self.tile.gated)
        spread = core.local("ubDivisors", UB, FP32, lines * FP32.c0)
        spread_rows(core, spread, scales, rows)
        ordered(core, "Maxs", spread, spread, literal(_LEAST_DIVISOR, FP32), rows * FP32.c0)
        with core.mark("ordered", "V"), core.loop("line", rows) as line:
            own, divisor = at(x, line * pitch), at(spread, line * FP32.c0)
            mask = pure("uint64_t", LANES)
            core.call("Div", own, own, divisor, mask, pitch // LANES, pure("MakeOneValueParams"))
