"""What the busiest core has to do under a plan, and how long its loads take. Times are cycles."""

from autotune.space import rates
from autotune.space.plan import Plan, Side
from autotune.space.problem import Problem
from autotune.space.rules import Rule
from autotune.space.tensor import ITEM_BYTES, ceil_div

Misses = dict[Side, float]  # the share of each operand's reads that miss L2


def matrices_of(problem: Problem) -> tuple[int, int]:
    """How many products a batch or equal groups come to, and the rows of each."""
    if not problem.groups:
        return problem.batch, problem.m
    count = min(problem.groups, problem.m)
    return count, ceil_div(problem.m, count)


class Workload:
    def __init__(self, plan: Plan) -> None:
        problem, schedule, a, b = plan.problem, plan.schedule, plan.a, plan.b
        self.plan, self.item = plan, ITEM_BYTES[problem.dtype]
        self.matrices, m = matrices_of(problem)
        self.extent = {a: m, b: problem.n}
        self.size = {side: min(side.tile, extent) for side, extent in self.extent.items()}
        self.count = {side: ceil_div(extent, side.tile) for side, extent in self.extent.items()}
        self.block = min(plan.shallow, problem.k)
        grid = self.count[a] * self.count[b]
        fullness = m * problem.n / (grid * self.size[a] * self.size[b])
        if problem.triangle:
            grid = min(grid, grid // 2 + min(self.count.values()))
        tiles = grid * self.matrices

        # The core takes `turns` pieces of work; `split` tiles are shared between cores.
        if schedule.stream_k:
            rounds, self.split = divmod(tiles, plan.cores)
            self.cores = min(plan.cores, tiles * plan.k_blocks)
            self.turns = rounds + (1 + (plan.cores % self.split > 0) if self.split else 0)
            piece, rest = problem.k, ceil_div(self.split * plan.k_blocks, plan.cores) * plan.deep
        else:
            self.split = tiles * plan.splits
            self.cores = min(plan.cores, tiles * schedule.split_k)
            self.turns = rounds = ceil_div(tiles * schedule.split_k, plan.cores)
            piece, rest = min(ceil_div(plan.k_blocks, schedule.split_k) * plan.deep, problem.k), 0
        if plan.repacks:
            self.cores = plan.cores
        # A core with many tiles has its share of the small ones at the edges.
        edges = 1 - 0.6 * (1 - fullness) * max(rounds - 1, 0) / (rounds + 1)
        self.blocks = max((rounds * piece * edges + rest) / self.block, 1)
        self.busy_cores = min(tiles * fullness * problem.k / self.block / self.blocks, self.cores)

    def phases(self) -> list[tuple[float, Misses]]:
        """Shares of the work. The first band of tiles fetches all of the operand that it sweeps."""
        plan, schedule = self.plan, self.plan.schedule
        banded, swept = self._banded()
        rows, cols = self.count[banded], self.count[swept]
        together = 1 if schedule.deal else self.cores / schedule.split_k / cols
        width = min(max(schedule.swizzle, together, 1), rows)
        held = (self.extent[swept] + width * banded.tile) * plan.problem.k * self.item
        held += width * banded.tile * self.extent[swept] * ITEM_BYTES[plan.problem.out_dtype]
        evicted = max(1 - rates.L2_SHARE * plan.chip.l2_mib * 2**20 / held, 0)
        return [
            (share, {banded: 1 / cols, swept: fetched / width})
            for share, fetched in ((width / rows, 1.0), (1 - width / rows, evicted))
            if share
        ]

    def _banded(self) -> tuple[Side, Side]:
        a, b, schedule = self.plan.a, self.plan.b, self.plan.schedule
        return (b, a) if schedule.swizzle and schedule.swizzle_dir else (a, b)

    def fetch(self, misses: Misses, is_first: bool = False) -> float:
        """Both operands' loads for one L1 block, while the other cores load and store."""
        plan = self.plan
        alone = from_hbm = 0.0
        through_l2 = 0 if is_first else self._stored_bytes() * (self.turns - 1) / self.blocks
        for side, missed in misses.items():
            depth = min(side.depth, plan.problem.k)
            times, missed = 1 if is_first else self.block / depth, missed * (not side.is_repacked)
            if not is_first and side.name in plan.resident:
                reuse = self._reuse(side)
                times, missed = times / reuse, min(missed * reuse, 1)
            rows, nbytes, bursts = self._copy(side, depth)
            # Cores that share data wait for the one that fetches it, the less so if staggered.
            felt = missed ** (0.6 if plan.rules & Rule.stagger_k else 0.25)
            alone += times * rates.read_cycles(rows, nbytes, bursts, felt)
            through_l2 += times * rows * nbytes
            from_hbm += times * missed * rows * (nbytes + rates.HBM_ROW_BYTES)
        l2 = through_l2 / rates.L2_BYTES_PER_CYCLE
        hbm = from_hbm * plan.chip.mhz / plan.chip.hbm_bytes_per_us
        return rates.shared(alone, max(l2, hbm) * self.busy_cores)

    def _stored_bytes(self) -> int:
        """What one tile's way out moves through L2."""
        plan = self.plan
        item = ITEM_BYTES[plan.problem.out_dtype] + 8 * (not plan.is_direct)
        return self.size[plan.a] * self.size[plan.b] * item

    def _reuse(self, side: Side) -> float:
        """How many of a core's tiles in a row share this operand."""
        count, schedule = self.count[side], self.plan.schedule
        banded, swept = self._banded()
        width = min(max(schedule.swizzle, 1), count)
        in_step = width == 1 if schedule.deal else width == count and self.cores % width == 0
        if count * self.matrices == 1:
            return self.turns
        if not in_step or side is not banded:
            return 1
        if schedule.deal:  # a core's run of tiles seldom starts where a band does
            return self.turns / (1 + (self.turns - 1) / self.count[swept])
        return min(ceil_div(self.count[swept] * width, self.cores), self.turns)

    def _copy(self, side: Side, depth: int) -> tuple[int, int, float]:
        """One copy's rows, and the bytes and bursts of each."""
        problem, size = self.plan.problem, self.size[side]
        rows, cols = (depth, size) if side.is_transposed else (size, depth)
        if side.is_packed:
            return ceil_div(cols * self.item, 32), 32 * rows, 1
        tight = self.extent[side] if side.is_transposed else problem.k
        stride = (problem.lda if side.name == "a" else problem.ldb) or tight
        pitch = (cols if side.is_repacked else stride) * self.item
        return rows, cols * self.item, rates.bursts_per_row(cols * self.item, pitch)
