"""What follows from a problem and a schedule.

Legality, the ranking and the generator all read this one plan, so they cannot disagree.
"""

import functools
from collections.abc import Iterator
from enum import Enum
from functools import cached_property

from autotune.space.chip import Chip
from autotune.space.epilogue import packing_limit
from autotune.space.problem import Problem
from autotune.space.rules import RULES, Rule
from autotune.space.schedule import Schedule
from autotune.space.tensor import INT4, LINE_BYTES, MAX_STRIDE, ceil_div, round_up

# Below this many fractals the cube does not order two Mmads into one accumulator.
SMALL_MMAD = 10
REPACK_BITS = {"a": 1, "b": 2, "c": 4, "scale": 8}
REPACK_SLOTS = 4
REPACK_BYTES = 32 * 1024  # holds the longest row that an L1 tile can have
FEED_SLOTS = 4  # of the ring in GM through which vector cores feed their cube core
_ALIAS_BYTES = 16 * 1024

CHUNK = 8192  # elements in one slot of UB


class Store(Enum):
    """How a tile's sums get from L0C into C."""

    FIXPIPE = "a whole tile, which Fixpipe finishes and stores"
    HANDOFF = "a whole tile, which the core's two vector cores finish and store"
    ATOMIC = "a slice of K, which Fixpipe adds into C"
    REDUCE = "a slice of K, which the vector cores add to the others and then finish"
    CUBE_REDUCE = "a slice of K, which the cube adds to the others and Fixpipe then finishes"


class Side:
    """A or B, seen as `outer` x K, where outer is M for A and N for B."""

    def __init__(self, name: str, problem: Problem, schedule: Schedule) -> None:
        self.name = name
        is_a = name == "a"
        self.dtype = INT4 if problem.is_w4a8 else problem.a_dtype  # as the cube takes it
        # The cube multiplies int4 only by int4, so a row of A becomes two: its high and low bits.
        self.parts = 2 if is_a and problem.is_w4a8 else 1
        self.is_widened = problem.is_weight_only and not is_a  # by the vector cores, to A's type
        layout = problem.layout_a if is_a else problem.layout_b
        self.block = schedule.block_m if is_a else schedule.block_n
        self.steps = schedule.step_m if is_a else schedule.step_n
        self.tile = self.block * self.steps
        self.depth = (is_a and schedule.l1_ka) or schedule.l1_k
        self.is_packed = layout in ("nz", "nz_col") and not self.is_widened
        self.is_repacked = bool(schedule.repack & REPACK_BITS[name]) or self.is_widened
        self.is_fed = self.is_widened or bool(
            schedule.repack & schedule.repack_ring & REPACK_BITS[name]
        )
        # The cube wants K contiguous in both operands; otherwise the load into L0 transposes.
        self.is_transposed = layout == "col" if is_a else layout in ("row", "nz")
        # int8 is transposed in squares of 32, and int4 of 64.
        self.align: int = max(self.dtype.c0, 16) if self.is_transposed else 16
        self.l0_outer = round_up(self.block, self.align) * self.parts
        self.l1_outer = self.l0_outer * self.steps
        self.slot_bytes: int = self.dtype.nbytes(self.l1_outer * self.depth)
        self.panel_width = self.tile if self.is_transposed else self.depth  # of an L1 tile's rows
        self.k_step = max(self.dtype.c0, 16 * self.is_transposed)  # fp32 turns in squares of 16
        if self.is_widened and layout == "nz_col":
            self.k_step = problem.b_dtype.c0


