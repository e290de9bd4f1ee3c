"""What the vector cores do to finished sums: bias, scales, ReLU, rounding and the store."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from autotune.codegen import ir
from autotune.codegen.ir import Expr, at, pure, symbol
from autotune.codegen.output import accumulating
from autotune.codegen.rings import Core
from autotune.codegen.tile import Frame, sums_pitch
from autotune.space.plan import Side
from autotune.space.tensor import ITEM_BYTES, Tensor, ceil_div, round_up

LANES = 64  # 32-bit elements in one repeat of a vector call
BLOCK = 8  # 32-bit elements in one 32-byte block
SLOTS = 2


@dataclass(frozen=True)
class Term:
    """A vector that is added to the sums or multiplied into them."""

    name: str
    tensor: Tensor
    side: Side  # it has one element per row of A, or per column of B
    length: int  # of one UB slot
    staged: Expr  # as it arrives
    widened: Expr | None  # as fp32, if it arrives narrower


class Epilogue:
    def __init__(self, core: Core, frame: Frame, chunk_rows: int) -> None:
        self.core, self.frame, self.plan = core, frame, frame.plan
        self.problem, self.pitch = frame.plan.problem, sums_pitch(frame.plan)
        self.chunk_rows, self.chunk = chunk_rows, chunk_rows * self.pitch
        self.out = core.local("ubOut", "ub", self.problem.out_dtype, SLOTS * self.chunk)
        if self.problem.out_dtype == "int8":
            self.halves = core.local("ubHalves", "ub", "fp16", self.chunk)
        wanted = {
            "bias": self.problem.bias and self.plan.b,
            "scale": self.problem.scale == "channel" and self.plan.b,
            "token_scale": self.problem.token_scale and self.plan.a,
        }
        self.terms = {
            key: self._term(key, side) for key, side in wanted.items() if isinstance(side, Side)
        }
        if any(term.side is self.plan.left for term in self.terms.values()):
            core.local("ubSpread", "ub", "fp32", round_up(chunk_rows, BLOCK) * BLOCK)
        self._values: dict[str, Expr] = {}  # each term's 32-bit elements, while it is loaded

    def _term(self, key: str, side: Side) -> Term:
        tensor, name = self.frame.tensors[key], key.title().replace("_", "")
        length = self.pitch if side is self.plan.right else round_up(self.chunk_rows, 16)
        staged = self.core.local(f"ub{name}", "ub", tensor.dtype, SLOTS * length)
        is_narrow = ITEM_BYTES[tensor.dtype] == 2
        widened = self.core.local(f"ub{name}Wide", "ub", "fp32", length) if is_narrow else None
        return Term(name[0].lower() + name[1:], tensor, side, length, staged, widened)

    @staticmethod
    def literal(value: int, dtype: str) -> Expr:
        return symbol(f"{value}.0f" if dtype == "fp32" else str(value))

    def _step(self, name: str, *args: Expr) -> None:
        with self.core.mark("ordered", "V"):
            self.core.call(name, *args)

    def _cast(self, target: Expr, source: Expr, rounding: str, count: Expr) -> None:
        self._step("Cast", target, source, symbol(f"RoundMode::CAST_{rounding}"), count)

    @contextmanager
    def _loaded(self, side: Side, name: str, first: Expr, count: Expr) -> Iterator[None]:
        """Holds `count` elements of every term along one side of the tile."""
        core, terms = self.core, {k: t for k, t in self.terms.items() if t.side is side}
        with ExitStack() as regions:
            if terms:
                ring = core.ring(name, SLOTS, "MTE2", "V")
                slot = regions.enter_context(core.turn(name, SLOTS))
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
        offset = self.frame.offset(tensor, 0, self.frame.start(term.side) + first)
        source = at(self.core.gm(term.name, tensor.dtype), offset)
        self.core.call(
            "CopyIn", target, source, pure("Rows", 1, count * ITEM_BYTES[tensor.dtype], 0, 0)
        )

    @contextmanager
    def columns(self) -> Iterator[None]:
        """Encloses the calls of `finish` for one tile."""
        with self._loaded(self.plan.right, "columns", 0, self.frame.size(self.plan.right)):
            yield

    def finish(self, tensor: Expr, offset: Expr, row: Expr, rows: Expr) -> None:
        """Turns `rows` rows of sums, which it overwrites, into rows of C."""
        core, problem = self.core, self.problem
        x, dtype, count = at(tensor, offset), problem.acc_dtype, rows * self.pitch
        with self._loaded(self.plan.left, "rows", row, rows):
            bias_is_first = problem.bias == "int32" or not problem.scale
            if bias_is_first:
                self._apply("Add", "bias", x, rows)
            if problem.scale:
                sums, dtype = x, "fp32"
                x = at(core.view(f"{tensor.name}Float", tensor.name, dtype), offset)
                self._cast(x, sums, "RINT", count)
            if problem.scale == "tensor":
                self._step("Muls", x, x, self._tensor_scale(), count)
            self._apply("Mul", "scale", x, rows)
            self._apply("Mul", "token_scale", x, rows)
            if not bias_is_first:
                self._apply("Add", "bias", x, rows)
        if problem.relu:
            self._step("Maxs", x, x, self.literal(0, dtype), count)
        ring = core.ring("out", SLOTS, "V", "MTE3")
        with core.turn("out", SLOTS) as slot:
            with core.write(ring, slot):
                self._round(at(self.out, slot * self.chunk), x, dtype, count)
            with core.read(ring, slot), accumulating(core, problem.accumulate, problem.out_dtype):
                self._store(slot * self.chunk, row, rows)

    def _tensor_scale(self) -> Expr:
        is_bf16 = self.problem.scale_dtype == "bf16"
        scale = self.core.gm("scale", "uint16" if is_bf16 else "fp32")
        value = pure(f"{scale.name}.GetValue", self.frame.base(self.frame.tensors["scale"]))
        return pure("WidenBf16", value) if is_bf16 else value

    def _apply(self, operation: str, key: str, x: Expr, rows: Expr) -> None:
        """One repeat per row, for each strip of 64 columns."""
        if key not in self.terms:
            return
        core, term, values = self.core, self.terms[key], self._values[key]
        is_per_row = term.side is self.plan.left
        if is_per_row:  # each row's value fills one block, which all of the row's lanes then read
            is_int = term.tensor.dtype == "int32"
            spread = core.view("ubSpreadInt", "ubSpread", "int32") if is_int else symbol("ubSpread")
            self._step(
                "Brcb", spread, values, ceil_div(rows, BLOCK), pure("BrcbRepeatParams", 1, BLOCK)
            )
        strides = pure("PerRow" if is_per_row else "PerColumn", self.pitch // BLOCK)
        cols = self.frame.size(self.plan.right)
        with core.mark("ordered", "V"), core.loop("col", cols, 0, LANES) as col:
            strip, lanes = at(x, col), pure("uint64_t", ir.smaller(LANES, cols - col))
            other = spread if is_per_row else at(values, col)
            core.call(operation, strip, strip, other, lanes, rows, strides)

    def _round(self, target: Expr, x: Expr, dtype: str, count: Expr) -> None:
        if self.problem.out_dtype == dtype:
            self._step("Muls", target, x, self.literal(1, dtype), count)
        elif self.problem.out_dtype == "int8":
            # There is no cast from fp32 to int8. Whole numbers pass through fp16 unchanged.
            self._step("Mins", x, x, self.literal(127, dtype), count)
            self._step("Maxs", x, x, self.literal(-128, dtype), count)
            self._cast(x, x, "RINT", count)
            self._cast(self.halves, x, "NONE", count)
            self._cast(target, self.halves, "RINT", count)
        else:
            self._cast(target, x, "RINT", count)

    def _store(self, start: Expr, row: Expr, rows: Expr) -> None:
        core, frame, right = self.core, self.frame, self.plan.right
        c, cols = frame.tensors["c"], frame.size(right)
        size = ITEM_BYTES[c.dtype]

        def copy(col: Expr, width: Expr, stride: Expr) -> None:
            offset = frame.offset(c, frame.start(self.plan.left) + row, frame.start(right) + col)
            gaps = (self.pitch * size // 32 - ceil_div(width * size, 32), (stride - width) * size)
            params = pure("Rows", rows, width * size, *gaps)
            core.call(
                "DataCopyPad", at(core.gm("c", c.dtype), offset), at(self.out, start + col), params
            )

        if not c.is_packed:
            copy(0, cols, c.pitch)
            return
        with core.loop("col", cols, 0, c.nz_width) as col:
            copy(col, core.let("width", ir.smaller(c.nz_width, cols - col)), c.nz_width)
