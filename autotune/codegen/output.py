"""A tile's way out of the cube core: the accumulator, the bias and scales, and Fixpipe."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from autotune.codegen import ir
from autotune.codegen.ir import Expr, at, pure, symbol
from autotune.codegen.operand import Operand
from autotune.codegen.rings import C_TYPES, Core
from autotune.codegen.tile import Frame, sums_pitch, sums_size
from autotune.space.tensor import ITEM_BYTES, ceil_div, round_up

# By accumulator and output type. A per-channel mode has a V in front.
QUANT_MODES = {
    ("fp32", "fp16"): "F322F16",
    ("fp32", "bf16"): "F322BF16",
    ("int32", "fp16"): "DEQF16",
    ("int32", "int8"): "REQ8",
}

# Takes an L0C tile, its first row and column in the L1 tile, its rows and columns, and its pitch.
Store = Callable[[Expr, Expr, Expr, Expr, Expr, Expr], None]


@contextmanager
def accumulating(core: Core, operation: str | None, dtype: str) -> Iterator[None]:
    """Around stores to C only: stores to the workspace must stay plain."""
    if operation:
        core.call(f"SetAtomic{operation.title()}<{C_TYPES[dtype]}>")
    yield
    if operation:
        core.call("SetAtomicNone")


class Output:
    def __init__(self, core: Core, frame: Frame, left: Operand, right: Operand) -> None:
        self.core, self.frame, self.left, self.right = core, frame, left, right
        plan = self.plan = frame.plan
        problem, width = plan.problem, right.side.l1_outer
        self.problem = problem
        self._sub_size = left.side.l0_outer * right.side.l0_outer
        stages = plan.schedule.l0c_stages
        self._l0c = core.local(
            "l0C", "l0c", problem.acc_dtype, stages * plan.sub_tiles * self._sub_size
        )
        self._ring = core.ring("l0C", stages, "M", "FIX")
        self._slot: Expr = 0
        self._scales: Expr = 0
        if plan.cube_bias:
            assert problem.bias
            self._l1_bias = core.local("l1Bias", "l1", problem.bias, round_up(width, 32))
            self._table = core.local("biasTable", "table", problem.acc_dtype, round_up(width, 32))
        if plan.cube_scales:
            self._l1_scale = core.local("l1Scale", "l1", "uint64", 2 * width)

    def accumulator(self, row: Expr, col: Expr) -> Expr:
        index = self._slot * self.plan.sub_tiles + row * self.right.side.steps + col
        return at(self._l0c, index * self._sub_size)

    def bias(self, col: Expr) -> Expr:
        return at(self._table, col * self.right.side.block)

    @contextmanager
    def each_sub_tile(self, op: Operand) -> Iterator[tuple[Expr, Expr]]:
        """The index and the size of each L0 tile that the L1 tile has along one operand."""
        side, size = op.side, self.frame.size(op.side)
        if side.steps == 1:
            yield 0, size
            return
        with self.core.loop(f"{side.name}Tile", ceil_div(size, side.block)) as index:
            rest = size - index * side.block
            yield index, self.core.let(f"{side.name}Size", ir.smaller(side.block, rest))

    @contextmanager
    def tile(self, turn: Expr, is_whole: Expr) -> Iterator[None]:
        """Encloses the Mmads of the core's `turn`-th tile, and stores its whole or partial sum."""
        core = self.core
        with core.turn("l0C", self._ring.slots) as self._slot, self._channel_scales():
            with core.write(self._ring, self._slot), self._bias_table():
                yield
            with core.read(self._ring, self._slot):
                if is_whole is True:
                    self._store_whole(turn)
                elif is_whole is False:
                    self._store_partial()
                else:
                    with core.when(is_whole):
                        self._store_whole(turn)
                    with core.otherwise():
                        self._store_partial()

    def _vector(self, name: str) -> Expr:
        return self.frame.offset(self.frame.tensors[name], 0, self.frame.start(self.plan.b))

    @contextmanager
    def _bias_table(self) -> Iterator[None]:
        core, dtype, width = self.core, self.problem.bias, self.frame.size(self.plan.b)
        with ExitStack() as regions:
            if self.plan.cube_bias and dtype:
                staged = core.ring("l1Bias", 1, "MTE2", "MTE1")
                table = core.ring("biasTable", 1, "MTE1", "M")
                with core.write(staged, 0):
                    source = at(core.gm("bias", dtype), self._vector("bias"))
                    core.call("DataCopy", self._l1_bias, source, pure("RowsToNz", 1, width, 1, 1))
                with core.read(staged, 0), core.write(table, 0):
                    bursts = pure("Bursts", 1, ceil_div(width * ITEM_BYTES[dtype], 64), 0, 0)
                    core.call("DataCopy", self._table, self._l1_bias, bursts)
                regions.enter_context(core.read(table, 0))
            yield

    @contextmanager
    def _channel_scales(self) -> Iterator[None]:
        core = self.core
        with ExitStack() as regions:
            if self.plan.cube_scales:
                ring = core.ring("l1Scale", 2, "MTE2", "FIX")
                slot = regions.enter_context(core.turn("scale", ring.slots))
                self._scales = slot * self.right.side.l1_outer
                # Nd2Nz takes a ragged length but no 64-bit type, so it copies pairs of words.
                words = core.view("l1ScaleWords", "l1Scale", "uint32")
                with core.write(ring, slot):
                    core.call(
                        "DataCopy",
                        at(words, 2 * self._scales),
                        at(core.gm("scale", "uint32"), 2 * self._vector("scale")),
                        pure("RowsToNz", 1, 2 * self.frame.size(self.plan.b), 1, 1),
                    )
                regions.enter_context(core.read(ring, slot))
            yield

    def _each_store(self, store: Store) -> None:
        left, right = self.left, self.right
        with self.each_sub_tile(left) as (row, rows), self.each_sub_tile(right) as (col, cols):
            corner = (row * left.side.block, col * right.side.block)
            store(self.accumulator(row, col), *corner, rows, cols, left.fractals(rows) * 16)

    def _store_whole(self, turn: Expr) -> None:
        if self.plan.is_direct:
            self._store_direct(self.problem.accumulate)
            return
        with self.core.mark("handoff", value=turn):
            self._store_sums("handoff", self.frame.handoff_slot(turn))

    def _store_partial(self) -> None:
        if self.plan.adds:
            self._store_direct("add")
        else:
            self._store_sums("partials", self.frame.partial)

    def _store_direct(self, operation: str | None) -> None:
        with accumulating(self.core, operation, self.problem.out_dtype):
            self._each_store(self._store_output)

    def _store_sums(self, pointer: str, index: Expr) -> None:
        dtype, stride = self.problem.acc_dtype, sums_pitch(self.plan)

        def store(tile: Expr, row: Expr, col: Expr, rows: Expr, cols: Expr, pitch: Expr) -> None:
            offset = index * sums_size(self.plan) + row * stride + col
            params = _drain(rows, cols, pitch, stride, "NoQuant")
            name = f"Fixpipe<{C_TYPES[dtype]}, {C_TYPES[dtype]}, CFG_ROW_MAJOR>"
            self.core.call(name, at(self.core.gm(pointer, dtype), offset), tile, params)

        self._each_store(store)

    def _store_output(
        self, tile: Expr, row: Expr, col: Expr, rows: Expr, cols: Expr, pitch: Expr
    ) -> None:
        core, frame, problem = self.core, self.frame, self.problem
        c, types = frame.tensors["c"], (problem.acc_dtype, problem.out_dtype)
        offset = frame.offset(
            c, frame.start(self.left.side) + row, frame.start(self.right.side) + col
        )
        stride, config, mode = c.pitch, "CFG_ROW_MAJOR", QUANT_MODES.get(types, "NoQuant")
        if c.is_packed:  # the stride is between column blocks, in 32 bytes
            stride, config = c.pitch * ITEM_BYTES[c.dtype] // 2, "CFG_NZ"
            cols = round_up(cols, 16)
        scales, extras = [], [True] if problem.relu else []
        if problem.scale == "channel":
            scales, mode = [at(self._l1_scale, self._scales + col)], f"V{mode}"
        elif problem.scale:
            extras = [problem.relu, self._tensor_scale()]
        core.call(
            f"Fixpipe<{C_TYPES[c.dtype]}, {C_TYPES[problem.acc_dtype]}, {config}>",
            at(core.gm("c", c.dtype), offset),
            tile,
            *scales,
            _drain(rows, cols, pitch, stride, mode, *extras),
        )

    def _tensor_scale(self) -> Expr:
        is_packed = self.problem.scale_dtype == "uint64"
        scale = self.core.gm("scale", "uint64" if is_packed else "uint32")
        value = pure(f"{scale.name}.GetValue", self.frame.base(self.frame.tensors["scale"]))
        return value if is_packed else pure("PackScale", value, self.problem.out_dtype == "int8")


def _drain(rows: Expr, cols: Expr, pitch: Expr, stride: Expr, mode: str, *extras: Expr) -> Expr:
    unit_flag = ir.hook("unit_flag", 0, True)
    return pure(
        "Drain", rows, cols, pitch, stride, symbol(f"QuantMode_t::{mode}"), unit_flag, *extras
    )