class Plan:
    problem: Problem
    a: Side
    b: Side
    cores: int
    k_step: int  # what every depth along K is a multiple of

    def __init__(self, problem: Problem, schedule: Schedule, chip: Chip) -> None:
        self.problem, self.schedule, self.chip = problem, schedule, chip
        self.a, self.b = Side("a", problem, schedule), Side("b", problem, schedule)
        # Fixpipe writes rows only, so a column-major C is computed as B^T @ A^T.
        self.left, self.right = (self.b, self.a) if problem.layout_c == "col" else (self.a, self.b)
        self.cores = schedule.cores or chip.cores
        self.deep = max(self.a.depth, self.b.depth)
        self.shallow = min(self.a.depth, self.b.depth)
        self.k_blocks = ceil_div(problem.k, self.deep)
        # A tile takes a pass through the cube for each half of SwiGLU, and each of those one for
        # each stretch of K whose sums have their own scale.
        self.halves = 1 + problem.swiglu
        self.stretches = problem.scale_rows if problem.is_w4a8 else 1
        self.passes = self.halves * self.stretches
        self.pass_k = (problem.is_w4a8 and problem.scale_k) or problem.k
        self.is_ordered = problem.batch_invariant and problem.a_dtype.is_float  # K only ever rises
        self.sub_tiles = schedule.step_m * schedule.step_n
        self.fed = [side for side in (self.a, self.b) if side.is_fed]
        self.packs_scales = bool(schedule.repack & REPACK_BITS["scale"])
        self.repacks_first = self.packs_scales or bool(schedule.repack & ~schedule.repack_ring & 3)
        self.repacks_first |= problem.is_w4a8
        self.repacks_c = bool(schedule.repack & REPACK_BITS["c"])
        self.k_step = max(self.a.k_step, self.b.k_step)
        self.splits = schedule.split_k > 1 or bool(schedule.stream_k)
        self.cuts_k = self.splits or self.stretches > 1
        self.slices_in_turn = schedule.deal == 2 and schedule.split_k > 1
        self.stores = self._stores()  # two with stream-K, which splits only some of the tiles
        self.cube_reduces = Store.CUBE_REDUCE in self.stores
        self.fixpipe_writes_c = (
            Store.FIXPIPE in self.stores or Store.ATOMIC in self.stores or self.cube_reduces
        )
        self.vector_writes_c = Store.HANDOFF in self.stores or Store.REDUCE in self.stores
        self.clears_c = Store.ATOMIC in self.stores and not problem.accumulate
        self.is_mixed = self.vector_writes_c or self.repacks_first or bool(self.fed)
        self.vector_cores = self.is_mixed * (schedule.vector_cores or 1)  # for each cube core
        self.syncs_cores = self.is_mixed or self.clears_c or self.cube_reduces
        self.hints_l2 = bool(schedule.l2_hint) and not self.b.is_repacked
        self.cube_bias = self.fixpipe_writes_c and bool(problem.bias)
        self.cube_scales = (
            self.fixpipe_writes_c and problem.scale == "channel" and not self.b.is_widened
        )

    def _stores(self) -> tuple[Store, ...]:
        problem, steps = self.problem, self.problem.epilogue
        is_limited = any(step.fixpipe_limit for step in steps) and not self.packs_scales
        needs_vector = self.repacks_c or is_limited
        if not self.splits:
            return (Store.HANDOFF if needs_vector else Store.FIXPIPE,)
        cube_adds = problem.acc_dtype.is_float and not problem.precision  # HF32 would round sums
        if cube_adds and not (needs_vector or self.schedule.vector_cores):
            return (Store.FIXPIPE, Store.CUBE_REDUCE)[self.schedule.split_k > 1 :]
        # Atomic adds come in any order, so they serve only where that is exact.
        is_plain = not (steps or needs_vector) and problem.accumulate in (None, "add")
        split = Store.ATOMIC if is_plain and problem.out_dtype == "int32" else Store.REDUCE
        if self.schedule.split_k > 1:
            return (split,)
        # The cube's bias and scales would reach the partial sums too, so it gets none.
        needs_vector = needs_vector or any(step.dtype for step in steps)
        return Store.HANDOFF if needs_vector else Store.FIXPIPE, split

    @property
    def has_barrier(self) -> bool:
        """All of its cores wait for each other."""
        is_summed = self.clears_c or self.cube_reduces or Store.REDUCE in self.stores
        return is_summed or self.repacks_first or self.problem.token_quant

    @property
    def shares_ub(self) -> bool:
        """The vector cores feed the cube and finish its tiles in turns, each in half of UB."""
        return bool(self.fed) and self.vector_writes_c

    @property
    def repack_bytes(self) -> int:
        return REPACK_BYTES // (1 + self.shares_ub)

    @property
    def sums_pitch(self) -> int:
        """Row pitch of an accumulator tile in the workspace and in UB: 32 bytes even as int8."""
        return round_up(self.right.tile, 32)

    @property
    def pass_size(self) -> int:
        """The sums of one pass."""
        return self.left.tile * self.left.parts * self.sums_pitch

    @property
    def most_slices(self) -> int:
        """Of one tile's K."""
        is_streamed = self.schedule.stream_k
        return min(self.cores, self.k_blocks) if is_streamed else self.schedule.split_k

    @property
    def reduce_width(self) -> int:
        """How many cells' slices L0B holds."""
        return self.chip.l0b_bytes // (4 * round_up(self.most_slices, 16))

    def repack_obstacles(self, mask: int) -> Iterator[str]:
        for name, bit in REPACK_BITS.items():
            if mask & bit and (reason := _repack_obstacle(self.problem, name)):
                yield f"{name.capitalize()} cannot be repacked: {reason}"

    def l1_slots(self, side: Side, resident: str) -> int:
        if side.name in resident:
            return ceil_div(self.problem.k, side.depth)
        return self.schedule.l1_stages

    def l1_bytes(self, resident: str = "") -> int:
        operands = sum(self.l1_slots(side, resident) * side.slot_bytes for side in (self.a, self.b))
        bias = round_up(4 * self.b.l1_outer, LINE_BYTES) if self.cube_bias else 0
        scales = 2 * round_up(8 * self.b.l1_outer, LINE_BYTES) if self.cube_scales else 0
        return operands + bias + scales

    @cached_property
    def resident(self) -> str:
        """The names of the operands whose whole K stays in L1."""
        schedule = self.schedule
        if not schedule.rule_mask & Rule.keep_resident or self.cuts_k:
            return ""
        # First the operand that a core's next tile is likelier to share.
        along_m = self.problem.columns <= self.b.tile or (
            schedule.swizzle and not schedule.swizzle_dir
        )
        kept = ""
        for side in (self.b, self.a) if along_m else (self.a, self.b):
            # With fewer blocks than stages, the ring's flags would not protect a block in use.
            guarded = ceil_div(self.problem.k, side.depth) >= schedule.l1_stages
            if (
                guarded
                and not side.is_fed
                and self.l1_bytes(kept + side.name) <= self.chip.l1_bytes
            ):
                kept += side.name
        return kept

    @cached_property
    def reused(self) -> str:
        """The names of the operands whose K is so short that their L1 ring holds it many times."""
        stages, names = self.schedule.l1_stages, ""
        for side in (self.a, self.b) if self.schedule.rule_mask & Rule.reuse_slots else ():
            blocks = ceil_div(self.problem.k, side.depth)
            if blocks < stages and stages % blocks == 0 and not (self.cuts_k or side.is_fed):
                names += side.name
        return names

    @property
    def takes_unit_flags(self) -> bool:
        """One accumulator, of which Fixpipe reads every fractal that Mmad writes, at every M."""
        b_fits = self.b.block % self.b.align == 0 and -self.problem.columns % self.b.align < 16
        return self.schedule.l0c_stages == self.sub_tiles == 1 and self.a.align == 16 and b_fits

    @property
    def l0_steps(self) -> int:
        """In a full L1 block."""
        return ceil_div(min(self.problem.k, self.shallow), self.schedule.block_k)

    @cached_property
    def rules(self) -> int:
        """The mask's rules whose preconditions hold."""
        return sum(rule for rule in RULES if self.schedule.rule_mask & rule and rule.applies(self))


