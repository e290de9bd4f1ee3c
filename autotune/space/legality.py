"""Which schedules the chip can run, and why not the others."""

import functools
from collections.abc import Iterator

from autotune.errors import UserError
from autotune.space.chip import Chip, find_chip
from autotune.space.plan import REPACK_BITS, Plan
from autotune.space.problem import Problem
from autotune.space.schedule import KNOBS, Schedule
from autotune.space.tensor import LINE_BYTES, MAX_EXTENT, MAX_STRIDE

FLAG_IDS = 6  # of eight per event; 6 and 7 are reserved
MAX_MMAD = 4095
MAX_VECTOR_ROW = 2016  # a vector call's repeat stride is 255 blocks of 8 elements at most
_LIMITED = {name: knob for name, knob in KNOBS.items() if knob.high < MAX_EXTENT}

Fault = tuple[str, str]  # a short label, and the reason with its numbers


class Illegal(UserError):
    """A schedule that the chip cannot run; `kinds` holds a short label for each reason."""

    def __init__(self, message: str, kinds: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.kinds = kinds


def check(problem: Problem, schedule: Schedule, chip: Chip | str) -> Plan:
    plan = Plan(problem, schedule, find_chip(chip))
    if found := list(faults(plan)):
        reasons = "; ".join(reason for _, reason in found)
        raise Illegal(f"illegal schedule: {reasons}", tuple(kind for kind, _ in found))
    return plan


def is_legal(plan: Plan) -> bool:
    return next(faults(plan), None) is None


def buffer_use(
    problem: Problem, schedule: Schedule, chip: Chip | str
) -> dict[str, tuple[int, int]]:
    """Bytes needed and bytes available, by buffer of the cube core."""
    plan = Plan(problem, schedule, find_chip(chip))
    return _buffers(plan, plan.resident)


def faults(plan: Plan) -> Iterator[Fault]:
    for name, (needed, available) in _buffers(plan).items():
        if needed > available:
            yield name, f"{name} needs {needed} bytes and has {available}"
    yield from _tile_faults(plan)
    yield from _flag_faults(plan)
    yield from _division_faults(plan)
    for name, bit in REPACK_BITS.items():
        if plan.schedule.repack & bit and (reason := repack_obstacle(plan.problem, name)):
            yield "repack", f"{name.upper()} cannot be repacked: {reason}"


def _buffers(plan: Plan, resident: str = "") -> dict[str, tuple[int, int]]:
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
        step = side.align if side.is_packed or side.is_repacked or side.steps > 1 else 16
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
        yield (
            "L1 depth",
            f"of l1_k {schedule.l1_k} and l1_ka {schedule.l1_ka}, one must divide the other",
        )
    if plan.vector_writes_c and plan.right.tile > MAX_VECTOR_ROW:
        yield "vector row", f"the vector cores take rows of {MAX_VECTOR_ROW}, not {plan.right.tile}"


def _flag_faults(plan: Plan) -> Iterator[Fault]:
    """Every buffer slot has a flag id of its own."""
    schedule = plan.schedule
    needs = {
        "l1_stages": (2 if plan.deep > plan.shallow else 1) * schedule.l1_stages + plan.cube_bias,
        "l0_stages": (2 if plan.sub_tiles > 1 else 1) * schedule.l0_stages + plan.cube_bias,
        "l0c_stages": schedule.l0c_stages,
    }
    for knob, ids in needs.items():
        if ids > FLAG_IDS:
            yield "flag ids", f"{knob} {getattr(schedule, knob)} needs {ids} flag ids of {FLAG_IDS}"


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
        yield (
            "K slices",
            f"K has {plan.k_blocks} L1 blocks of {plan.deep}, too few for {slices} slices",
        )
    if schedule.split_k > 1 and schedule.stream_k:
        yield "K slices", f"stream_k and split_k {schedule.split_k} exclude each other"
    if plan.problem.scale_dtype == "uint64":
        yield (
            "packed scale",
            "K cannot be split: only Fixpipe reads packed scales, and it cannot sum",
        )


@functools.lru_cache(maxsize=64)
def repack_obstacle(problem: Problem, name: str) -> str | None:
    """Why an operand has nothing to gain from the vector cores, or cannot go through them."""
    tensor = problem.tensor(name)
    if tensor.is_packed:
        return "it is packed already"
    if name == "c" and (problem.fixpipe_limit or problem.scale_dtype == "uint64"):
        return "its bias and scales decide which core stores it"
    if name != "b" and tensor.layout == "col":  # its stride follows the run-time M
        return "groups do not start on panel boundaries" if name == "a" and problem.groups else None
    nbytes = tensor.dtype.nbytes(tensor.pitch)
    if nbytes % LINE_BYTES == 0 and tensor.pitch <= MAX_STRIDE:
        return f"its row stride of {nbytes} bytes is aligned already"
    return None
