"""A closed-form guess at a schedule's time, cheap enough to rank thousands of them.

It follows the busiest core through its pipeline, in cycles. Its bare factors were chosen to follow
the emulator's estimates; it orders trials, and is never reported as a time.
"""

from autotune.space import rates
from autotune.space.chip import MACS_PER_CYCLE
from autotune.space.plan import Plan
from autotune.space.rules import Rule
from autotune.space.tensor import ITEM_BYTES, ceil_div, round_up
from autotune.space.workload import Workload


def cost_us(plan: Plan) -> float:
    work = Workload(plan)
    cycles = _repacking(work) + _tiles(work) + _joining(work)
    # A rule that these sums do not see still saves scalar work; stream-K breaks up L2 reuse.
    unused_rules = len(Rule) - plan.schedule.rule_mask.bit_count()
    cycles *= 1 + 0.001 * unused_rules + 0.03 * plan.schedule.stream_k
    return rates.launch_us(work.cores, plan.is_mixed) + cycles / plan.chip.mhz


def _tiles(work: Workload) -> float:
    """The first load, a steady pace for each further L1 block, and the last tile's way out."""
    plan, stages = work.plan, work.plan.schedule.l1_stages
    step, compute = _multiplying(work)
    drain, finish = _draining(work), _finishing(work)
    overlap = min(step, drain) if plan.rules & Rule.unit_flag else 0
    stall = max(drain - 2 * overlap, 0) if overlap else drain + rates.HIT_LATENCY
    stall *= plan.schedule.l0c_stages == 1
    changes = (work.turns - 1) / work.blocks  # of tile, for each block

    phases, pace = work.phases(), 0.0
    for share, misses in phases:
        fetch = work.fetch(misses)
        # Free slots let the loads run on while the accumulator is drained.
        slack = (stages - 1) * max(fetch - compute, 0) + compute - rates.MISS_LATENCY
        pace += share * max(
            compute + stall * changes,
            fetch + max(stall - slack, 0) * changes,
            (fetch + rates.MISS_LATENCY + compute) / stages,
            max(drain, finish) * changes,
        )
    first = work.fetch(phases[0][1], is_first=True) + rates.MISS_LATENCY + step / 2
    last = compute + drain - overlap + rates.HIT_LATENCY + finish
    return first + (work.blocks - 1) * pace + last


def _multiplying(work: Workload) -> tuple[float, float]:
    """One L0 step, and one L1 block of them."""
    plan, schedule = work.plan, work.plan.schedule
    steps = ceil_div(work.block, schedule.block_k)
    depth = round_up(work.block, plan.k_step) / steps
    padded = {side: round_up(size, side.align) for side, size in work.size.items()}
    parts = {side: ceil_div(size, side.block) for side, size in work.size.items()}
    area, mmads = padded[plan.a] * padded[plan.b], parts[plan.a] * parts[plan.b]
    cube = 1.015 * area * depth / MACS_PER_CYCLE[plan.problem.dtype] + 2 * mmads
    if area < 10 * 256 * mmads:  # each needs a barrier
        cube += rates.PIPE_LATENCY * mmads

    outer, inner = (plan.a, plan.b) if schedule.step_order else (plan.b, plan.a)
    loads = calls = 0.0
    for side, passes in ((outer, 1), (inner, parts[outer])):
        is_left = side is plan.left
        is_merged = plan.rules & Rule.merge_loads and side.align == 16
        each = 1 if is_merged else side.block / side.align if is_left else depth * work.item / 32
        loads += passes * padded[side] * depth * work.item / (256 if is_left else 128)
        calls += passes * parts[side] * each
    loads += 2 * calls
    issue = rates.ISSUE_CYCLES * (calls + 6 * mmads)
    round_trip = (cube + loads + 2 * rates.PIPE_LATENCY * mmads) / schedule.l0_stages
    step = max(cube, loads, issue, round_trip)
    # A short last step cannot hide the loads of the full one after it.
    short = work.block % schedule.block_k / depth if steps > 1 else 0
    return step, steps * step + (max(loads - cube * (1 + short) / 2, 0) if short else 0)


def _draining(work: Workload) -> float:
    """Fixpipe's store of one tile."""
    plan, problem = work.plan, work.plan.problem
    rows, cols = work.size[plan.left], work.size[plan.right]
    item, stride = 4, round_up(cols, 32)
    if plan.is_direct:
        item, stride = ITEM_BYTES[problem.out_dtype], problem.ldc or work.extent[plan.right]
    nbytes = cols * max(item, 2) * (2 if plan.adds or problem.accumulate else 1)
    alone = rates.write_cycles(rows, nbytes, rates.bursts_per_row(cols * item, stride * item))
    return rates.shared(alone, rows * nbytes * work.cores / rates.L2_BYTES_PER_CYCLE)


def _cells(work: Workload) -> int:
    return work.size[work.plan.left] * round_up(work.size[work.plan.right], 32)


def _finishing(work: Workload) -> float:
    """Two vector cores' work on a tile that is handed to them."""
    meeting = rates.CROSS_CORE_US * work.plan.chip.mhz
    return work.plan.hands_off * (meeting + 2 * rates.HIT_LATENCY + _cells(work) / 16)


def _joining(work: Workload) -> float:
    """What it costs to bring the slices of K together."""
    plan, meeting = work.plan, rates.CROSS_CORE_US * work.plan.chip.mhz
    if plan.zeroes:  # that runs beside the first loads, and slows them
        return meeting / 4 + _draining(work) / 2 * min(work.split / work.cores, 1)
    if not plan.reduces:
        return 0
    sums = work.split * plan.schedule.split_k + work.cores * plan.schedule.stream_k
    adding = _cells(work) / (2 * work.cores) * (sums / 14 + work.split / 8)
    return 2 * meeting + 3 * rates.HIT_LATENCY + adding


def _repacking(work: Workload) -> float:
    plan = work.plan
    rows = sum(extent for side, extent in work.extent.items() if side.is_repacked)
    if not rows:
        return 0
    nbytes = rows * work.matrices * plan.problem.k * work.item
    copying = 1.1 * nbytes / plan.chip.hbm_bytes_per_us * plan.chip.cores / work.cores
    return (4 * rates.CROSS_CORE_US + copying) * plan.chip.mhz
