"""What follows from a problem and a schedule, and whether the chip can run it.

Legality, the ranking and the generator all read this one plan, so they cannot disagree.
"""

import functools
from collections.abc import Iterator
from enum import Enum
from functools import cached_property

from autotune.errors import UserError
from autotune.space.chip import Chip, find_chip
from autotune.space.epilogue import packing_limit
from autotune.space.options import expect
from autotune.space.problem import Problem
from autotune.space.rules import RULES, Rule
from autotune.space.schedule import KNOBS, Schedule
from autotune.space.tensor import INT4, LINE_BYTES, MAX_EXTENT, MAX_STRIDE, ceil_div, round_up

# Below this many fractals the cube does not order two Mmads into one accumulator.
SMALL_MMAD = 10
REPACK_BITS = {"a": 1, "b": 2, "c": 4, "scale": 8}
REPACK_SLOTS = 4
REPACK_BYTES = 32 * 1024  # holds the longest row that an L1 tile can have
FEED_SLOTS = 4  # of the ring in GM through which vector cores feed their cube core
MOST_SLICES = 32  # of one tile's K, if the cube adds them up
_ALIAS_BYTES = 16 * 1024

FLAG_IDS = 6  # of eight per event; 6 and 7 are reserved
MAX_MMAD = 4095
MAX_VECTOR_ROW = 2016  # a vector call's repeat stride is 255 blocks of 8 elements at most
CHUNK = 8192  # elements in one slot of UB
MAX_WIDENED_ROW = 1024
_MOST_HANDOFF_BYTES = 512 * 2**20
_LIMITED = {name: knob for name, knob in KNOBS.items() if knob.high < MAX_EXTENT}

Fault = tuple[str, str]  # a short label, and the reason with its numbers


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


class Illegal(UserError):
    """A schedule that the chip cannot run."""


def check(problem: Problem, schedule: Schedule, chip: Chip | str) -> Plan:
    expect("problem", problem, Problem)
    expect("schedule", schedule, Schedule)
    plan = Plan(problem, schedule, find_chip(chip))
    if reasons := "; ".join(reason for _, reason in faults(plan)):
        raise Illegal(f"illegal schedule: {reasons}")
    return plan


def is_legal(plan: Plan) -> bool:
    return next(faults(plan), None) is None


def faults(plan: Plan) -> Iterator[Fault]:
    for name, (needed, available) in buffer_use(plan).items():
        if needed > available:
            tile = "block_m {block_m}, block_n {block_n}".format(**vars(plan.schedule))
            tile += f", block_k {plan.schedule.block_k}" * (name in ("L0A", "L0B"))
            tile += f", l1_k {plan.schedule.l1_k}" * (name == "L1")
            yield name, f"{name} needs {needed} bytes and has {available}, with {tile}"
    yield from _tile_faults(plan)
    yield from _flag_faults(plan)
    yield from _division_faults(plan)
    yield from _scale_faults(plan)
    yield from (("repack", reason) for reason in plan.repack_obstacles(plan.schedule.repack))
    if plan.fed:
        yield from (("repack ring", reason) for reason in _ring_faults(plan))


def buffer_use(plan: Plan, resident: str = "") -> dict[str, tuple[int, int]]:
    """Bytes needed and bytes available, by buffer of the cube core."""
    schedule, chip, left, right = plan.schedule, plan.chip, plan.left, plan.right
    l0_row = schedule.l0_stages * schedule.block_k
    use = {
        "L1": (plan.l1_bytes(resident), chip.l1_bytes),
        "L0A": (left.dtype.nbytes(l0_row * left.l0_outer), chip.l0a_bytes),
        "L0B": (right.dtype.nbytes(l0_row * right.l0_outer), chip.l0b_bytes),
        "L0C": (schedule.l0c_stages * left.l1_outer * right.l1_outer * 4, chip.l0c_bytes),
    }
    if plan.cube_bias:
        use["bias table"] = (right.l1_outer * 4, chip.bias_table_bytes)
    if plan.cube_scales:
        use["scale buffer"] = (right.l0_outer * 8, chip.scale_buffer_bytes)
    return use


def _tile_faults(plan: Plan) -> Iterator[Fault]:
    schedule, dtype, k_step = plan.schedule, plan.problem.dtype, plan.k_step
    for knob, side in (("block_m", plan.a), ("block_n", plan.b)):
        # A tile may be padded up to `align` only where nothing addresses its inside.
        is_addressed = side.is_packed or side.is_repacked or side.steps > 1 or side.dtype == INT4
        step = side.align if is_addressed else 16
        if side.is_widened and plan.problem.layout_b == "nz":
            step = plan.problem.b_dtype.c0
        if plan.cube_bias and side.steps > 1 and side is plan.right:
            step = 32  # the bias table is addressed in 128 bytes
        if side.block % step:
            yield "fractal", f"{knob} {side.block} is not a multiple of {step}"
    for knob in ("block_k", "l1_k", "l1_ka"):
        if (depth := getattr(schedule, knob)) % k_step:
            yield "fractal", f"{knob} {depth} is not a multiple of {k_step}, {dtype}'s step along K"
    if schedule.block_k > MAX_MMAD:
        yield "Mmad range", f"block_k {schedule.block_k} is above Mmad's {MAX_MMAD}"
    if plan.shallow < schedule.block_k:
        yield "L1 depth", f"the L1 depth {plan.shallow} is below block_k {schedule.block_k}"
    if plan.deep % plan.shallow:
        depths = f"l1_k {schedule.l1_k} and l1_ka {schedule.l1_ka}"
        yield "L1 depth", f"of {depths}, one must divide the other"
    # These have several sets of sums or of scales in UB at once.
    is_crowded = plan.problem.is_w4a8 or plan.problem.swiglu
    widest = 512 if plan.b.is_widened else 1024 if is_crowded else MAX_VECTOR_ROW
    if plan.vector_writes_c and plan.right.tile > widest:
        yield "vector row", f"the vector cores take rows of {widest}, not {plan.right.tile}"


