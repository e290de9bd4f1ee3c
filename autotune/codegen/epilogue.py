"""The epilogue on the vector cores: instructions for each step, then rounding and the store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from autotune.codegen import ir
from autotune.codegen.core import UB, Core, camel, pascal, upper
from autotune.codegen.ir import Expr, at, pure, symbol
from autotune.codegen.output import accumulating
from autotune.codegen.tile import TileContext, sums_pitch
from autotune.space.epilogue import Formula, Step, add, multiply, relu
from autotune.space.plan import Side
from autotune.space.tensor import BF16, FP16, FP32, INT32, UINT16, DType, Tensor, ceil_div, round_up

LANES = 64  # 32-bit elements in one repeat of a vector call
BLOCK = 8  # 32-bit elements in one 32-byte block
SLOTS = 2

# The vector call for each formula that takes an operand. With an s, it takes a scalar.
_CALLS: dict[Formula, str] = {add: "Add", multiply: "Mul"}
# For each activation: the calls that work on x in place, each with its scalar.
_ACTIVATIONS: dict[Formula, list[tuple[str, int]]] = {relu: [("Maxs", 0)]}


def literal(value: int, dtype: DType) -> Expr:
    return symbol(f"{value}.0f" if dtype.is_float else str(value))


class Term:
    """A step's operand in UB."""

    def __init__(self, core: Core, tensor: Tensor, side: Side, length: int) -> None:
        """It has one element per row of A, or per column of B. A slot holds `length` of them."""
        self.tensor, self.side, name = tensor, side, f"ub{pascal(tensor.name)}"
        self.staged = core.local(name, UB, tensor.dtype, SLOTS * length)  # as it arrives
        is_narrow = tensor.dtype.bits < 32
        self.widened = core.local(f"{name}Wide", UB, FP32, length) if is_narrow else None
        self.length = core.constant(f"{upper(name)}_SIZE", length)


