"""The cube core's loop nest: tiles, L1 blocks along K, and L0 steps inside them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from tvm import tirx

from autotune.codegen import ir
from autotune.codegen.ir import Expr, at, pure
from autotune.codegen.operand import Operand
from autotune.codegen.output import Output
from autotune.codegen.rings import Core, Program, Ring
from autotune.codegen.tile import Frame
from autotune.space.plan import Plan
from autotune.space.tensor import ceil_div

LOCATE = "const Tile tile = walk.At({});"


@dataclass(frozen=True)
class Span:
    """A stretch of a tile's K. First and last are in the order of execution."""

    k0: Expr  # None multiplies zeros
    depth: Expr
    is_first: Expr
    is_last: Expr


class Cube:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.core = plan, Core()
        self.frame = Frame(self.core, plan)
        self.a, self.b = (Operand(self.core, self.frame, side) for side in (plan.a, plan.b))
        self.left, self.right = (self.a, self.b) if self.a.is_left else (self.b, self.a)
        self.output = Output(self.core, self.frame, self.left, self.right)
        self.count = self.core.given("walk.count")
        # Operands of one depth are fetched together, and share a ring.
        self.deep = [op for op in (self.a, self.b) if op.side.depth == plan.deep]
        self.shallow = [op for op in (self.a, self.b) if op not in self.deep]
        self.stages = plan.schedule.l1_stages
        self._held: dict[Operand, tuple[Expr, Expr]] = {}  # the L1 slot being read: start, first k
        self._fractals: dict[Operand, Expr] = {}

    def build(self) -> Program:
        core, plan = self.core, self.plan
        if plan.zeroes:
            self._zero_split_tiles()
        if plan.repacks:
            core.add(ir.meeting("repacked"))
        with core.loop("i", self.count) as i, core.mark("tile"):
            core.add(ir.line(LOCATE, i))
            for group in filter(None, (self.deep, self.shallow)):
                with core.mark("first_fetch", _name(group)):
                    if self.stages > 1:
                        self._fetch_block(group, 0)
            is_whole = i < core.given("walk.whole") if plan.schedule.stream_k else not plan.splits
            with self._tile(i, is_whole):
                self._k_blocks()
                self._await_zeroes(ir.equal(i, 0))
        self._await_zeroes(ir.equal(self.count, 0))
        if plan.reduces:
            core.add(ir.meeting("summed"))
        return core.program()

    def _tile(self, turn: Expr, is_whole: Expr) -> AbstractContextManager[None]:
        for op, name in ((self.a, "mFractals"), (self.b, "nFractals")):
            self._fractals[op] = self.core.let(name, op.fractals(self.frame.size(op.side)))
        return self.output.tile(turn, is_whole)

    def _zero_split_tiles(self) -> None:
        core = self.core
        core.comment("Cores add their sums into C, so each split tile is first set to 0 x 0.")
        with core.loop("i", core.given("walk.split"), self.frame.core, self.frame.cores) as i:
            core.add(ir.line("const Tile tile = walk.Split({});", i))
            with self._tile(i, is_whole=True):
                self._l0_step(0, Span(None, self.a.c0, True, True))
        core.add(ir.meeting("zeroed"))

    def _await_zeroes(self, is_due: Expr) -> None:
        """As late as can be, so that the first tile's loads hide the wait."""
        if self.plan.zeroes:
            self.core.add(ir.when(is_due, ir.meeting("all_zeroed")))

    def _block(self, position: Expr) -> tuple[Expr, Expr]:
        """The first k and the depth of the block that runs at `position`; a short one is last."""
        frame, deep = self.frame, self.plan.deep
        block = frame.block0 + ir.hook("k_order", position, frame.full_blocks)
        tail = self.plan.problem.k % deep
        return block * deep, ir.select(position < frame.full_blocks, deep, tail or deep)

    def _fetch(self, group: list[Operand], k0: Expr, depth: Expr) -> None:
        with self.core.turn(f"fill{_name(group)}", self.stages) as slot:
            k0, depth = self.core.let("fillK", k0), self.core.let("fillDepth", depth)
            with self.core.write(self._l1_ring(group), slot):
                for op in group:
                    op.fetch(slot, k0, depth)

    def _l1_ring(self, group: list[Operand]) -> Ring:
        return self.core.ring(f"l1{_name(group)}", self.stages, "MTE2", "MTE1")

    def _fetch_block(self, group: list[Operand], position: Expr) -> None:
        k0, depth = self._block(position)
        self._fetch(group, k0, ir.smaller(depth, group[0].side.depth))

    def _fetch_ahead(self, group: list[Operand], position: Expr) -> None:
        """The scalar unit stalls on a full queue, so a fetch is issued a step before its use."""
        with self.core.when(position + 1 < self.frame.blocks):
            self._fetch_block(group, position + 1)
        with self.core.otherwise():
            self.core.add(ir.mark("after_last_fetch", _name(group), ir.seq()))

    @contextmanager
    def _reading(self, group: list[Operand], k0: Expr) -> Iterator[None]:
        core, ring = self.core, self._l1_ring(group)
        with core.turn(f"use{_name(group)}", ring.slots) as slot, core.read(ring, slot):
            self._held |= {op: (op.l1_start(slot, k0), k0) for op in group}
            yield

    def _k_blocks(self) -> None:
        core, frame = self.core, self.frame
        with core.loop("block", frame.blocks) as p, core.mark("k_loop", "", frame.full_blocks):
            k0, depth = map(core.let, ("k0", "depth"), self._block(p))
            span = Span(k0, depth, ir.equal(p, 0), ir.equal(p + 1, frame.blocks))
            if self.stages == 1:
                self._fetch(self.deep, k0, depth)
            elif not self.shallow:
                self._fetch_ahead(self.deep, p)
            with self._reading(self.deep, k0):
                if self.shallow:
                    self._k_parts(span, p)
                else:
                    self._l0_steps(span)

    @contextmanager
    def _divide(self, span: Span, name: str, step: int) -> Iterator[tuple[Expr, Span]]:
        count = ceil_div(span.depth, step)
        with self.core.loop(name, count) as i, self.core.mark("k_loop", name, span.depth // step):
            depth = self.core.let(f"{name}Depth", ir.smaller(step, span.depth - i * step))
            first = tirx.all(span.is_first, ir.equal(i, 0))
            last = tirx.all(span.is_last, ir.equal(i + 1, count))
            yield i, Span(span.k0 + i * step, depth, first, last)

    def _k_parts(self, block: Span, position: Expr) -> None:
        """Walks a block of the deeper operand in blocks of the shallower one."""
        core, step = self.core, self.plan.shallow
        with self._divide(block, "part", step) as (i, part):
            if self.stages == 1:
                self._fetch(self.shallow, part.k0, part.depth)
            else:
                rest = block.depth - (i + 1) * step
                with core.when(rest > 0):
                    self._fetch(self.shallow, part.k0 + step, ir.smaller(step, rest))
                with core.otherwise():
                    self._fetch_ahead(self.shallow, position)
                with core.when(ir.equal(i, 0)):
                    self._fetch_ahead(self.deep, position)
            with self._reading(self.shallow, part.k0):
                self._l0_steps(part)

    def _l0_steps(self, span: Span) -> None:
        with self._divide(span, "step", self.plan.schedule.block_k) as (j, step):
            self._l0_step(j, step)

    def _l0_step(self, j: Expr, step: Span) -> None:
        if self.plan.sub_tiles > 1:
            self._sub_tiles(step)
            return
        core, ring = self.core, self._l0_ring("l0")
        # Slots may restart with each L1 block only where that keeps them alternating.
        restarts = ceil_div(self.plan.shallow, self.plan.schedule.block_k) % ring.slots == 0
        turn: AbstractContextManager[Expr] = (
            nullcontext(core.let("l0Slot", j % ring.slots))
            if restarts
            else core.turn("l0", ring.slots)
        )
        with turn as slot:
            with core.write(ring, slot):
                for op in (self.left, self.right):
                    self._load(op, slot, step, 0, self._fractals[op])
            with core.read(ring, slot):
                self._mmad(step, {op: (slot, 0, self._fractals[op]) for op in (self.a, self.b)})

    def _sub_tiles(self, step: Span) -> None:
        """The outer operand's L0 tile stays while the inner operand's tiles pass it."""
        outer, inner = (self.a, self.b) if self.plan.schedule.step_order else (self.b, self.a)
        with self._each_l0_tile(outer, step) as held, self._each_l0_tile(inner, step) as passing:
            self._mmad(step, {outer: held, inner: passing})

    @contextmanager
    def _each_l0_tile(self, op: Operand, step: Span) -> Iterator[tuple[Expr, Expr, Expr]]:
        core, ring = self.core, self._l0_ring(op.l0.name)
        with (
            self.output.each_sub_tile(op) as (index, size),
            core.turn(ring.name, ring.slots) as slot,
        ):
            fractals = core.let(f"{op.side.name}Fractals", op.fractals(size))
            with core.write(ring, slot):
                self._load(op, slot, step, index * op.side.block, fractals)
            with core.read(ring, slot):
                yield slot, index, fractals

    def _l0_ring(self, name: str) -> Ring:
        return self.core.ring(name, self.plan.schedule.l0_stages, "MTE1", "M")

    def _load(self, op: Operand, slot: Expr, step: Span, outer: Expr, fractals: Expr) -> None:
        if step.k0 is None:
            op.blank(slot, fractals)
            return
        start, k0 = self._held[op]
        pitch = op.l1_pitch(self._fractals[op])
        op.load(slot, start, pitch, (outer, step.k0 - k0), (fractals, step.depth))

    def _mmad(self, step: Span, tiles: dict[Operand, tuple[Expr, Expr, Expr]]) -> None:
        """`tiles` gives each operand's L0 slot, its index in the L1 tile, and its fractals."""
        core, left, right = self.core, self.left, self.right
        (a_slot, row, rows), (b_slot, col, cols) = tiles[left], tiles[right]
        tensors = (
            self.output.accumulator(row, col),
            at(left.l0, a_slot * left.l0_size),
            at(right.l0, b_slot * right.l0_size),
        )
        # Whole fractals keep one row out of GEMV mode; the true depth keeps stale L1 rows out.
        shape = (rows * 16, cols * 16, step.depth)
        wide_k = [True] if left.dtype == "fp32" and left.side.is_transposed else []

        def params(clears: Expr) -> Expr:
            return pure("Product", *shape, clears, ir.hook("unit_flag", 0, step.is_last), *wide_k)

        with core.mark("accumulate", "", rows * cols):
            if not self.plan.cube_bias:
                core.call("Mmad", *tensors, params(step.is_first))
                return
            with core.when(step.is_first):
                core.call("Mmad", *tensors, self.output.bias(col), params(False))
            with core.otherwise():
                core.call("Mmad", *tensors, params(False))


def _name(group: list[Operand]) -> str:
    return "".join(op.side.name.upper() for op in group)