def is_aliased(stride_bytes: int) -> bool:
    """Rows with such a stride collide in L2."""
    return stride_bytes > _ALIAS_BYTES and stride_bytes % _ALIAS_BYTES == 0


@functools.lru_cache(maxsize=64)
def _repack_obstacle(problem: Problem, name: str) -> str | None:
    """Why an operand has nothing to gain from the vector cores, or cannot go through them."""
    if problem.weight_dtype:
        return "the vector cores already prepare the operands of quantised weights"
    if problem.batch_invariant and name in ("c", "scale"):
        return "a row's bits would depend on which core finishes it"
    if name == "b" and problem.swiglu:
        return "SwiGLU's halves do not start on panel boundaries"
    if name == "scale":
        return packing_limit(problem)
    tensor = problem.tensor(name)
    if tensor.is_packed:
        return "it is packed already"
    if name == "c" and (problem.fixpipe_limit or problem.scale_dtype == "uint64"):
        return "its bias and scales decide which core stores it"
    if name != "b" and tensor.layout == "col":  # its stride follows the run-time M
        return "groups do not start on panel boundaries" if name == "a" and problem.groups else None
    nbytes = tensor.dtype.nbytes(tensor.pitch)
    if nbytes % LINE_BYTES == 0 and tensor.pitch <= MAX_STRIDE and not is_aliased(nbytes):
        return f"its row stride of {nbytes} bytes is aligned already"
    return None
