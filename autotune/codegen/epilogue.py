"""The epilogue on the vector cores: instructions for each step, then rounding and the store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from autotune.codegen import ir
from autotune.codegen.core import UB, Core, camel
from autotune.codegen.ir import Expr, at, pure
from autotune.codegen.lanes import (
    BLOCKS,
    CALLS,
    SLOTS,
    Term,
    cast,
    combine,
    literal,
    ordered,
    spread_rows,
)
from autotune.codegen.output import accumulating
from autotune.codegen.tile import TileContext
from autotune.space.epilogue import Formula, Step, relu, swiglu
from autotune.space.plan import Side
from autotune.space.tensor import BF16, FP16, FP32, INT32, UINT16, DType, ceil_div, round_up

# For each activation: the calls that work on x in place, each with its scalar.
_ACTIVATIONS: dict[Formula, list[tuple[str, int]]] = {relu: [("Maxs", 0)]}


class Epilogue:
    """With SwiGLU it takes a tile's rows twice, one after the other: from each half of B."""

    def __init__(self, core: Core, tile: TileContext, chunk_rows: int) -> None:
        plan = self.plan = tile.plan
        self.core, self.tile, self.problem, self.pitch = core, tile, plan.problem, tile.sums_pitch
        self.target = tile.gated if self.problem.token_quant else tile.tensors["c"]
        chunk = chunk_rows * plan.sums_pitch
        self.chunk = core.constant("UB_OUT_SIZE", chunk, "elements in one slot")
        self.out = core.local("ubOut", UB, self.target.dtype, SLOTS * chunk)
        if self.target.dtype == "int8":
            self.halves = core.local("ubHalves", UB, FP16, chunk)
        axes = {step.name: step.along for step in self.problem.epilogue}
        lengths = {plan.left: round_up(chunk_rows, 16), plan.right: plan.halves * plan.sums_pitch}
        sides = {"m": plan.a, "n": plan.b}
        self.terms = {
            name: Term(core, tile, name, side, lengths[side], INT32 if x.dtype == INT32 else FP32)
            for name, x in tile.tensors.items()
            if (side := sides.get(axes.get(name, "")))
        }
        if any(term.side is plan.left for term in self.terms.values()):
            self.spread = core.local("ubSpread", UB, FP32, round_up(chunk_rows, BLOCKS) * BLOCKS)
        self._values: dict[str, Expr] = {}  # each term's 32-bit elements, while it is loaded

    @contextmanager
    def _loaded(self, side: Side, name: str, row: Expr = 0, rows: Expr = 0) -> Iterator[None]:
        """Holds every term along one side of the tile: for all of its columns, or these rows."""
        core, terms = self.core, {k: t for k, t in self.terms.items() if t.side is side}
        with ExitStack() as regions:
            if terms:
                ring, count = core.ring(name, SLOTS, "MTE2", "V"), rows
                slot = regions.enter_context(core.stage(name, SLOTS))
                with core.write(ring, slot):
                    for term in terms.values():
                        if side is self.plan.left:
                            term.fetch(slot, row, rows)
                        else:
                            count = term.fetch_halves(slot)
                regions.enter_context(core.read(ring, slot))
                self._values |= {key: term.values(slot, count) for key, term in terms.items()}
            yield

    def columns(self) -> AbstractContextManager[None]:
        """Encloses the calls of `finish` for one tile."""
        return self._loaded(self.plan.right, "columns")

    def finish(self, tensor: Expr, offset: Expr, dtype: DType, row: Expr, rows: Expr) -> None:
        """Turns `rows` rows of sums, which it overwrites, into rows of C."""
        core, problem, steps = self.core, self.problem, self.problem.epilogue
        x, count = at(tensor, offset), rows * self.pitch
        with ExitStack() as operands:
            operands.enter_context(self._loaded(self.plan.left, "rows", row, rows))
            for place, step in enumerate(steps):
                if not any(later.dtype for later in steps[place:]):
                    operands.close()  # frees their slot as early as can be
                if step.dtype and step.dtype != INT32 and not dtype.is_float:
                    x, dtype = self.as_floats(tensor, offset, rows), FP32
                self._apply(step, x, dtype, rows)
        ring = core.ring("out", SLOTS, "V", "MTE3")
        with core.stage("out", SLOTS) as slot:
            with core.write(ring, slot):
                self._round(at(self.out, slot * self.chunk), x, dtype, count)
            with core.read(ring, slot), accumulating(core, problem.accumulate, problem.c_dtype):
                self._store(slot * self.chunk, row, rows)

    def as_floats(self, tensor: Expr, offset: Expr, rows: Expr) -> Expr:
        """Converts whole sums in their place."""
        x = at(self.core.view(f"{tensor.name}Float", tensor, FP32), offset)
        cast(self.core, x, at(tensor, offset), "RINT", self.plan.halves * rows * self.pitch)
        return x

    def combine(self, name: str, x: Expr, values: Expr, rows: Expr, is_per_row: bool) -> None:
        shape = rows, self.tile.size(self.plan.right)
        for half in range(self.plan.halves):
            own = values if is_per_row else at(values, half * self.pitch)
            start = at(x, half * rows * self.pitch)
            combine(self.core, name, start, own, shape, self.pitch, FP32, is_per_row)

    def _apply(self, step: Step, x: Expr, dtype: DType, rows: Expr) -> None:
        core, count = self.core, self.plan.halves * rows * self.pitch
        if step.along:
            term, values = self.terms[step.name], self._values[step.name]
            if is_per_row := term.side is self.plan.left:
                is_int = term.dtype == INT32
                spread = core.view("ubSpreadInt", self.spread, INT32) if is_int else self.spread
                spread_rows(core, spread, values, rows)
                values = spread
            self.combine(CALLS[step.formula], x, values, rows, is_per_row)
        elif step.dtype:
            ordered(core, f"{CALLS[step.formula]}s", x, x, self._scalar(step.name), count)
        elif step.formula is swiglu:
            self._gate(x, rows * self.pitch)
        else:
            for name, scalar in _ACTIVATIONS[step.formula]:
                ordered(core, name, x, x, literal(scalar, dtype), count)

    def _gate(self, gate: Expr, count: Expr) -> None:
        """Leaves gate * up / (1 + exp(-gate)) in the gate's place."""
        core, up = self.core, at(gate, count)
        if limit := self.problem.swiglu_limit:
            ordered(core, "Mins", gate, gate, literal(limit, FP32), 2 * count)
            ordered(core, "Maxs", up, up, literal(-limit, FP32), count)
        ordered(core, "Mul", up, up, gate, count)
        ordered(core, "Muls", gate, gate, literal(-1, FP32), count)
        ordered(core, "Exp", gate, gate, count)
        ordered(core, "Adds", gate, gate, literal(1, FP32), count)
        ordered(core, "Div", gate, up, gate, count)

    def _scalar(self, name: str) -> Expr:
        tensor = self.tile.tensors[name]
        gm = self.core.gm(camel(name), UINT16 if tensor.dtype == BF16 else tensor.dtype)
        value = pure(f"{gm.name}.GetValue", self.tile.base(tensor))
        widening = {BF16: "WidenBf16", FP16: "float"}.get(tensor.dtype)
        return pure(widening, value) if widening else value

    def _round(self, target: Expr, x: Expr, dtype: DType, count: Expr) -> None:
        core = self.core
        if self.target.dtype == dtype:
            ordered(core, "Muls", target, x, literal(1, dtype), count)
        elif self.target.dtype == "int8":
            # There is no cast from fp32 to int8. Whole numbers pass through fp16 unchanged.
            ordered(core, "Mins", x, x, literal(127, dtype), count)
            ordered(core, "Maxs", x, x, literal(-128, dtype), count)
            cast(core, x, x, "RINT", count)
            cast(core, self.halves, x, "NONE", count)
            cast(core, target, self.halves, "RINT", count)
        else:
            cast(core, target, x, "RINT", count)

    def _store(self, start: Expr, row: Expr, rows: Expr) -> None:
        core, tile, right = self.core, self.tile, self.plan.right
        c, cols = self.target, tile.size(right)

        def copy(col: Expr, width: Expr, stride: Expr) -> None:
            offset = tile.offset(c, tile.start(self.plan.left) + row, tile.start(right) + col)
            blocks_skipped = self.pitch // c.dtype.c0 - ceil_div(width, c.dtype.c0)
            gaps = blocks_skipped, c.dtype.nbytes(stride - width)
            target, source = at(core.gm(c.name, c.dtype), offset), at(self.out, start + col)
            core.copy("DataCopyPad", target, source, rows, c.dtype.nbytes(width), gaps)

        if not c.is_packed:
            copy(0, cols, tile.pitch(c))
            return
        with core.loop("col", cols, 0, c.nz_width) as col:
            copy(col, core.let("width", ir.minimum(c.nz_width, cols - col)), c.nz_width)