def _scale_faults(plan: Plan) -> Iterator[Fault]:
    depth = plan.b.depth if plan.b.is_widened else plan.deep
    if (rows := plan.problem.scale_k) and rows % depth:
        yield "scale_k", f"the L1 depth {depth} does not divide scale_k {rows}"
    nbytes = 4 * plan.pass_size * plan.passes * plan.schedule.handoff_stages * plan.cores
    if nbytes > _MOST_HANDOFF_BYTES:
        yield "scale_k", f"the sums on their way take {nbytes} bytes of {_MOST_HANDOFF_BYTES}"


def _flag_faults(plan: Plan) -> Iterator[Fault]:
    """Every buffer slot has a flag id of its own."""
    schedule = plan.schedule
    needs = {
        "l1_stages": (2 if plan.deep > plan.shallow else 1) * schedule.l1_stages + plan.cube_bias,
        "l0_stages": (2 if plan.sub_tiles > 1 else 1) * schedule.l0_stages + plan.cube_bias,
        "l0c_stages": schedule.l0c_stages,
    }
    for knob, ids in needs.items():
        if (ids := ids + plan.cube_reduces) > FLAG_IDS:
            yield "flag ids", f"{knob} {getattr(schedule, knob)} needs {ids} flag ids of {FLAG_IDS}"


def _ring_faults(plan: Plan) -> Iterator[str]:
    first, last = plan.fed[0], plan.fed[-1]
    if last.is_widened:
        if last.panel_width > MAX_WIDENED_ROW:
            yield f"the vector cores widen rows of {MAX_WIDENED_ROW}, not {last.panel_width}"
        return
    if first.depth != last.depth:
        yield f"A and B share a ring, and so a depth, but have {first.depth} and {last.depth}"
    if (blocks := ceil_div(plan.problem.k, first.depth)) < 2 * plan.schedule.split_k:
        yield f"a ring needs two blocks of K for each slice, and K has {blocks} of {first.depth}"
    for side in (plan.a, plan.b):
        if side.is_repacked and (row := side.dtype.nbytes(side.panel_width)) > plan.repack_bytes:
            yield f"the vector cores repack rows of {plan.repack_bytes} bytes, not {row}"


def _division_faults(plan: Plan) -> Iterator[Fault]:
    schedule = plan.schedule
    for name, knob in _LIMITED.items():
        if getattr(schedule, name) > knob.high:
            yield "range", f"{name} {getattr(schedule, name)} is outside {knob.low}..{knob.high}"
    if plan.cores > plan.chip.cores:
        yield "cores", f"cores {plan.cores} is more than {plan.chip.name}'s {plan.chip.cores}"
    if not plan.splits:
        return
    if (slices := max(schedule.split_k, 2)) > plan.k_blocks:
        reason = f"K has {plan.k_blocks} L1 blocks of {plan.deep}, too few for {slices} slices"
        yield "K slices", reason
    if schedule.split_k > 1 and schedule.stream_k:
        yield "K slices", f"stream_k and split_k {schedule.split_k} exclude each other"
    if plan.cube_reduces and plan.most_slices > MOST_SLICES:
        yield "K slices", f"the cube adds up {MOST_SLICES} slices, not {plan.most_slices}"
    elif plan.cube_reduces and (width := round_up(plan.right.tile, 32)) > plan.reduce_width:
        yield "K slices", f"the cube adds up rows of {plan.reduce_width}, not {width}"
    elif plan.cube_reduces and (cells := plan.left.tile * width) > MAX_STRIDE:
        yield "K slices", f"the cube adds up tiles of {MAX_STRIDE} cells, not {cells}"
    if plan.stretches > 1:
        yield "K slices", "K cannot be split: scale_k cuts it already"
    # A split would change the order of float sums, or move the scale from Fixpipe.
    moves_scale = plan.problem.scale and not plan.problem.fixpipe_limit
    if plan.problem.batch_invariant and (plan.is_ordered or moves_scale):
        yield "batch_invariant", "K cannot be split: a row's bits would depend on the schedule"
    if (plan.problem.scale_dtype == "uint64" and not plan.problem.is_w4a8) or plan.packs_scales:
        reason = "K cannot be split: only Fixpipe reads packed scales, and it cannot sum"
        yield "packed scale", reason
