"""Whether the chip can run a plan, and if not, why."""

from collections.abc import Iterator

from autotune.errors import UserError
from autotune.space.chip import Chip, find_chip
from autotune.space.options import expect
from autotune.space.plan import Plan
from autotune.space.problem import Problem
from autotune.space.schedule import KNOBS, Schedule
from autotune.space.tensor import INT4, MAX_EXTENT, MAX_STRIDE, ceil_div, round_up

MOST_SLICES = 32  # of one tile's K, if the cube adds them up
FLAG_IDS = 6  # of eight per event; 6 and 7 are reserved
MAX_MMAD = 4095
MAX_VECTOR_ROW = 2016  # a vector call's repeat stride is 255 blocks of 8 elements at most
MAX_WIDENED_ROW = 1024
_MOST_HANDOFF_BYTES = 512 * 2**20
_LIMITED = {name: knob for name, knob in KNOBS.items() if knob.high < MAX_EXTENT}

Fault = tuple[str, str]  # a short label, and the reason with its numbers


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
