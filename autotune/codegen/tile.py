"""The IR's view of the C++ `Tile`, and where a tile's elements lie in GM."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from autotune.codegen import ir
from autotune.codegen.core import Core
from autotune.codegen.ir import Expr, Pair, minimum, pure
from autotune.space.plan import FEED_SLOTS, Plan, Side
from autotune.space.tensor import FP32, INT4, INT64, LINE_BYTES, Tensor, ceil_div, round_up


class TileContext:
    """The values that the C++ around the IR defines. Those that cannot vary are constants."""

    def __init__(self, core: Core, plan: Plan) -> None:
        problem = plan.problem
        self.plan, self._core = plan, core
        self.m = core.given("m", 1, problem.max_m)
        self.tensors = {tensor.name: tensor for tensor in problem.tensors(self.m)}
        # In the workspace: A as rows of int4, and SwiGLU's rows before they are quantised.
        pitch = round_up(problem.k, INT4.elements(LINE_BYTES))
        self.nibbles = Tensor("nibbles", INT4, 2 * self.m, problem.k, ld=pitch)
        self.gated = Tensor(
            "gated", FP32, self.m, problem.columns, ld=round_up(problem.columns, 64)
        )
        self.core = core.given("scheduler.core", 0, plan.chip.cores)
        self.cores = core.given("scheduler.cores", 1, plan.chip.cores)

        # The file's template prints these, with the others that the scheduler reads.
        sizes = {"N": problem.n, "TILE_M": plan.a.tile, "TILE_N": plan.b.tile, "CORES": plan.cores}
        sizes |= {"K_BLOCKS": plan.k_blocks, "SPLIT_K": plan.schedule.split_k}
        sizes |= {"COLUMNS": problem.columns, "STRETCHES": plan.stretches, "PASSES": plan.passes}
        self.constants = {name: core.constant(name, value) for name, value in sizes.items()}

        width, last, columns = plan.b.tile, plan.k_blocks - 1, problem.columns
        self._bounds = {
            "m0": (0, problem.max_m),
            "n0": (0, problem.n - columns + (columns - 1) // width * width),
            "mSize": (1, plan.a.tile),
            "nSize": (columns % width or width, min(columns, width)),
            "matrix": (0, (problem.groups or problem.batch) - 1),
            "block0": (0, last * plan.cuts_k),
            "blocks": (1, ceil_div(plan.pass_k, plan.deep))
            if plan.cuts_k
            else (last + 1, last + 1),
            "sharers": (0, 2**60),
            "partial": (0, 2**60),
        }
        own = self._own = self.fields("tile")
        self.matrix, self.sharers, self.partial = own["matrix"], own["sharers"], own["partial"]
        self.block0 = own["block0"]
        self.blocks = own["blocks"] if plan.cuts_k else self.constants["K_BLOCKS"]

    def fields(self, variable: str) -> dict[str, Expr]:
        """Of the C++ `Tile` of that name."""
        given = self._core.given
        return {name: given(f"{variable}.{name}", *ends) for name, ends in self._bounds.items()}

    def locate(self, method: str, index: Expr) -> None:
        """Asks the scheduler for the tile that the code after this works on."""
        with self._core.mark("locate"):
            self._core.add(ir.assign("const Tile tile", pure(f"scheduler.{method}", index)))

    def start(self, side: Side) -> Expr:
        return self._own["m0" if side is self.plan.a else "n0"]

    def size(self, side: Side) -> Expr:
        if side is self.plan.b and self.plan.problem.columns % side.tile == 0:
            return self.constants["TILE_N"]
        return self._own["mSize" if side is self.plan.a else "nSize"]

    @property
    def full_blocks(self) -> Expr:
        """The tile's K blocks, less the short one at the end of K."""
        full, tail = divmod(self.plan.problem.k, self.plan.deep)
        if not tail:
            return self.blocks
        full = full and self._core.constant("FULL_K_BLOCKS", full)
        return minimum(self.blocks, full - self.block0) if self.plan.cuts_k else full

    def handoff(self, index: Expr) -> AbstractContextManager[Expr]:
        """Encloses the use of a slot for the core's `index`-th pass. A tile's passes share one."""
        return self._core.mark(
            "handoff", f"{self.plan.schedule.handoff_stages} {self.plan.passes}", index
        )

    def handoff_slot(self, index: Expr) -> Expr:
        """In the workspace, of the core's `index`-th tile."""
        slots = self.plan.schedule.handoff_stages
        return self.core * slots + index % slots

    def feed_slot(self, side: Side, slot: Expr) -> Expr:
        """Where a slot of this core's ring starts in the workspace."""
        size = self._core.constant(f"FEED_{side.name.upper()}_SIZE", side.tile * side.depth)
        return (self.core * FEED_SLOTS + slot) * size

    def stored_block(self, side: Side, k0: Expr, depth: Expr) -> tuple[Pair, Pair]:
        """The first row and column, and the shape, of a stretch of the tile's K as it is stored."""
        corner, shape = (self.start(side), k0), (self.size(side), depth)
        return (corner[::-1], shape[::-1]) if side.is_transposed else (corner, shape)

    @contextmanager
    def bands(self, index: Expr, cores: Expr, most: int) -> Iterator[tuple[Expr, Expr]]:
        """One of `cores` cores' share of the split tiles: each band's first row, and its height."""
        core, left = self._core, self.plan.left
        tiles = core.given("scheduler.split")
        extent = self.m if left is self.plan.a else self.constants["N"]
        tallest = self.constants["TILE_M" if left is self.plan.a else "TILE_N"]
        height = core.let("height", minimum(tallest, extent))
        per_tile = core.let("perTile", ir.maximum(cores // ir.maximum(tiles, 1), 1))
        band = core.let("band", ir.maximum(minimum(ceil_div(height, per_tile), most), 1))
        bands = core.let("bands", ceil_div(height, band))
        with core.loop("piece", tiles * bands, index, cores) as piece:
            self.locate("Split", piece // bands)
            row = core.let("row", piece % bands * band)
            with core.when(row < self.size(left)):
                yield row, band

    def base(self, tensor: Tensor, matrix: Expr = None) -> Expr:
        """Where a matrix of a batch or a group starts: by default, the tile's."""
        matrix = self.matrix if matrix is None else matrix
        if tensor.is_per_group and self.plan.problem.weight_list:
            place = self.plan.problem.offsets_row(tensor.name) * tensor.count + matrix
            table = self._core.gm("groupOffsets", INT64)
            return ir.maximum(pure(f"{table.name}.GetValue", place, dtype="int64"), 0)
        if tensor.count == 1:
            return 0
        size = self._core.constant(f"{tensor.name.upper()}_SIZE", tensor.matrix_stride)
        return matrix * size

    def pitch(self, tensor: Tensor) -> Expr:
        what = "rows in a column block" if tensor.is_packed else "elements from row to row"
        return self._core.constant(f"LD{tensor.name.upper()}", tensor.pitch, what)

    @property
    def sums_pitch(self) -> Expr:
        return self._core.constant("SUMS_PITCH", self.plan.sums_pitch, "of a tile's sums in GM")

    @property
    def pass_size(self) -> Expr:
        return self._core.constant("PASS_SIZE", self.plan.pass_size, "the sums of one pass")

    @property
    def sums_size(self) -> Expr:
        return self._core.constant("SUMS_SIZE", self.plan.passes * self.plan.pass_size)

    def offset(self, tensor: Tensor, row: Expr, col: Expr) -> Expr:
        """Of a stored row and column; in an NZ matrix `col` starts a block."""
        if tensor.is_packed:
            return self.base(tensor) + col * self.pitch(tensor) + row * tensor.nz_width
        return self.base(tensor) + row * self.pitch(tensor) + col


class Panels:
    """A repacked operand: strips as wide as an L1 tile's rows, each contiguous."""

    def __init__(self, side: Side, tensor: Tensor) -> None:
        self.tensor, self.width = tensor, side.panel_width
        rows, cols = tensor.stored_shape
        self.matrix_stride: Expr = rows * round_up(cols, self.width)

    def offset(self, matrix: Expr, row: Expr, col: Expr) -> Expr:
        base = matrix * self.matrix_stride if self.tensor.count > 1 else 0
        return base + col * self.tensor.stored_shape[0] + row * self.width
