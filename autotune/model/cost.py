"""A closed-form guess at a schedule's time, cheap enough to rank thousands of them.

It follows the busiest core through its pipeline, in cycles. Its bare factors were chosen to follow
the emulator's estimates; it orders trials, and is never reported as a time.
"""

import functools
import math
from collections import Counter

from autotune.model.constants import Constants
from autotune.space.plan import CHUNK, FEED_SLOTS, SMALL_MMAD, Plan, Side, Store, is_aliased
from autotune.space.problem import Problem
from autotune.space.rules import RULES, Rule
from autotune.space.tensor import LINE_BYTES, ceil_div, round_up

_SETUP_CYCLES = 16  # of any transfer

Misses = dict[Side, float]  # the share of each operand's reads that miss L2


@functools.lru_cache(maxsize=256)
def heights_of(problem: Problem) -> Counter[int]:
    """How many of the products in a batch or in the groups have each number of rows."""
    return (
        Counter(filter(None, problem.group_rows()))
        if problem.groups
        else Counter({problem.m: problem.batch})
    )


class Workload:
    """What the busiest core has to do under a plan, and how long its loads take."""

    def __init__(self, plan: Plan, constants: Constants, l2: str = "cold") -> None:
        problem, schedule, a, b = plan.problem, plan.schedule, plan.a, plan.b
        self.plan, self.constants = plan, constants
        heights, live = heights_of(problem), (problem.live_rows or problem.m) * problem.batch
        self.matrices = heights.total()
        self.extent = {a: ceil_div(live, self.matrices), b: problem.columns}
        self.size = {side: min(side.tile, extent) for side, extent in self.extent.items()}
        self.count = {side: ceil_div(extent, side.tile) for side, extent in self.extent.items()}
        self.block = min(plan.shallow, plan.pass_k)
        self.room = constants.l2_share * plan.chip.l2_mib * 2**20
        ready = {"cold": (), "served": (a,), "warm": (a, b)}[l2]
        fits = sum(map(self.nbytes, ready)) <= self.room
        self.from_hbm = {side: not (fits and side in ready) for side in (a, b)}
        self.repacked = [side for side in (a, b) if side.is_repacked and not side.is_fed]
        self.spills = 2 * sum(map(self.nbytes, self.repacked)) > self.room
        self.is_absent = self.from_hbm | dict.fromkeys(self.repacked, self.spills)  # for the cube
        self.banded, self.swept = (b, a) if schedule.swizzle and schedule.swizzle_dir else (a, b)

        grid = self.count[a] * self.count[b]
        fullness = math.prod(self.extent.values()) / (grid * self.size[a] * self.size[b])
        if problem.triangle:
            grid = min(grid, grid // 2 + min(self.count.values()))
        tiles = grid * self.matrices
        if problem.imbalance > 1:  # the busiest group may take more tiles than the mean one
            tiles = self.count[b] * sum(ceil_div(m, a.tile) * n for m, n in heights.items())

        # The core takes `pieces` of work; `split` tiles are shared between cores.
        if schedule.stream_k:
            rounds, self.split = divmod(tiles, plan.cores)
            self.cores = min(plan.cores, tiles * plan.k_blocks)
            self.pieces = rounds + (1 + (plan.cores % self.split > 0) if self.split else 0)
            piece, rest = problem.k, ceil_div(self.split * plan.k_blocks, plan.cores) * plan.deep
        else:
            self.split = tiles * plan.splits
            self.cores = min(plan.cores, tiles * schedule.split_k)
            self.pieces = rounds = ceil_div(tiles * schedule.split_k, plan.cores)
            piece, rest = min(ceil_div(plan.k_blocks, schedule.split_k) * plan.deep, problem.k), 0
        if plan.repacks_first:
            self.cores = plan.cores
        # A core with many tiles has its share of the small ones at the edges.
        edges = 1 - 0.6 * (1 - fullness) * max(rounds - 1, 0) / (rounds + 1)
        self.blocks = max(plan.halves * (rounds * piece * edges + rest) / self.block, 1)
        self.busy_cores = min(
            tiles * fullness * plan.halves * problem.k / self.block / self.blocks, self.cores
        )
        self.pieces *= plan.passes

    def nbytes(self, side: Side) -> float:
        problem = self.plan.problem
        row = (
            problem.a_dtype.bytes
            if side is self.plan.a
            else self.plan.halves * problem.b_dtype.bytes
        )
        return self.matrices * self.extent[side] * problem.k * row

    def phases(self) -> list[tuple[float, Misses]]:
        """Shares of the work. The first band of tiles fetches all of the operand that it sweeps."""
        plan, schedule, banded, swept = self.plan, self.plan.schedule, self.banded, self.swept
        rows, cols = self.count[banded], self.count[swept]
        at_once = 1 if plan.slices_in_turn else schedule.split_k
        together = 1 if schedule.deal == 1 else self.cores / at_once / cols
        width = min(max(schedule.swizzle, together, 1), rows)
        depth = plan.problem.k * at_once / schedule.split_k
        band = width * banded.tile * banded.dtype.bytes * depth
        # The next wave finds the band gone if a whole wave's operands outgrow L2.
        abreast = min(max(self.cores / at_once / width, 1), cols)
        is_gone = band + 2 * abreast * swept.tile * swept.dtype.bytes * depth > self.room
        again = 1 / abreast if is_gone else self.is_absent[banded] / cols
        held = band + self.extent[swept] * swept.dtype.bytes * depth
        held += width * banded.tile * self.extent[swept] * plan.problem.c_dtype.bytes
        evicted = max(1 - self.room / held, 0)
        first = max(self.is_absent[swept], evicted)
        return [
            (share, {banded: again, swept: fetched / width})
            for share, fetched in ((width / rows, first), (1 - width / rows, evicted))
            if share
        ]

    def fetch(self, misses: Misses, is_first: bool = False) -> float:
        """Both operands' loads for one L1 block, while the other cores load and store."""
        plan = self.plan
        alone = from_hbm = 0.0
        through_l2 = 0 if is_first else self.stored_bytes() * (self.pieces - 1) / self.blocks
        for side, missed in misses.items():
            depth = min(side.depth, plan.problem.k)
            times, missed = 1 if is_first else self.block / depth, missed * (not side.is_fed)
            if not is_first and side.name in plan.resident + plan.reused:
                reuse = self._reuse(side)
                times, missed = times / reuse, min(missed * reuse, 1)
            rows, nbytes, bursts = self._copy(side, depth)
            # Cores that share data wait for the one that fetches it, the less so if staggered.
            felt = missed ** (0.6 if plan.rules & Rule.stagger_k else 0.25)
            alone += times * self._read_cycles(rows, nbytes, bursts, felt)
            if not (is_first or side.is_transposed or side.is_packed):
                # A short last block has as many rows as a full one.
                spare = -plan.problem.k % depth / plan.problem.k
                alone += times * spare * rows * self.constants.burst_cycles
            through_l2 += (
                times * rows * nbytes * (2.5 if side.is_widened else 3 if side.is_fed else 1)
            )
            from_hbm += times * missed * rows * (nbytes + self.constants.hbm_row_bytes)
        l2 = through_l2 / self.constants.l2_bytes_per_cycle
        hbm = from_hbm * plan.chip.mhz / self.constants.hbm_bytes_per_us(plan.chip)
        return queued(alone, max(l2, hbm) * self.busy_cores)

    def feed(self, misses: Misses) -> float:
        """The vector cores' copies of one L1 block into the ring."""
        plan, constants = self.plan, self.constants
        reading = writing = widening = from_hbm = 0.0
        for side in plan.fed:
            rows, nbytes, _ = self._copy(side, self.block)
            share = ceil_div(rows, plan.vector_cores)
            if side.is_widened:
                widening = _widening(self, share * side.panel_width)
                nbytes = plan.problem.b_dtype.nbytes(nbytes // 2)
                if plan.problem.layout_b.startswith("nz"):  # in strips
                    share, nbytes = ceil_div(nbytes, 32), 32 * share
                    rows = share * plan.vector_cores
            reading += self._read_cycles(share, nbytes, 1, misses[side] ** 0.25)
            writing += share * side.dtype.nbytes(side.panel_width) / constants.write_bytes_per_cycle
            from_hbm += misses[side] * rows * (nbytes + 128 + constants.hbm_row_bytes)
        hbm = from_hbm * plan.chip.mhz / constants.hbm_bytes_per_us(plan.chip)
        return max(queued(reading, hbm * self.busy_cores), writing, widening)

    def _read_cycles(self, rows: int, nbytes: int, bursts: float, missed: float) -> float:
        """One copy while nothing else runs. `missed` is the share of it that comes from HBM."""
        constants = self.constants
        waits = constants.miss_line_cycles * nbytes / LINE_BYTES + constants.miss_row_cycles
        moving = nbytes / constants.read_bytes_per_cycle + missed * waits
        return self.copy_cycles(rows, moving, bursts)

    def copy_cycles(self, rows: int, moving: float, bursts: float) -> float:
        return _SETUP_CYCLES + rows * math.hypot(moving, self.constants.burst_cycles * bursts)

    def stored_bytes(self) -> float:
        """What one tile's way out moves through L2."""
        plan = self.plan
        item = plan.problem.c_dtype.bytes + 8 * (not plan.fixpipe_writes_c)
        return self.size[plan.a] * plan.a.parts * self.size[plan.b] * item

    def _reuse(self, side: Side) -> float:
        """How many of a core's tiles in a row share this operand."""
        count, schedule = self.count[side], self.plan.schedule
        width = min(max(schedule.swizzle, 1), count)
        in_step = width == 1 if schedule.deal == 1 else width == count and self.cores % width == 0
        if count * self.matrices == 1:
            return self.pieces
        if not in_step or side is not self.banded:
            return 1
        if schedule.deal == 1:  # a core's run of tiles seldom starts where a band does
            return self.pieces / (1 + (self.pieces - 1) / self.count[self.swept])
        return min(ceil_div(self.count[self.swept] * width, self.cores), self.pieces)

    def _copy(self, side: Side, depth: int) -> tuple[int, int, float]:
        """One copy's rows, and the bytes and bursts of each."""
        problem, size = self.plan.problem, self.size[side] * side.parts
        rows, cols = (depth, size) if side.is_transposed else (size, depth)
        if side.is_packed:
            return ceil_div(cols, side.dtype.c0), 32 * rows, 1
        outer = self.extent[side] if side.name == "a" else problem.n
        tight = outer if side.is_transposed else problem.k
        stride = (problem.lda if side.name == "a" else problem.ldb) or tight
        stride = round_up(problem.k, 2 * LINE_BYTES) if side.parts > 1 else stride
        pitch = side.dtype.nbytes(cols if side.is_repacked else stride)
        colliding = is_aliased(pitch) * 1.5 * self.constants.aliased_row_cycles
        bursts = bursts_per_row(side.dtype.nbytes(cols), pitch)
        return rows, side.dtype.nbytes(cols), bursts + colliding / self.constants.burst_cycles


@functools.lru_cache(maxsize=1024)
def bursts_per_row(nbytes: int, pitch: int) -> float:
    """A converting copy cuts a row into bursts as large as its start's alignment allows.

    This is the mean over tiles that lie side by side.
    """
    total = 0
    for start in range(0, 4 * nbytes, nbytes):
        alignment = math.gcd(pitch, start, LINE_BYTES)
        burst = 64 if alignment < 32 else max(alignment, 128)
        whole, rest = divmod(nbytes + burst - alignment, burst)
        total += whole + (rest // 128).bit_count() + (rest % 128 > 0)
    return total / 4


def queued(alone: float, at_full_rate: float) -> float:
    """Queueing sets in before a shared path is full."""
    return float((alone**4 + at_full_rate**4) ** 0.25)


def cost_us(plan: Plan, constants: Constants, l2: str) -> float:
    work = Workload(plan, constants, l2)
    cycles = _repacking(work) + _tiles(work) + _joining(work) + _row_passes(work)
    # A rule that these sums do not see still saves scalar work; stream-K breaks up L2 reuse.
    unused_rules = len(RULES) - plan.schedule.rule_mask.bit_count()
    cycles *= 1 + 0.001 * unused_rules + 0.03 * plan.schedule.stream_k
    waiting_us = constants.first_miss_us * any(work.from_hbm.values())
    return (
        constants.start_us(work.cores, plan.vector_cores, l2) + waiting_us + cycles / plan.chip.mhz
    )


def _tiles(work: Workload) -> float:
    """The first load, a steady pace for each further L1 block, and the last tile's way out."""
    plan, stages = work.plan, min(work.plan.schedule.l1_stages, 3)  # loads run one block ahead
    hit = work.constants.hit_latency_cycles
    miss = hit + work.constants.miss_latency_cycles
    step, compute = _multiplying(work)
    drain, finish = _draining(work), _finishing(work)
    overlap = min(step, drain) if plan.rules & Rule.unit_flag else 0
    stall = max(drain - 2 * overlap, 0) if overlap else drain + hit
    stall *= plan.schedule.l0c_stages == 1
    barrier = work.constants.cross_core_us * plan.chip.mhz
    handing = (
        finish
        and (drain + finish + (2 * barrier + 7 * hit) / plan.passes) / plan.schedule.handoff_stages
    )
    changes = (work.pieces - 1) / work.blocks  # of tile, for each block

    restart = 0 if plan.rules & Rule.prefetch_tile else miss + compute
    phases, pace = work.phases(), 0.0
    for share, misses in phases:
        fetch = work.fetch(misses)
        # Free slots let the loads run on while the accumulator is drained.
        slack = (stages - 1) * max(fetch - compute, 0) + compute - miss
        pace += share * max(
            compute + max(stall, restart and miss + fetch) * changes,
            fetch + max(stall - slack, restart) * changes,
            (fetch + miss + compute) / stages,
            max(drain, finish, handing) * changes,
            work.feed(misses) if plan.fed else 0,
        )
    first = work.fetch(phases[0][1], is_first=True) + miss + step / 2
    if plan.fed:
        first += 1.5 * work.feed(phases[0][1]) + 2 * hit + barrier
    last = compute + drain - overlap + hit + (finish and plan.passes * finish + barrier + 3 * hit)
    return first + (work.blocks - 1) * pace + last


def _multiplying(work: Workload) -> tuple[float, float]:
    """One L0 step, and one L1 block of them."""
    plan, schedule, constants = work.plan, work.plan.schedule, work.constants
    steps = ceil_div(work.block, schedule.block_k)
    depth = round_up(work.block, plan.k_step) / steps
    padded = {side: round_up(size * side.parts, side.align) for side, size in work.size.items()}
    parts = {side: ceil_div(size, side.block) for side, size in work.size.items()}
    area, mmads = padded[plan.a] * padded[plan.b], parts[plan.a] * parts[plan.b]
    macs = plan.problem.macs_per_cycle if plan.problem.precision else plan.a.dtype.macs_per_cycle
    cube = area * depth / (macs * constants.cube_share) + 2 * mmads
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
    issue = (constants.issue_cycles + constants.step_cycles) * (calls + 6 * mmads)
    round_trip = (cube + loads + 2 * constants.pipe_latency_cycles * mmads) / schedule.l0_stages
    step = max(cube, loads, issue, round_trip)
    # A short last step cannot hide the loads of the full one after it.
    short = work.block % schedule.block_k / depth if steps > 1 else 0
    return step, steps * step + (max(loads - cube * (1 + short) / 2, 0) if short else 0)


def _draining(work: Workload) -> float:
    """Fixpipe's store of one tile."""
    plan, problem = work.plan, work.plan.problem
    rows, cols = work.size[plan.left] * plan.left.parts, work.size[plan.right]
    dtype, stride = problem.acc_dtype, round_up(cols, 32)
    if plan.fixpipe_writes_c:
        dtype, stride = problem.c_dtype, problem.ldc or work.extent[plan.right]
    is_atomic = Store.ATOMIC in plan.stores or problem.accumulate
    nbytes = cols * max(dtype.bytes, 2) * (2 if is_atomic else 1)
    bursts = bursts_per_row(dtype.nbytes(cols), dtype.nbytes(stride))
    alone = work.copy_cycles(rows, nbytes / work.constants.write_bytes_per_cycle, bursts)
    # With a tile to follow, the vector cores read and write while it is stored.
    shared = max(rows * nbytes, work.stored_bytes() * (work.pieces > 1))
    return queued(alone, shared * work.cores / work.constants.l2_bytes_per_cycle)


def _cells(work: Workload) -> int:
    return work.size[work.plan.left] * round_up(work.size[work.plan.right], 32)


def _finishing(work: Workload) -> float:
    """The vector cores' work on a tile that is handed to them."""
    plan, constants = work.plan, work.constants
    if Store.HANDOFF not in plan.stores:
        return 0
    passes = len(plan.problem.epilogue) + 1 + bool(plan.problem.scale) + plan.problem.swiglu
    passes += 2 * plan.problem.is_w4a8
    repeats = _cells(work) / plan.vector_cores / 64
    waiting = 3 * constants.hit_latency_cycles * (plan.stretches > 1)  # for each one's scales
    return (
        passes * (1.15 * repeats * constants.repeat_cycles + constants.pipe_latency_cycles)
        + waiting
    )


def _widening(work: Workload, weights: int) -> float:
    """One vector core's work on that many."""
    problem, constants = work.plan.problem, work.constants
    passes = 1 + len(problem.weight_steps) + (problem.dtype == "bf16") * (4 + bool(problem.scale_k))
    calls = 2 * passes * ceil_div(weights, CHUNK)
    busy = passes * weights / 128 * constants.repeat_cycles + calls * constants.pipe_latency_cycles
    # A slot of the ring is away for two flags between cores, and three transfers.
    away = 2 * constants.cross_core_us * work.plan.chip.mhz + 4 * constants.hit_latency_cycles
    return max(0.85 * busy, (away + 3 * busy) / FEED_SLOTS)


def _row_passes(work: Workload) -> float:
    """Splitting A before the cube's work, and quantising after it."""
    plan, problem, constants = work.plan, work.plan.problem, work.constants
    repeats = 7 * problem.k / 128 * problem.is_w4a8 + 5 * problem.columns / 64 * problem.token_quant
    if not repeats:
        return 0
    rows = ceil_div(problem.live_rows or problem.m, work.cores * plan.vector_cores)
    return rows * repeats * constants.repeat_cycles


def _joining(work: Workload) -> float:
    """What it costs to bring the slices of K together."""
    plan, barrier = work.plan, work.constants.cross_core_us * work.plan.chip.mhz
    if plan.clears_c:  # that runs beside the first loads, and slows them
        return barrier / 4 + _draining(work) / 2 * min(work.split / work.cores, 1)
    sums = work.split * plan.schedule.split_k + work.cores * plan.schedule.stream_k
    latency = 3 * work.constants.hit_latency_cycles
    if plan.cube_reduces:  # a band at a time, with nothing overlapped
        cells = _cells(work) * work.split / work.cores
        bands = max(cells / plan.reduce_width, 1)
        return (
            2 * barrier + bands * latency / 2 + latency / 2 + cells * (0.6 + plan.most_slices / 30)
        )
    if Store.REDUCE not in plan.stores:
        return 0
    adding = _cells(work) / (plan.vector_cores * work.cores) * (sums / 14 + work.split / 8)
    spilt = max(4 * _cells(work) * sums - work.room / 2, 0)
    spilling = 2 * spilt * plan.chip.mhz / work.constants.hbm_bytes_per_us(plan.chip)
    return 2 * barrier + latency + adding + spilling


def _repacking(work: Workload) -> float:
    """The pass that the cube cores wait for."""
    plan, constants = work.plan, work.constants
    if not plan.repacks_first:
        return 0
    total = sum(map(work.nbytes, work.repacked))
    from_hbm = sum(work.nbytes(x) * (work.from_hbm[x] + work.spills) for x in work.repacked)
    alone = 1.3 * total / constants.write_bytes_per_cycle / (work.cores * plan.vector_cores)
    hbm = 1.1 * from_hbm * plan.chip.mhz / constants.hbm_bytes_per_us(plan.chip)
    copying = queued(alone, max(hbm, 2 * total / constants.l2_bytes_per_cycle))
    return 2 * constants.cross_core_us * plan.chip.mhz + 3 * constants.hit_latency_cycles + copying
