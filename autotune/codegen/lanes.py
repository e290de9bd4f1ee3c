"""Vector calls on rows that lie in UB, and the operands that they spread over those rows."""

from autotune.codegen import ir
from autotune.codegen.core import UB, Core, camel, pascal, upper
from autotune.codegen.ir import Expr, Pair, at, pure, symbol
from autotune.codegen.tile import TileContext
from autotune.space.epilogue import Formula, add, multiply
from autotune.space.plan import Side
from autotune.space.tensor import FP32, UINT64, DType, Tensor, ceil_div

BLOCKS = 8  # of 32 bytes, in one repeat of a vector call
LANES = BLOCKS * FP32.c0
MAX_ROWS = 128  # a row is one repeat of a vector call, of 255 at most
SLOTS = 2

# The vector call for each formula that takes an operand. With an s, it takes a scalar.
CALLS: dict[Formula, str] = {add: "Add", multiply: "Mul"}


def literal(value: float, dtype: DType) -> Expr:
    text = f"{float(value)!r}f" if dtype.is_float else str(value)
    return symbol(text if dtype.bits == 32 else f"{dtype.c_type}({text})")


def ordered(core: Core, name: str, *args: Expr) -> None:
    with core.mark("ordered", "V"):
        core.call(name, *args)


def rounding(mode: str) -> Expr:
    return symbol(f"RoundMode::CAST_{mode}")


def cast(core: Core, target: Expr, source: Expr, mode: str, count: Expr) -> None:
    ordered(core, "Cast", target, source, rounding(mode), count)


def spread_rows(core: Core, target: Expr, values: Expr, rows: Expr) -> None:
    """Each row's value fills one block, which all of the row's lanes can then read."""
    ordered(
        core, "Brcb", target, values, ceil_div(rows, BLOCKS), pure("BrcbRepeatParams", 1, BLOCKS)
    )


def combine(
    core: Core,
    name: str,
    x: Expr,
    values: Expr,
    shape: Pair,
    pitch: Expr,
    dtype: DType,
    is_per_row: bool,
) -> None:
    """With a value for each column, or a spread one for each row. A repeat takes one row."""
    (rows, cols), lanes = shape, BLOCKS * dtype.c0
    strides = pure("MakePerRowParams" if is_per_row else "MakePerColumnParams", pitch // dtype.c0)
    with core.mark("ordered", "V"), core.loop("col", cols, 0, lanes) as col:
        strip, mask = at(x, col), pure("uint64_t", ir.minimum(lanes, cols - col))
        core.call(
            name, strip, strip, values if is_per_row else at(values, col), mask, rows, strides
        )


class Term:
    """A step's operand in UB. It has one element per row of A, or per column of B."""

    def __init__(
        self, core: Core, tile: TileContext, name: str, side: Side, length: int, dtype: DType
    ) -> None:
        """A slot holds `length` elements, which are used as `dtype`."""
        self.core, self.tile, self.side, self.dtype = core, tile, side, dtype
        self.tensor: Tensor = tile.tensors[name]
        # A packed scale arrives as two floats, of which the first is the scale.
        self._stored, self._words = (
            (FP32, 2) if self.tensor.dtype == UINT64 else (self.tensor.dtype, 1)
        )
        name = f"ub{pascal(name)}"
        self._staged = core.local(name, UB, self._stored, SLOTS * length * self._words)
        is_cast = self.tensor.dtype != dtype
        self._wide = core.local(f"{name}Wide", UB, FP32, length) if is_cast else None
        is_narrowed = is_cast and dtype != FP32
        self._narrow = core.local(f"{name}Narrow", UB, dtype, length) if is_narrowed else None
        self._length = core.constant(f"{upper(name)}_SIZE", length * self._words)

    def fetch(self, slot: Expr, first: Expr, count: Expr, place: Expr = 0, row: Expr = 0) -> None:
        """From the tile's `first` element on, to `place` in a slot. Scales may have many rows."""
        tensor, tile = self.tensor, self.tile
        offset = tile.base(tensor) + (tile.start(self.side) + first) + row * tensor.cols
        source = at(self.core.gm(camel(tensor.name), self._stored), offset * self._words)
        target = at(self._staged, slot * self._length + place * self._words)
        self.core.copy("CopyIn", target, source, 1, tensor.dtype.nbytes(count))

    def fetch_halves(self, slot: Expr, row: Expr = 0) -> Expr:
        """For the tile's columns in each half of B. Returns how much of the slot is in use."""
        tile, count = self.tile, self.tile.size(self.side)
        for half in range(tile.plan.halves):
            self.fetch(slot, half * tile.constants["COLUMNS"], count, half * tile.sums_pitch, row)
        return (tile.plan.halves - 1) * tile.sums_pitch + count

    def values(self, slot: Expr, count: Expr) -> Expr:
        staged = at(self._staged, slot * self._length)
        if self._wide is None:
            return staged
        if self._words > 1:
            ordered(self.core, "TakeEvenElements", self._wide, staged, ceil_div(2 * count, LANES))
        else:
            cast(self.core, self._wide, staged, "NONE", count)
        if self._narrow is None:
            return self._wide
        cast(self.core, self._narrow, self._wide, "RINT", count)
        return self._narrow
