"""What follows from a problem and a schedule: loop depths, buffer sizes, and the rules that apply.

Legality, the ranking and the generator all read these numbers, so they cannot disagree.
"""

from functools import cached_property

from autotune.space.chip import Chip
from autotune.space.problem import Problem
from autotune.space.rules import Rule
from autotune.space.schedule import Schedule
from autotune.space.tensor import ITEM_BYTES, ceil_div, round_up

MAX_UNROLL = 8  # keeps the kernel well inside the 32 KiB instruction cache
LINE_BYTES = 512  # GM is read fastest in rows that start on such a boundary
REPACK_BITS = {"a": 1, "b": 2, "c": 4}


class Side:
    """A or B, seen as `outer` x K, where outer is M for A and N for B."""

    def __init__(self, name: str, problem: Problem, schedule: Schedule) -> None:
        self.name = name
        is_a = name == "a"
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
        self.align = 32 if self.is_transposed and problem.dtype == "int8" else 16
        self.l0_outer = round_up(self.block, self.align)
        self.l1_outer = self.l0_outer * self.steps
        self.slot_bytes = self.l1_outer * self.depth * ITEM_BYTES[problem.dtype]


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

        # Where several cores share a tile's K, they add into C by atomic stores if that is exact
        # in any order. Otherwise the vector cores reduce their partial sums.
        self.splits = schedule.split_k > 1 or bool(schedule.stream_k)
        is_plain = not (problem.bias or problem.relu) and problem.accumulate in (None, "add")
        self.adds = self.splits and is_plain and problem.out_dtype == "int32" and not self.repacks_c
        self.zeroes = self.adds and not problem.accumulate
        self.reduces = self.splits and not self.adds
        # Any other tile is stored directly by Fixpipe, or handed off to its core's vector cores.
        is_fused = problem.bias or problem.scale
        needs_vector = problem.fixpipe_limit or self.repacks_c or (self.reduces and is_fused)
        self.hands_off = schedule.split_k == 1 and bool(needs_vector)
        self.is_direct = self.adds or (schedule.split_k == 1 and not needs_vector)
        self.is_mixed = self.reduces or self.hands_off or self.repacks
        self.syncs_cores = self.is_mixed or self.zeroes
        self.cube_bias = self.is_direct and bool(problem.bias)
        self.cube_scales = self.is_direct and problem.scale == "channel"

    @property
    def k_step(self) -> int:
        """What every depth along K is a multiple of."""
        if self.problem.dtype == "fp32" and (self.a.is_transposed or self.b.is_transposed):
            return 16
        return 32 // ITEM_BYTES[self.problem.dtype]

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

    @cached_property
    def rules(self) -> int:
        """The mask's rules whose preconditions hold. None of them looks at the tuned M."""
        schedule, k = self.schedule, self.problem.k
        l0_steps = ceil_div(min(k, self.shallow), schedule.block_k)
        one_accumulator = schedule.l0c_stages == self.sub_tiles == 1  # as the vendor's kernels
        holds = {
            Rule.split_tails: k % self.deep > 0 or self.shallow % schedule.block_k > 0,
            Rule.peel_init: k > schedule.block_k,
            Rule.unroll_l0: 1 < l0_steps <= MAX_UNROLL,
            Rule.prefetch_tile: schedule.l1_stages > 1,
            Rule.stagger_k: ceil_div(k // self.deep, schedule.split_k) > 1,
            Rule.unit_flag: one_accumulator and self.fixpipe_drains_mmad,
            Rule.keep_resident: bool(self.resident),
            Rule.merge_loads: True,  # these two look for their chance in the IR
            Rule.carry_offsets: True,
        }
        return schedule.rule_mask & sum(rule for rule, held in holds.items() if held)
