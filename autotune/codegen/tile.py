"""The IR's view of the C++ `Tile`, and where a tile's elements lie in GM."""

from dataclasses import dataclass
from typing import Any

from autotune.codegen.ir import Expr, smaller
from autotune.codegen.rings import Core
from autotune.space.plan import Plan, Side
from autotune.space.tensor import Tensor, round_up

HANDOFF_SLOTS = 2


class Frame:
    """The values that the C++ around the IR defines. Those that cannot vary are constants."""

    def __init__(self, core: Core, plan: Plan) -> None:
        problem = plan.problem
        self.plan = plan
        self.m = core.given("m", 1, problem.max_m)
        self.tensors = {tensor.name: tensor for tensor in problem.tensors(self.m)}
        self.core = core.given("walk.core", 0, plan.chip.cores)
        self.cores = core.given("walk.cores", 1, plan.chip.cores)

        width = plan.b.tile
        self._start = {
            "a": core.given("tile.m0", 0, problem.max_m),
            "b": core.given("tile.n0", 0, (problem.n - 1) // width * width),
        }
        self._size = {
            "a": core.given("tile.m", 1, plan.a.tile),
            "b": core.given("tile.n", problem.n % width or width, min(problem.n, width)),
        }
        self.matrix = core.given("tile.matrix", 0, (problem.groups or problem.batch) - 1)

        last = plan.k_blocks - 1
        self.block0 = core.given("tile.block0", 0, last) if plan.splits else 0
        self.blocks = core.given("tile.blocks", 1, last + 1) if plan.splits else last + 1
        self.sharers = core.given("tile.sharers")
        self.partial = core.given("tile.partial")

    def start(self, side: Side) -> Expr:
        return self._start[side.name]

    def size(self, side: Side) -> Expr:
        return self._size[side.name]

    @property
    def full_blocks(self) -> Expr:
        """The tile's K blocks, less the short one at the end of K."""
        full, tail = divmod(self.plan.problem.k, self.plan.deep)
        return smaller(self.blocks, full - self.block0) if tail else self.blocks

    def handoff_slot(self, turn: Expr) -> Expr:
        """In the workspace, of the core's `turn`-th tile."""
        return self.core * HANDOFF_SLOTS + turn % HANDOFF_SLOTS

    def base(self, tensor: Tensor) -> Expr:
        """Where the tile's matrix of a batch or a group starts."""
        return self.matrix * tensor.matrix_stride if tensor.count > 1 else 0

    def offset(self, tensor: Tensor, row: Expr, col: Expr) -> Expr:
        """Of a stored row and column; in an NZ matrix `col` starts a block."""
        if tensor.is_packed:
            return self.base(tensor) + col * tensor.pitch + row * tensor.nz_width
        return self.base(tensor) + row * tensor.pitch + col


@dataclass(frozen=True)
class Panels:
    """A repacked operand: strips as wide as an L1 tile's rows, each contiguous."""

    tensor: Tensor
    width: int

    @staticmethod
    def of(side: Side, tensor: Tensor) -> "Panels":
        return Panels(tensor, side.tile if side.is_transposed else side.depth)

    @property
    def matrix_stride(self) -> Any:
        rows, cols = self.tensor.stored_shape
        return rows * round_up(cols, self.width)

    def offset(self, matrix: Expr, row: Expr, col: Expr) -> Expr:
        base = matrix * self.matrix_stride if self.tensor.count > 1 else 0
        return base + col * self.tensor.stored_shape[0] + row * self.width


def sums_pitch(plan: Plan) -> int:
    """Row pitch of an accumulator tile in the workspace and in UB: 32 bytes even as int8."""
    return round_up(plan.right.tile, 32)


def sums_size(plan: Plan) -> int:
    return plan.left.tile * sums_pitch(plan)
