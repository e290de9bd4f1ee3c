"""What follows from a problem and a schedule: loop depths, buffer sizes, and the rules that apply.

Legality, the ranking and the generator all read these numbers, so they cannot disagree.
"""

from enum import Enum
from functools import cached_property

from autotune.space.chip import Chip
from autotune.space.problem import Problem
from autotune.space.rules import RULES, Rule
from autotune.space.schedule import Schedule
from autotune.space.tensor import LINE_BYTES, ceil_div, round_up

# Below this many fractals the cube does not order two Mmads into one accumulator.
SMALL_MMAD = 10
REPACK_BITS = {"a": 1, "b": 2, "c": 4}


class Store(Enum):
    """How a tile's sums get from L0C into C."""

    FIXPIPE = "a whole tile, which Fixpipe finishes and stores"
    HANDOFF = "a whole tile, which the core's two vector cores finish and store"
    ATOMIC = "a slice of K, which Fixpipe adds into C"
    REDUCE = "a slice of K, which the vector cores add to the others and then finish"


class Side:
    """A or B, seen as `outer` x K, where outer is M for A and N for B."""

    def __init__(self, name: str, problem: Problem, schedule: Schedule) -> None:
        self.name = name
        is_a = name == "a"
        self.dtype = problem.a_dtype if is_a else problem.b_dtype
        layout = problem.layout_a if is_a else problem.layout_b
        self.block = schedule.block_m if is_a else schedule.block_n
        self.steps = schedule.step_m if is_a else schedule.step_n
        self.tile = self.block * self.steps
        self.depth = (is_a and schedule.l1_ka) or schedule.l1_k
        self.is_packed = layout in ("nz", "nz_col")
        self.is_repacked = bool(schedule.repack & REPACK_BITS[name])
        # The cube wants K contiguous in both operands; otherwise the load into L0 transposes.
        self.is_transposed = layout == "col" if is_a else layout in ("row", "nz")
        # int8 is transposed in squares of 32.
        self.align = 32 if self.is_transposed and self.dtype.bits == 8 else 16
        self.l0_outer = round_up(self.block, self.align)
        self.l1_outer = self.l0_outer * self.steps
        self.slot_bytes: int = self.dtype.nbytes(self.l1_outer * self.depth)
        # What every depth along K is a multiple of. fp32 is transposed in squares of 16.
        self.k_step = max(self.dtype.c0, 16 * self.is_transposed)


class Plan:
    def __init__(self, problem: Problem, schedule: Schedule, chip: Chip) -> None:
        self.problem, self.schedule, self.chip = problem, schedule, chip
        self.a, self.b = Side("a", problem, schedule), Side("b", problem, schedule)
        # Fixpipe writes rows only, so a column-major C is computed as B^T @ A^T.
        self.left, self.right = (self.b, self.a) if problem.layout_c == "col" else (self.a, self.b)
        self.cores = schedule.cores or chip.cores
        self.deep = max(self.a.depth, self.b.depth)
        self.shallow = min(self.a.depth, self.b.depth)
        self.k_blocks = ceil_div(problem.k, self.deep)
        self.sub_tiles = schedule.step_m * schedule.step_n
        self.repacks = self.a.is_repacked or self.b.is_repacked
        self.repacks_c = bool(schedule.repack & REPACK_BITS["c"])
        self.k_step = max(self.a.k_step, self.b.k_step)
        self.splits = schedule.split_k > 1 or bool(schedule.stream_k)
        self.stores = self._stores()  # two with stream-K, which splits only some of the tiles
        self.fixpipe_writes_c = Store.FIXPIPE in self.stores or Store.ATOMIC in self.stores
        self.vector_writes_c = Store.HANDOFF in self.stores or Store.REDUCE in self.stores
        self.clears_c = Store.ATOMIC in self.stores and not problem.accumulate
        self.is_mixed = self.vector_writes_c or self.repacks
        self.syncs_cores = self.is_mixed or self.clears_c
        self.cube_bias = self.fixpipe_writes_c and bool(problem.bias)
        self.cube_scales = self.fixpipe_writes_c and problem.scale == "channel"

    def _stores(self) -> tuple[Store, ...]:
        problem, steps = self.problem, self.problem.epilogue
        needs_vector = self.repacks_c or any(step.fixpipe_limit for step in steps)
        if not self.splits:
            return (Store.HANDOFF if needs_vector else Store.FIXPIPE,)
        # Atomic adds come in any order, so they serve only where that is exact.
        is_plain = not (steps or needs_vector) and problem.accumulate in (None, "add")
        split = Store.ATOMIC if is_plain and problem.out_dtype == "int32" else Store.REDUCE
        if self.schedule.split_k > 1:
            return (split,)
        # The cube's bias and scales would reach the partial sums too, so it gets none.
        needs_vector = needs_vector or any(step.dtype for step in steps)
        return Store.HANDOFF if needs_vector else Store.FIXPIPE, split

    @property
    def l1_bias_bytes(self) -> int:
        return round_up(4 * self.b.l1_outer, LINE_BYTES) if self.cube_bias else 0

    @property
    def l1_scale_bytes(self) -> int:
        return 2 * round_up(8 * self.b.l1_outer, LINE_BYTES) if self.cube_scales else 0

    def l1_slots(self, side: Side, resident: str) -> int:
        if side.name in resident:
            return ceil_div(self.problem.k, side.depth)
        return self.schedule.l1_stages

    def l1_bytes(self, resident: str = "") -> int:
        operands = sum(self.l1_slots(side, resident) * side.slot_bytes for side in (self.a, self.b))
        return operands + self.l1_bias_bytes + self.l1_scale_bytes

    @cached_property
    def resident(self) -> str:
        """The names of the operands whose whole K stays in L1."""
        schedule = self.schedule
        if not schedule.rule_mask & Rule.keep_resident or self.splits:
            return ""
        # First the operand that a core's next tile is likelier to share.
        along_m = self.problem.n <= self.b.tile or (schedule.swizzle and not schedule.swizzle_dir)
        kept = ""
        for side in (self.b, self.a) if along_m else (self.a, self.b):
            # With fewer blocks than stages, the ring's flags would not protect a block in use.
            guarded = ceil_div(self.problem.k, side.depth) >= schedule.l1_stages
            if guarded and self.l1_bytes(kept + side.name) <= self.chip.l1_bytes:
                kept += side.name
        return kept

    @property
    def fixpipe_drains_mmad(self) -> bool:
        """Whether Fixpipe reads every fractal that Mmad writes, at every M."""
        n_tail = self.problem.n % 32
        b_fits = self.b.align == 16 or (self.b.block % 32 == 0 and not 0 < n_tail <= 16)
        return self.a.align == 16 and b_fits

    @property
    def has_one_accumulator(self) -> bool:
        return self.schedule.l0c_stages == self.sub_tiles == 1

    @property
    def has_k_tail(self) -> bool:
        return self.problem.k % self.deep > 0 or self.shallow % self.schedule.block_k > 0

    @property
    def l0_steps(self) -> int:
        """In a full L1 block."""
        return ceil_div(min(self.problem.k, self.shallow), self.schedule.block_k)

    @cached_property
    def rules(self) -> int:
        """The mask's rules whose preconditions hold."""
        return sum(rule for rule in RULES if self.schedule.rule_mask & rule and rule.applies(self))
