"""The cube core's loop nest: tiles, L1 blocks along K, and L0 steps inside them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

from tvm import tirx

from autotune.codegen import ir
from autotune.codegen.core import Core, Ring
from autotune.codegen.ir import Expr, Pair, Stmt, at, pure
from autotune.codegen.operand import Loader
from autotune.codegen.output import Output
from autotune.codegen.tile import TileContext
from autotune.space.plan import FEED_SLOTS, Plan, Store
from autotune.space.tensor import ceil_div


@dataclass(frozen=True)
class KRange:
    """A stretch of a tile's K. First and last are in the order of execution."""

    k0: Expr  # None multiplies zeros
    depth: Expr
    is_first: Expr
    is_last: Expr


class Cube:
    def __init__(self, core: Core, plan: Plan) -> None:
        self.plan, self.core = plan, core
        self.tile = TileContext(self.core, plan)
        self.a, self.b = (Loader(self.core, self.tile, side) for side in (plan.a, plan.b))
        self.left, self.right = (self.a, self.b) if self.a.is_left else (self.b, self.a)
        self.output = Output(self.core, self.tile, self.left, self.right)
        self.count = self.core.given("scheduler.count") * plan.passes
        # Operands of one depth are fetched together, and share a ring.
        self.deep = [op for op in (self.a, self.b) if op.side.depth == plan.deep]
        self.shallow = [op for op in (self.a, self.b) if op not in self.deep]
        self.groups = [group for group in (self.deep, self.shallow) if group]
        self.block_k = core.constant("BLOCK_K", plan.schedule.block_k, "the depth of an Mmad")
        self.stages = plan.schedule.l1_stages
        self._held: dict[Loader, Pair] = {}  # the L1 slot being read: start, first k
        self._sources: dict[Loader, Pair] = {}  # in a step: that start, and k from it
        self._fractals: dict[Loader, Expr] = {}

    def build(self) -> Stmt:
        core, plan = self.core, self.plan
        if plan.hints_l2:
            rows = self.tile.constants["TILE_M"] * max(plan.problem.groups, 1)
            with core.when(self.tile.m <= rows):
                core.comment("B is read once, so L2 need not keep it.")
                mode = ir.symbol("CacheMode::CACHE_MODE_DISABLE")
                core.call(f"{self.b.gm.name}.SetL2CacheHint", mode)
        if plan.clears_c:
            self._zero_split_tiles()
        if plan.repacks_first and not plan.problem.is_w4a8:
            core.add(ir.barrier("repacked"))
        with core.loop("i", self.count) as i, core.mark("tile"):
            self.tile.locate("At", i)
            for group in self.groups:
                with core.mark("first_fetch", _name(group)):
                    if self.stages > 1:
                        self._fetch_block(group, 0)
            whole = core.given("scheduler.whole") * plan.passes
            is_whole = i < whole if plan.schedule.stream_k else not plan.splits
            with self._sums(i, is_whole):
                self._k_blocks()
                self._await_zeroes(ir.equal(i, 0))
        self._await_zeroes(ir.equal(self.count, 0))
        self._await_nibbles()
        if Store.REDUCE in plan.stores:
            core.add(ir.barrier("summed"))
        if plan.cube_reduces:
            self.output.add_up_slices()
        return core.finish()

    def _sums(self, index: Expr, is_whole: Expr) -> AbstractContextManager[None]:
        for op, name in ((self.a, "mFractals"), (self.b, "nFractals")):
            self._fractals[op] = self.core.let(name, op.fractals(self.tile.size(op.side)))
        return self.output.sums(index, is_whole)

    def _zero_split_tiles(self) -> None:
        core = self.core
        core.comment("Cores add their sums into C, so each split tile is first set to 0 x 0.")
        with core.loop("i", core.given("scheduler.split"), self.tile.core, self.tile.cores) as i:
            self.tile.locate("Split", i)
            with self._sums(i, is_whole=True):
                self._l0_step(0, KRange(None, self.a.c0, True, True))
        core.add(ir.barrier("zeroed"))

    def _await_zeroes(self, is_due: Expr) -> None:
        """As late as can be, so that the first tile's loads hide the wait."""
        if self.plan.clears_c:
            self.core.add(ir.when(is_due, ir.barrier("all_zeroed")))

    def _await_nibbles(self) -> None:
        """Once, and after B's first block is on its way, which hides the wait."""
        if self.plan.problem.is_w4a8:
            done = self.core.counter("hasNibbles")
            waiting = ir.seq(ir.barrier("repacked"), done.assign(1))
            self.core.add(ir.when(ir.equal(done.value, 0), waiting))

    def _block(self, position: Expr) -> Pair:
        """The first k and the depth of the block that runs at `position`; a short one is last."""
        tile, deep = self.tile, self.deep[0].depth
        block = tile.block0 + ir.hook("k_order", position, tile.full_blocks)
        tail = self.plan.problem.k % self.plan.deep
        short = self.core.constant("K_TAIL", tail, "the last block's depth") if tail else deep
        return block * deep, ir.select(position < tile.full_blocks, deep, short)

    def _fetch(self, group: list[Loader], k0: Expr, depth: Expr) -> None:
        core, name = self.core, _name(group)
        with core.function(f"Fetch{name}", "Copies one block of K from GM into the next L1 slot."):
            k0, depth = core.argument("k0", k0), core.argument("depth", depth)
            with (
                core.stage(f"fill{name}", self.stages) as slot,
                core.write(self._l1_ring(group), slot),
            ):
                for op in sorted(group, key=lambda op: op.side.parts):
                    if op is self.a:
                        self._await_nibbles()
                    if not op.side.is_fed:
                        op.fetch(slot, k0, depth)
                if fed := [op for op in group if op.side.is_fed]:
                    with core.stage("feed", FEED_SLOTS) as feed_slot, core.mark("feed"):
                        for op in fed:
                            op.fetch(slot, k0, depth, feed_slot)

    def _l1_ring(self, group: list[Loader]) -> Ring:
        return self.core.ring(f"l1{_name(group)}", self.stages, "MTE2", "MTE1")

    def _fetch_block(self, group: list[Loader], position: Expr) -> None:
        k0, depth = self._block(position)
        self._fetch(group, k0, ir.minimum(depth, group[0].depth))

    def _fetch_ahead(self, group: list[Loader], position: Expr) -> None:
        """The scalar unit stalls on a full queue, so a fetch is issued a step before its use."""
        with self.core.when(position + 1 < self.tile.blocks):
            self._fetch_block(group, position + 1)
        with self.core.otherwise():
            self.core.add(ir.mark("after_last_fetch", _name(group), ir.seq()))

    @contextmanager
    def _reading(self, group: list[Loader], k0: Expr) -> Iterator[None]:
        core, ring = self.core, self._l1_ring(group)
        with core.stage(f"use{_name(group)}", ring.slots) as slot, core.read(ring, slot):
            for op in group:
                self._held[op] = core.let(f"{op.l1.name}Start", op.l1_start(slot, k0)), k0
            yield

    def _k_blocks(self) -> None:
        core, tile = self.core, self.tile
        with core.loop("block", tile.blocks) as p, core.mark("k_loop", "", tile.full_blocks):
            k0, depth = map(core.let, ("k0", "depth"), self._block(p))
            span = KRange(k0, depth, ir.equal(p, 0), ir.equal(p + 1, tile.blocks))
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
    def _divide(self, span: KRange, name: str, step: Expr) -> Iterator[tuple[Expr, KRange]]:
        count = ceil_div(span.depth, step)
        with self.core.loop(name, count) as i, self.core.mark("k_loop", name, span.depth // step):
            depth = self.core.let(f"{name}Depth", ir.minimum(step, span.depth - i * step))
            first = tirx.all(span.is_first, ir.equal(i, 0))
            last = tirx.all(span.is_last, ir.equal(i + 1, count))
            yield i, KRange(span.k0 + i * step, depth, first, last)

    def _k_parts(self, block: KRange, position: Expr) -> None:
        """Walks a block of the deeper operand in blocks of the shallower one."""
        core, step = self.core, self.shallow[0].depth
        with self._divide(block, "part", step) as (i, part):
            if self.stages == 1:
                self._fetch(self.shallow, part.k0, part.depth)
            else:
                rest = block.depth - (i + 1) * step
                with core.when(rest > 0):
                    self._fetch(self.shallow, part.k0 + step, ir.minimum(step, rest))
                with core.otherwise():
                    self._fetch_ahead(self.shallow, position)
                with core.when(ir.equal(i, 0)):
                    self._fetch_ahead(self.deep, position)
            with self._reading(self.shallow, part.k0):
                self._l0_steps(part)

    def _l0_steps(self, span: KRange) -> None:
        with self._divide(span, "step", self.block_k) as (j, step):
            self._l0_step(j, step)

    def _l0_step(self, j: Expr, step: KRange) -> None:
        core = self.core
        name, comment = ("MmadZeros", "Sets the accumulator to 0 x 0.")
        if step.k0 is not None:
            name, comment = "MmadStep", "Loads one step of K from L1 into L0, and multiplies it."
        with core.function(name, comment):
            for group in self.groups if step.k0 is not None else ():
                k = step.k0 - self._held[group[0]][1]
                k = core.argument(f"k{_name(group)}" if self.shallow else "k", k)
                for op in group:
                    start, _ = self._held[op]
                    self._sources[op] = core.argument(start.name, start), k
            # The depth is no argument: which loads can merge depends on it.
            is_first = core.argument("isFirst", step.is_first)
            step = replace(step, is_first=is_first, is_last=core.argument("isLast", step.is_last))
            if self.plan.sub_tiles > 1:
                self._sub_tiles(step)
            else:
                self._one_tile(j, step)

    def _one_tile(self, j: Expr, step: KRange) -> None:
        core, ring = self.core, self._l0_ring("l0")
        # Slots may restart with each L1 block only where that keeps them alternating.
        restarts = ceil_div(self.plan.shallow, self.plan.schedule.block_k) % ring.slots == 0
        stage: AbstractContextManager[Expr] = (
            nullcontext(core.argument("l0Slot", j % ring.slots))
            if restarts
            else core.stage("l0", ring.slots)
        )
        with stage as slot:
            with core.write(ring, slot):
                for op in (self.left, self.right):
                    self._load(op, slot, step, 0, self._fractals[op])
            with core.read(ring, slot):
                self._mmad(step, {op: (slot, 0, self._fractals[op]) for op in (self.a, self.b)})

    def _sub_tiles(self, step: KRange) -> None:
        """The outer operand's L0 tile stays while the inner operand's tiles pass it."""
        outer, inner = (self.a, self.b) if self.plan.schedule.step_order else (self.b, self.a)
        with self._each_l0_tile(outer, step) as held, self._each_l0_tile(inner, step) as passing:
            self._mmad(step, {outer: held, inner: passing})

    @contextmanager
    def _each_l0_tile(self, op: Loader, step: KRange) -> Iterator[tuple[Expr, Expr, Expr]]:
        core, ring = self.core, self._l0_ring(op.l0.name)
        with (
            self.output.each_sub_tile(op) as (index, size),
            core.stage(ring.name, ring.slots) as slot,
        ):
            fractals = core.let(f"{op.side.name}Fractals", op.fractals(size))
            with core.write(ring, slot):
                self._load(op, slot, step, index * op.block * op.side.parts, fractals)
            with core.read(ring, slot):
                yield slot, index, fractals

    def _l0_ring(self, name: str) -> Ring:
        return self.core.ring(name, self.plan.schedule.l0_stages, "MTE1", "M")

    def _load(self, op: Loader, slot: Expr, step: KRange, outer: Expr, fractals: Expr) -> None:
        if step.k0 is None:
            op.blank(slot, fractals)
            return
        start, k = self._sources[op]
        pitch = op.l1_pitch(self._fractals[op])
        op.load(slot, start, pitch, (outer, k), (fractals, step.depth))

    def _mmad(self, step: KRange, tiles: dict[Loader, tuple[Expr, Expr, Expr]]) -> None:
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
        wide_k = [True] if left.dtype.bits == 32 and left.side.is_transposed else []

        def params(clears: Expr) -> Expr:
            unit_flag = self.output.unit_flag(step.is_last)
            return pure("MakeMmadParams", *shape, clears, unit_flag, *wide_k)

        with core.mark("accumulate", "", rows * cols):
            if not self.plan.cube_bias:
                core.call("Mmad", *tensors, params(step.is_first))
                return
            is_split = self.plan.splits  # then only the first slice of K takes the bias
            starts_k = tirx.all(step.is_first, ir.equal(self.tile.block0, 0))
            with core.when(starts_k if is_split else step.is_first):
                core.call("Mmad", *tensors, self.output.bias(col), params(False))
            with core.otherwise():
                core.call("Mmad", *tensors, params(step.is_first if is_split else False))


def _name(group: list[Loader]) -> str:
    return "".join(op.side.name.upper() for op in group)
