"""A closed-form guess at a schedule's time, cheap enough to rank thousands of them.

It follows the busiest core through its pipeline, in cycles. Its bare factors were chosen to follow
the emulator's estimates; it orders trials, and is never reported as a time.
"""

from autotune.model.constants import Constants
from autotune.model.workload import Workload, bursts_per_row, queued
from autotune.space.plan import SMALL_MMAD, Plan, Store
from autotune.space.rules import RULES, Rule
from autotune.space.tensor import ceil_div, round_up


def cost_us(plan: Plan, constants: Constants) -> float:
    """With a cold L2."""
    work = Workload(plan, constants)
    cycles = _repacking(work) + _tiles(work) + _joining(work)
    # A rule that these sums do not see still saves scalar work; stream-K breaks up L2 reuse.
    unused_rules = len(RULES) - plan.schedule.rule_mask.bit_count()
    cycles *= 1 + 0.001 * unused_rules + 0.03 * plan.schedule.stream_k
    return constants.start_us(work.cores, plan.is_mixed, "cold") + cycles / plan.chip.mhz


def _tiles(work: Workload) -> float:
    """The first load, a steady pace for each further L1 block, and the last tile's way out."""
    plan, stages = work.plan, work.plan.schedule.l1_stages
    hit = work.constants.hit_latency_cycles
    miss = hit + work.constants.miss_latency_cycles
    step, compute = _multiplying(work)
    drain, finish = _draining(work), _finishing(work)
    overlap = min(step, drain) if plan.rules & Rule.unit_flag else 0
    stall = max(drain - 2 * overlap, 0) if overlap else drain + hit
    stall *= plan.schedule.l0c_stages == 1
    changes = (work.pieces - 1) / work.blocks  # of tile, for each block

    phases, pace = work.phases(), 0.0
    for share, misses in phases:
        fetch = work.fetch(misses)
        # Free slots let the loads run on while the accumulator is drained.
        slack = (stages - 1) * max(fetch - compute, 0) + compute - miss
        pace += share * max(
            compute + stall * changes,
            fetch + max(stall - slack, 0) * changes,
            (fetch + miss + compute) / stages,
            max(drain, finish) * changes,
        )
    first = work.fetch(phases[0][1], is_first=True) + miss + step / 2
    last = compute + drain - overlap + hit + finish
    return first + (work.blocks - 1) * pace + last


def _multiplying(work: Workload) -> tuple[float, float]:
    """One L0 step, and one L1 block of them."""
    plan, schedule, constants = work.plan, work.plan.schedule, work.constants
    steps = ceil_div(work.block, schedule.block_k)
    depth = round_up(work.block, plan.k_step) / steps
    padded = {side: round_up(size, side.align) for side, size in work.size.items()}
    parts = {side: ceil_div(size, side.block) for side, size in work.size.items()}
    area, mmads = padded[plan.a] * padded[plan.b], parts[plan.a] * parts[plan.b]
    cube = area * depth / (plan.a.dtype.macs_per_cycle * constants.cube_share) + 2 * mmads
    if area < SMALL_MMAD * 256 * mmads:  # each needs a barrier
        cube += constants.pipe_latency_cycles * mmads

    outer, inner = (plan.a, plan.b) if schedule.step_order else (plan.b, plan.a)
    loads = calls = 0.0
    for side, passes in ((outer, 1), (inner, parts[outer])):
        is_left = side is plan.left
        is_merged = plan.rules & Rule.merge_loads and side.align == 16
        each = 1 if is_merged else side.block / side.align if is_left else depth / side.dtype.c0
        loads += passes * padded[side] * depth * side.dtype.bytes / (256 if is_left else 128)
        calls += passes * parts[side] * each
    loads += 2 * calls
    issue = constants.issue_cycles * (calls + 6 * mmads)
    round_trip = (cube + loads + 2 * constants.pipe_latency_cycles * mmads) / schedule.l0_stages
    step = max(cube, loads, issue, round_trip)
    # A short last step cannot hide the loads of the full one after it.
    short = work.block % schedule.block_k / depth if steps > 1 else 0
    return step, steps * step + (max(loads - cube * (1 + short) / 2, 0) if short else 0)


def _draining(work: Workload) -> float:
    """Fixpipe's store of one tile."""
    plan, problem = work.plan, work.plan.problem
    rows, cols = work.size[plan.left], work.size[plan.right]
    dtype, stride = problem.acc_dtype, round_up(cols, 32)
    if plan.fixpipe_writes_c:
        dtype, stride = problem.c_dtype, problem.ldc or work.extent[plan.right]
    nbytes = (
        cols
        * max(dtype.bytes, 2)
        * (2 if (Store.ATOMIC in plan.stores) or problem.accumulate else 1)
    )
    bursts = bursts_per_row(dtype.nbytes(cols), dtype.nbytes(stride))
    alone = work.copy_cycles(rows, nbytes / work.constants.write_bytes_per_cycle, bursts)
    return queued(alone, rows * nbytes * work.cores / work.constants.l2_bytes_per_cycle)


def _cells(work: Workload) -> int:
    return work.size[work.plan.left] * round_up(work.size[work.plan.right], 32)


def _finishing(work: Workload) -> float:
    """Two vector cores' work on a tile that is handed to them."""
    barrier = work.constants.cross_core_us * work.plan.chip.mhz
    return (Store.HANDOFF in work.plan.stores) * (
        barrier + 2 * work.constants.hit_latency_cycles + _cells(work) / 16
    )


def _joining(work: Workload) -> float:
    """What it costs to bring the slices of K together."""
    plan, barrier = work.plan, work.constants.cross_core_us * work.plan.chip.mhz
    if plan.clears_c:  # that runs beside the first loads, and slows them
        return barrier / 4 + _draining(work) / 2 * min(work.split / work.cores, 1)
    if Store.REDUCE not in plan.stores:
        return 0
    sums = work.split * plan.schedule.split_k + work.cores * plan.schedule.stream_k
    adding = _cells(work) / (2 * work.cores) * (sums / 14 + work.split / 8)
    return 2 * barrier + 3 * work.constants.hit_latency_cycles + adding


def _repacking(work: Workload) -> float:
    plan = work.plan
    across = sum(
        extent * side.dtype.bytes for side, extent in work.extent.items() if side.is_repacked
    )
    if not across:
        return 0
    nbytes = across * work.matrices * plan.problem.k
    copying = (
        1.1 * nbytes / work.constants.hbm_bytes_per_us(plan.chip) * plan.chip.cores / work.cores
    )
    return (4 * work.constants.cross_core_us + copying) * plan.chip.mhz
