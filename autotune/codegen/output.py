"""A tile's way out of the cube core: the accumulator, the bias and scales, and Fixpipe."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from autotune.codegen import ir
from autotune.codegen.core import BIAS_TABLE, L0A, L0B, L0C, L1, Core
from autotune.codegen.ir import Expr, at, pure, symbol
from autotune.codegen.operand import Loader
from autotune.codegen.tile import TileContext
from autotune.space.epilogue import SCALE_KEPT_BITS, SCALE_SIGNED
from autotune.space.plan import Store
from autotune.space.tensor import DTYPES, FP32, UINT32, UINT64, DType, ceil_div, round_up

# By accumulator and output type. A per-channel mode has a V in front.
QUANT_MODES = {
    ("fp32", "fp16"): "F322F16",
    ("fp32", "bf16"): "F322BF16",
    ("int32", "fp16"): "DEQF16",
    ("int32", "int8"): "REQ8",
}

# Takes an L0C tile, its first row and column in the L1 tile, its rows and columns, and its pitch.
_Writer = Callable[[Expr, Expr, Expr, Expr, Expr, Expr], None]


@contextmanager
def accumulating(core: Core, operation: str | None, dtype: DType) -> Iterator[None]:
    """Around stores to C only: stores to the workspace must stay plain."""
    if operation:
        core.call(f"SetAtomic{operation.title()}<{dtype.c_type}>")
    yield
    if operation:
        core.call("SetAtomicNone")


class Output:
    def __init__(self, core: Core, tile: TileContext, left: Loader, right: Loader) -> None:
        self.core, self.tile, self.left, self.right = core, tile, left, right
        plan = self.plan = tile.plan
        problem, width = plan.problem, right.side.l1_outer
        self.problem = problem
        size = left.side.l0_outer * right.side.l0_outer
        self._sub_size = core.constant("L0C_SIZE", size, "elements in one accumulator")
        stages = plan.schedule.l0c_stages
        self._l0c = core.local("l0C", L0C, problem.acc_dtype, stages * plan.sub_tiles * size)
        self._ring = core.ring("l0C", stages, "M", "FIX")
        self._slot: Expr = 0
        self._scales: Expr = 0
        self._takes_unit_flags = True
        if plan.cube_bias:
            assert problem.bias
            padded = round_up(width, 32)
            self._l1_bias = core.local("l1Bias", L1, DTYPES[problem.bias], padded)
            self._table = core.local("biasTable", BIAS_TABLE, problem.acc_dtype, padded)
        if plan.cube_scales:
            self._l1_scale = core.local("l1Scale", L1, UINT64, 2 * width)

    def accumulator(self, row: Expr, col: Expr) -> Expr:
        index = self._slot * self.plan.sub_tiles + row * self.right.side.steps + col
        return at(self._l0c, index * self._sub_size)

    def bias(self, col: Expr) -> Expr:
        return at(self._table, col * self.right.block)

    @contextmanager
    def each_sub_tile(self, op: Loader) -> Iterator[tuple[Expr, Expr]]:
        """The index and the size of each L0 tile that the L1 tile has along one operand."""
        side, size = op.side, self.tile.size(op.side)
        if side.steps == 1:
            yield 0, size
            return
        with self.core.loop(f"{side.name}Tile", ceil_div(size, op.block)) as index:
            rest = size - index * op.block
            yield index, self.core.let(f"{side.name}Size", ir.minimum(op.block, rest))

    @contextmanager
    def sums(self, index: Expr, is_whole: Expr) -> Iterator[None]:
        """Encloses the Mmads of the core's `index`-th pass, and stores its whole or partial sum."""
        core = self.core
        with core.stage("l0C", self._ring.slots) as self._slot, self._channel_scales():
            with core.write(self._ring, self._slot), self._bias_table():
                yield
            with core.read(self._ring, self._slot):
                if is_whole is True:
                    self._store_whole(index)
                elif is_whole is False:
                    self._store_partial(index)
                else:
                    with core.when(is_whole):
                        self._store_whole(index)
                    with core.otherwise():
                        self._store_partial(index)

    def _fetch_vector(self, name: str, target: Expr, dtype: DType, words: int = 1) -> None:
        """Copies the tile's part of a vector into L1, each element as `words` of this type."""
        tile, side = self.tile, self.plan.b
        start = tile.base(tile.tensors[name]) + tile.start(side)
        params = pure("MakeNd2NzParams", 1, words * tile.size(side), 1, 1)
        gm = self.core.gm(
            "packedScale" if name == "scale" and self.plan.packs_scales else name, dtype
        )
        self.core.call("DataCopy", target, at(gm, words * start), params)

    @contextmanager
    def _bias_table(self) -> Iterator[None]:
        core, width = self.core, self.tile.size(self.plan.b)
        with ExitStack() as regions:
            if self.plan.cube_bias:
                dtype = self.tile.tensors["bias"].dtype
                staged = core.ring("l1Bias", 1, "MTE2", "MTE1")
                table = core.ring("biasTable", 1, "MTE1", "M")
                with core.write(staged, 0):
                    self._fetch_vector("bias", self._l1_bias, dtype)
                with core.read(staged, 0), core.write(table, 0):
                    bursts = pure("MakeCopyParams", 1, ceil_div(dtype.nbytes(width), 64), 0, 0)
                    core.call("DataCopy", self._table, self._l1_bias, bursts)
                regions.enter_context(core.read(table, 0))
            yield

    @contextmanager
    def _channel_scales(self) -> Iterator[None]:
        core = self.core
        with ExitStack() as regions:
            if self.plan.cube_scales:
                ring = core.ring("l1Scale", 2, "MTE2", "FIX")
                slot = regions.enter_context(core.stage("scale", ring.slots))
                self._scales = slot * self.right.side.l1_outer
                # Nd2Nz takes a ragged length but no 64-bit type, so it copies pairs of words.
                words = core.view("l1ScaleWords", self._l1_scale, UINT32)
                with core.write(ring, slot):
                    self._fetch_vector("scale", at(words, 2 * self._scales), UINT32, words=2)
                regions.enter_context(core.read(ring, slot))
            yield

    def _each_store(self, store: _Writer) -> None:
        left, right = self.left, self.right
        with self.each_sub_tile(left) as (row, rows), self.each_sub_tile(right) as (col, cols):
            corner = (row * left.block, col * right.block)
            store(self.accumulator(row, col), *corner, rows, cols, left.fractals(rows) * 16)

    def _store_whole(self, index: Expr) -> None:
        if self.plan.fixpipe_writes_c:
            self._store_direct(self.problem.accumulate)
            return
        with self.tile.handoff(index):
            self._store_sums("handoff", self.tile.handoff_slot(index // self.plan.passes), index)

    def _store_partial(self, index: Expr) -> None:
        if Store.ATOMIC in self.plan.stores:
            self._store_direct("add")
        else:
            self._store_sums("partials", self.tile.partial, index)

    def _store_direct(self, operation: str | None) -> None:
        with accumulating(self.core, operation, self.problem.c_dtype):
            self._each_store(self._store_output)

    def _store_sums(self, pointer: str, slot: Expr, index: Expr) -> None:
        dtype, stride, parts = self.problem.acc_dtype, self.tile.sums_pitch, self.left.side.parts
        start = slot * self.tile.sums_size + index % self.plan.passes * self.tile.pass_size

        def store(sums: Expr, row: Expr, col: Expr, rows: Expr, cols: Expr, pitch: Expr) -> None:
            offset = start + row * parts * stride + col
            params = self._params(rows * parts, cols, pitch, stride, "NoQuant")
            name = f"Fixpipe<{dtype.c_type}, {dtype.c_type}, CFG_ROW_MAJOR>"
            self.core.call(name, at(self.core.gm(pointer, dtype), offset), sums, params)

        self._each_store(store)

    def add_up_slices(self) -> None:
        """A row of ones times the slices, one under another, adds them up in a fixed order."""
        core, tile, plan = self.core, self.tile, self.plan
        depth, width = round_up(plan.most_slices, 16), plan.reduce_width
        core.add(ir.barrier("slices_stored"))
        for memory in (L1, L0A, L0B, L0C):
            core.reuse(memory)
        ones = core.local("l0Ones", L0A, FP32, 16 * depth)
        l1 = core.local("l1Slices", L1, FP32, depth * width)
        l0 = core.local("l0Slices", L0B, FP32, depth * width)
        total = core.local("l0Total", L0C, FP32, 16 * width)
        pipes = {"l1Slices": ("MTE2", "MTE1"), "l0Slices": ("MTE1", "M"), "l0Total": ("M", "FIX")}
        in_l1, in_l0, in_l0c = (core.ring(name, 1, *ends) for name, ends in pipes.items())
        self._takes_unit_flags = False
        core.comment("A row of ones times a band's slices adds them up.")
        core.call("InitConstValue", ones, pure("MakeOnesParams", depth // FP32.c0))
        with tile.bands(tile.core, tile.cores, width // plan.sums_pitch) as (row, band):
            rows = core.let("rows", ir.minimum(band, tile.size(plan.left) - row))
            cells = core.let("cells", rows * tile.sums_pitch)
            with core.write(in_l1, 0):
                start = tile.partial * tile.sums_size + row * tile.sums_pitch
                params = pure("MakeNd2NzParams", tile.sharers, cells, tile.sums_size, depth)
                core.call("DataCopy", l1, at(core.gm("partials", FP32), start), params)
            with core.read(in_l1, 0), core.write(in_l0, 0):
                window = pure(
                    "MakeLoad3dParams<float>", depth, round_up(tile.sharers, 16), cells, False
                )
                core.call("LoadData", l0, l1, window)
            with core.read(in_l0, 0), core.write(in_l0c, 0):
                params = pure("MakeMmadParams", 16, cells, tile.sharers, True, 0)
                core.call("Mmad", total, ones, l0, params)
            with (
                core.read(in_l0c, 0),
                accumulating(core, self.problem.accumulate, self.problem.c_dtype),
                core.loop("line", rows) as line,
            ):
                sums = at(total, line * tile.sums_pitch * 16)
                self._store_output(sums, row + line, 0, 1, tile.size(plan.right), 16)

    def _store_output(
        self, sums: Expr, row: Expr, col: Expr, rows: Expr, cols: Expr, pitch: Expr
    ) -> None:
        core, tile, problem = self.core, self.tile, self.problem
        c, types = tile.tensors["c"], (problem.acc_dtype, problem.out_dtype)
        offset = tile.offset(c, tile.start(self.left.side) + row, tile.start(self.right.side) + col)
        stride, config, mode = tile.pitch(c), "CFG_ROW_MAJOR", QUANT_MODES.get(types, "NoQuant")
        if c.is_packed:  # the stride is between column blocks, in 32 bytes
            stride, config = c.dtype.nbytes(stride) // 2, "CFG_NZ"
            cols = round_up(cols, 16)
        scales, extras = [], [True] if problem.relu else []
        if self.plan.cube_scales:
            scales, mode = [at(self._l1_scale, self._scales + col)], f"V{mode}"
        elif problem.scale == "tensor":
            extras = [problem.relu, self._tensor_scale()]
        core.call(
            f"Fixpipe<{c.dtype.c_type}, {problem.acc_dtype.c_type}, {config}>",
            at(core.gm("c", c.dtype), offset),
            sums,
            *scales,
            self._params(rows, cols, pitch, stride, mode, *extras),
        )

    def _tensor_scale(self) -> Expr:
        is_packed = self.problem.scale_dtype == "uint64"
        scale = self.core.gm("scale", UINT64 if is_packed else UINT32)
        value = pure(f"{scale.name}.GetValue", self.tile.base(self.tile.tensors["scale"]))
        if is_packed:
            return value
        kept = self.core.constant("SCALE_KEPT_BITS", SCALE_KEPT_BITS, "10 of the mantissa")
        flags = SCALE_SIGNED * (self.problem.out_dtype == "int8")
        return pure("PackScale", value, kept, self.core.constant("SCALE_FLAGS", flags))

    def unit_flag(self, is_last: Expr) -> Expr:
        off = self.core.constant("UNIT_FLAG_OFF", 0)
        return ir.hook("unit_flag", off, is_last) if self._takes_unit_flags else off

    def _params(
        self, rows: Expr, cols: Expr, pitch: Expr, stride: Expr, mode: str, *extras: Expr
    ) -> Expr:
        quant = symbol(f"QuantMode_t::{mode}")
        shape = (rows, cols, pitch, stride)
        return pure("MakeFixpipeParams", *shape, quant, self.unit_flag(True), *extras)
