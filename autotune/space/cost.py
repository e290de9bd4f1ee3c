"""A closed-form guess at a schedule's time, cheap enough to rank thousands of them.

It follows the busiest core through its pipeline. Times are cycles unless they say otherwise.
"""

from autotune.space import rates
from autotune.space.chip import MACS_PER_CYCLE
from autotune.space.plan import Plan, Side
from autotune.space.rules import Rule
from autotune.space.tensor import ITEM_BYTES, ceil_div, round_up

PIPE_LATENCY = 21
ISSUE_CYCLES = 4


def cost_us(plan: Plan) -> float:
    cycles = _Pipeline(plan)
    # A rule that the sums below do not see still saves a little scalar work.
    unused_rules = len(Rule) - plan.schedule.rule_mask.bit_count()
    work = cycles.total() / plan.chip.mhz * (1 + unused_rules / 1000)
    return rates.launch_us(cycles.cores, plan.is_mixed) + work


class _Pipeline:
    def __init__(self, plan: Plan) -> None:
        problem, schedule = plan.problem, plan.schedule
        self.plan, self.item = plan, ITEM_BYTES[problem.dtype]
        self.matrices = min(problem.groups, problem.m) or problem.batch
        m = ceil_div(problem.m, self.matrices) if problem.groups else problem.m
        self.extent = {plan.a: m, plan.b: problem.n}
        self.size = {side: min(side.tile, extent) for side, extent in self.extent.items()}
        self.across = {side: ceil_div(extent, side.tile) for side, extent in self.extent.items()}
        grid = self.across[plan.a] * self.across[plan.b]
        # What an average tile has of a full one's area.
        self.fullness = m * problem.n / (grid * self.size[plan.a] * self.size[plan.b])
        if problem.triangle:
            grid = min(grid, grid // 2 + min(self.across.values()))
        self.tiles = grid * self.matrices

        # The busiest core's share: `turns` pieces of work, `depth` deep in all.
        if schedule.stream_k:
            whole, self.split = divmod(self.tiles, plan.cores)
            blocks = ceil_div(self.split * plan.k_blocks, plan.cores)
            self.cores = min(plan.cores, self.tiles * plan.k_blocks)
            self.turns = whole + (1 + (plan.cores % self.split > 0) if self.split else 0)
            self.depth = float(whole * problem.k * self._edges(whole) + blocks * plan.deep)
        else:
            self.split = self.tiles * plan.splits
            self.cores = min(plan.cores, self.tiles * schedule.split_k)
            self.turns = ceil_div(self.tiles * schedule.split_k, plan.cores)
            piece = min(ceil_div(plan.k_blocks, schedule.split_k) * plan.deep, problem.k)
            self.depth = self.turns * piece * self._edges(self.turns)
        if schedule.repack:
            self.cores = plan.cores
        self.block = min(plan.shallow, problem.k)

    def _edges(self, turns: int) -> float:
        """A core with many tiles has its share of the small ones."""
        return 1 - (1 - self.fullness) * max(turns - 1, 0) / (turns + 1)

    def total(self) -> float:
        plan, schedule = self.plan, self.plan.schedule
        step, compute = self._compute()
        drain = self._drain()
        stall = drain + rates.HIT_LATENCY
        if schedule.l0c_stages > 1:
            stall = 0
        elif plan.rules & Rule.unit_flag:
            stall = max(drain - 2 * step, 0)
        finish = self._finish() if plan.hands_off else 0

        blocks, steady = self.depth / self.block, 0.0
        per_tile = blocks / self.turns
        stalls = (self.turns - 1) * stall / blocks
        phases = self._phases()
        for share, missed in phases:
            fetch = self._fetch(missed)
            latency = rates.MISS_LATENCY if any(missed) else rates.HIT_LATENCY
            # A free slot lets the loads run on while the accumulator is drained.
            hidden = (schedule.l1_stages - 1) * max(fetch - compute, 0) + compute
            period = max(
                compute + stalls,
                fetch + max(stall - hidden + latency, 0) * (self.turns - 1) / blocks,
                (fetch + latency + compute) / schedule.l1_stages,
                max(drain, finish) * (self.turns - 1) / blocks,
            )
            steady += share * period
        first = self._fetch(phases[0][1], whole_slots=True)
        ramp = first + rates.MISS_LATENCY + step / 2 + compute * min(per_tile, 1)
        overlap = min(step, drain) if plan.rules & Rule.unit_flag else 0
        tail = drain - overlap + rates.HIT_LATENCY + finish
        return self._repack() + ramp + max(blocks - 1, 0) * steady + tail + self._reduce()

    def _compute(self) -> tuple[float, float]:
        """One L0 step, and one L1 block of them."""
        plan, schedule = self.plan, self.plan.schedule
        steps = ceil_div(self.block, schedule.block_k)
        depth = round_up(self.block, plan.k_step) / steps
        padded = {side: round_up(size, side.align) for side, size in self.size.items()}
        parts = {side: ceil_div(size, side.block) for side, size in self.size.items()}
        area, mmads = padded[plan.a] * padded[plan.b], parts[plan.a] * parts[plan.b]
        cube = area * depth / MACS_PER_CYCLE[plan.problem.dtype] / 0.985 + 2 * mmads
        if area < 10 * 256 * mmads:  # each needs a barrier
            cube += PIPE_LATENCY * mmads
        outer, inner = (plan.a, plan.b) if schedule.step_order else (plan.b, plan.a)
        loads = calls = 0.0
        for side, passes in ((outer, 1), (inner, parts[outer])):
            loads += passes * padded[side] * depth * self.item / (256 if side is plan.left else 128)
            each = 1.0
            if not plan.rules & Rule.merge_loads or side.align == 32:
                each = side.block / side.align if side is plan.left else depth * self.item / 32
            calls += passes * parts[side] * each
        loads += 2 * calls
        issue = ISSUE_CYCLES * (calls + 6 * mmads)
        step = max(
            cube, loads, issue, (cube + loads + 2 * PIPE_LATENCY * mmads) / schedule.l0_stages
        )
        # A short last step cannot hide the loads of the full one after it.
        uneven = max(loads * 2 - cube * (1 + self.block % schedule.block_k / depth), 0)
        return step, steps * step + (
            uneven / 2 if self.block % schedule.block_k and steps > 1 else 0
        )

    def _phases(self) -> list[tuple[float, tuple[float, float]]]:
        """Shares of the work, each with the shares of A's and B's reads that miss L2.

        The first band of tiles brings in all of the operand that it sweeps.
        """
        plan, schedule = self.plan, self.plan.schedule
        banded, swept = (
            (plan.b, plan.a) if schedule.swizzle and schedule.swizzle_dir else (plan.a, plan.b)
        )
        rows, cols = self.across[banded], self.across[swept]
        width = min(max(schedule.swizzle, 1, self.cores / schedule.split_k / cols), rows)
        if schedule.deal and self.turns > 1:  # the cores start far apart
            width = min(max(schedule.swizzle, 1), rows) if rows * cols > 4 * self.cores else rows
        held = (self.extent[swept] + width * banded.tile) * plan.problem.k * self.item
        held += width * banded.tile * self.extent[swept] * ITEM_BYTES[plan.problem.out_dtype]
        evicted = max(1 - 0.85 * plan.chip.l2_mib * 2**20 / held, 0)
        phases = []
        for share, again in ((width / rows, 1.0), (1 - width / rows, evicted)):
            missed = {banded: 1 / cols, swept: again / width}
            phases.append((share, (missed[plan.a], missed[plan.b])))
        return phases if width < rows else phases[:1]

    def _fetch(self, missed: tuple[float, float], whole_slots: bool = False) -> float:
        """Both operands' loads for one L1 block, while the other cores load theirs."""
        plan = self.plan
        alone = moved = from_hbm = 0.0
        for side, share in zip((plan.a, plan.b), missed, strict=True):
            depth = min(side.depth, plan.problem.k)
            times = 1 if whole_slots else self.block / depth
            if side.is_repacked:
                share = 0
            if not whole_slots and side.name in plan.resident and self._keeps(side):
                times, share = times / self.turns, min(share * self.turns, 1)
            rows, nbytes, bursts = self._rows(side, depth)
            cycles = rates.copy_cycles(rows, nbytes, bursts, rates.READ_BYTES_PER_CYCLE, share)
            alone += times * cycles
            moved += times * rows * nbytes
            from_hbm += times * share * rows * (nbytes + 16)
        if not plan.rules & Rule.stagger_k:
            alone *= 1.02
        l2 = moved * self.cores / (rates.L2_BYTES_PER_CYCLE * plan.chip.cores)
        hbm = from_hbm * self.cores * plan.chip.mhz / plan.chip.hbm_bytes_per_us
        return rates.shared(alone, max(l2, hbm))

    def _keeps(self, side: Side) -> bool:
        """Whether a core's tiles all share this operand."""
        plan, schedule = self.plan, self.plan.schedule
        if self.across[side] * self.matrices == 1:
            return True
        is_banded = (side is plan.b) == bool(schedule.swizzle and schedule.swizzle_dir)
        width = min(max(schedule.swizzle, 1), self.across[side])
        if schedule.deal:
            return is_banded and width == 1
        return is_banded and width == self.across[side] and self.cores % width == 0

    def _rows(self, side: Side, depth: int) -> tuple[float, int, float]:
        """One copy's rows, the bytes of each, and its bursts."""
        problem, size = self.plan.problem, self.size[side]
        rows, cols = (depth, size) if side.is_transposed else (size, depth)
        if side.is_packed:
            return ceil_div(cols * self.item, 32), 32 * rows, 1
        row = self.extent[side] if side.is_transposed else problem.k
        pitch = (problem.lda if side.name == "a" else problem.ldb) or row
        pitch = cols if side.is_repacked else pitch
        return rows, cols * self.item, rates.bursts_per_row(cols * self.item, pitch * self.item)

    def _drain(self) -> float:
        """Fixpipe's store of one tile."""
        plan, problem = self.plan, self.plan.problem
        rows, cols = self.size[plan.left], self.size[plan.right]
        item = ITEM_BYTES[problem.out_dtype] if plan.is_direct else 4
        pitch = problem.ldc or self.extent[plan.right] if plan.is_direct else round_up(cols, 32)
        nbytes = cols * max(item, 2) * (2 if plan.adds or problem.accumulate else 1)
        bursts = rates.bursts_per_row(cols * item, pitch * item)
        alone = rates.copy_cycles(rows, nbytes, bursts, rates.WRITE_BYTES_PER_CYCLE, 0)
        busy = self.cores / plan.chip.cores
        return rates.shared(alone, rows * nbytes * busy / rates.L2_BYTES_PER_CYCLE)

    def _finish(self) -> float:
        """The two vector cores' work on one tile that is handed to them."""
        plan = self.plan
        cells = ceil_div(self.size[plan.left], 2) * round_up(self.size[plan.right], 32)
        latency = rates.CROSS_CORE_US * plan.chip.mhz + 2 * rates.HIT_LATENCY
        return latency + cells / 10

    def _reduce(self) -> float:
        """What splitting K adds after the last Mmad."""
        plan, meeting = self.plan, rates.CROSS_CORE_US * self.plan.chip.mhz
        if not plan.reduces:
            return plan.zeroes * meeting / 4
        sums = self.split * plan.schedule.split_k + self.cores * plan.schedule.stream_k
        cells = self.size[plan.left] * round_up(self.size[plan.right], 32) / (2 * self.cores)
        return 2 * meeting + 3 * rates.HIT_LATENCY + cells * (sums / 14 + self.split / 8)

    def _repack(self) -> float:
        plan = self.plan
        rows = sum(extent for side, extent in self.extent.items() if side.is_repacked)
        nbytes = rows * self.matrices * plan.problem.k * self.item
        meetings = 2 * rates.CROSS_CORE_US if nbytes else 0
        return (meetings + 1.3 * nbytes / plan.chip.hbm_bytes_per_us) * plan.chip.mhz