class Epilogue:
    def __init__(self, core: Core, tile: TileContext, chunk_rows: int) -> None:
        self.core, self.tile, self.plan = core, tile, tile.plan
        self.problem, self.pitch, self.chunk_rows = tile.plan.problem, tile.sums_pitch, chunk_rows
        chunk = chunk_rows * sums_pitch(self.plan)
        self.chunk = core.constant("UB_OUT_SIZE", chunk, "elements in one slot")
        self.out = core.local("ubOut", UB, self.problem.c_dtype, SLOTS * chunk)
        if self.problem.out_dtype == "int8":
            self.halves = core.local("ubHalves", UB, FP16, chunk)
        plan, axes = self.plan, {step.name: step.along for step in self.problem.epilogue}
        lengths = {plan.left: round_up(chunk_rows, 16), plan.right: sums_pitch(plan)}
        sides = {"m": plan.a, "n": plan.b}
        self.terms = {
            name: Term(core, tensor, side, lengths[side])
            for name, tensor in tile.tensors.items()
            if (side := sides.get(axes.get(name, "")))
        }
        if any(term.side is self.plan.left for term in self.terms.values()):
            self.spread = core.local("ubSpread", UB, FP32, round_up(chunk_rows, BLOCK) * BLOCK)
        self._values: dict[str, Expr] = {}  # each term's 32-bit elements, while it is loaded

    def _call(self, name: str, *args: Expr) -> None:
        with self.core.mark("ordered", "V"):
            self.core.call(name, *args)

    def _cast(self, target: Expr, source: Expr, rounding: str, count: Expr) -> None:
        self._call("Cast", target, source, symbol(f"RoundMode::CAST_{rounding}"), count)

    @contextmanager
    def _loaded(self, side: Side, name: str, first: Expr, count: Expr) -> Iterator[None]:
        """Holds `count` elements of every term along one side of the tile."""
        core, terms = self.core, {k: t for k, t in self.terms.items() if t.side is side}
        with ExitStack() as regions:
            if terms:
                ring = core.ring(name, SLOTS, "MTE2", "V")
                slot = regions.enter_context(core.stage(name, SLOTS))
                with core.write(ring, slot):
                    for key, term in terms.items():
                        self._values[key] = at(term.staged, slot * term.length)
                        self._copy_in(term, self._values[key], first, count)
                regions.enter_context(core.read(ring, slot))
            for key, term in terms.items():
                if term.widened is not None:
                    self._cast(term.widened, self._values[key], "NONE", count)
                    self._values[key] = term.widened
            yield

    def _copy_in(self, term: Term, target: Expr, first: Expr, count: Expr) -> None:
        tensor = term.tensor
        offset = self.tile.base(tensor) + (self.tile.start(term.side) + first)
        source = at(self.core.gm(camel(tensor.name), tensor.dtype), offset)
        self.core.copy("CopyIn", target, source, 1, tensor.dtype.nbytes(count))

    def columns(self) -> AbstractContextManager[None]:
        """Encloses the calls of `finish` for one tile."""
        return self._loaded(self.plan.right, "columns", 0, self.tile.size(self.plan.right))

    def finish(self, tensor: Expr, offset: Expr, row: Expr, rows: Expr) -> None:
        """Turns `rows` rows of sums, which it overwrites, into rows of C."""
        core, problem, steps = self.core, self.problem, self.problem.epilogue
        x, dtype, count = at(tensor, offset), problem.acc_dtype, rows * self.pitch
        with ExitStack() as operands:
            operands.enter_context(self._loaded(self.plan.left, "rows", row, rows))
            for place, step in enumerate(steps):
                if not any(later.dtype for later in steps[place:]):
                    operands.close()  # frees their slot as early as can be
                if step.dtype and step.dtype.is_float and not dtype.is_float:
                    sums, dtype = x, FP32
                    x = at(core.view(f"{tensor.name}Float", tensor, dtype), offset)
                    self._cast(x, sums, "RINT", count)
                self._apply(step, x, dtype, rows)
        ring = core.ring("out", SLOTS, "V", "MTE3")
        with core.stage("out", SLOTS) as slot:
            with core.write(ring, slot):
                self._round(at(self.out, slot * self.chunk), x, dtype, count)
            with core.read(ring, slot), accumulating(core, problem.accumulate, problem.c_dtype):
                self._store(slot * self.chunk, row, rows)

    def _apply(self, step: Step, x: Expr, dtype: DType, rows: Expr) -> None:
        count = rows * self.pitch
        if step.along:
            self._combine(_CALLS[step.formula], step.name, x, rows)
        elif step.dtype:
            self._call(f"{_CALLS[step.formula]}s", x, x, self._scalar(step.name), count)
        else:
            for name, scalar in _ACTIVATIONS[step.formula]:
                self._call(name, x, x, literal(scalar, dtype), count)

    def _scalar(self, name: str) -> Expr:
        tensor = self.tile.tensors[name]
        gm = self.core.gm(camel(name), UINT16 if tensor.dtype == BF16 else tensor.dtype)
        value = pure(f"{gm.name}.GetValue", self.tile.base(tensor))
        return pure("WidenBf16", value) if tensor.dtype == BF16 else value

    def _combine(self, operation: str, key: str, x: Expr, rows: Expr) -> None:
        """One repeat per row, for each strip of 64 columns."""
        core, term, values = self.core, self.terms[key], self._values[key]
        is_per_row = term.side is self.plan.left
        if is_per_row:  # each row's value fills one block, which all of the row's lanes then read
            is_int = term.tensor.dtype == "int32"
            spread = core.view("ubSpreadInt", self.spread, INT32) if is_int else self.spread
            params = pure("BrcbRepeatParams", 1, BLOCK)
            self._call("Brcb", spread, values, ceil_div(rows, BLOCK), params)
        maker = "MakePerRowParams" if is_per_row else "MakePerColumnParams"
        strides = pure(maker, self.pitch // BLOCK)
        cols = self.tile.size(self.plan.right)
        with core.mark("ordered", "V"), core.loop("col", cols, 0, LANES) as col:
            strip, lanes = at(x, col), pure("uint64_t", ir.minimum(LANES, cols - col))
            other = spread if is_per_row else at(values, col)
            core.call(operation, strip, strip, other, lanes, rows, strides)

    def _round(self, target: Expr, x: Expr, dtype: DType, count: Expr) -> None:
        if self.problem.out_dtype == dtype:
            self._call("Muls", target, x, literal(1, dtype), count)
        elif self.problem.out_dtype == "int8":
            # There is no cast from fp32 to int8. Whole numbers pass through fp16 unchanged.
            self._call("Mins", x, x, literal(127, dtype), count)
            self._call("Maxs", x, x, literal(-128, dtype), count)
            self._cast(x, x, "RINT", count)
            self._cast(self.halves, x, "NONE", count)
            self._cast(target, self.halves, "RINT", count)
        else:
            self._cast(target, x, "RINT", count)

    def _store(self, start: Expr, row: Expr, rows: Expr) -> None:
        core, tile, right = self.core, self.tile, self.plan.right
        c, cols = tile.tensors["c"], tile.size(right)

        def copy(col: Expr, width: Expr, stride: Expr) -> None:
            offset = tile.offset(c, tile.start(self.plan.left) + row, tile.start(right) + col)
            blocks_skipped = self.pitch // c.dtype.c0 - ceil_div(width, c.dtype.c0)
            gaps = blocks_skipped, c.dtype.nbytes(stride - width)
            target, source = at(core.gm("c", c.dtype), offset), at(self.out, start + col)
            core.copy("DataCopyPad", target, source, rows, c.dtype.nbytes(width), gaps)

        if not c.is_packed:
            copy(0, cols, tile.pitch(c))
            return
        with core.loop("col", cols, 0, c.nz_width) as col:
            copy(col, core.let("width", ir.minimum(c.nz_width, cols - col)), c.nz_width)
