"""A closed-form guess at a schedule's time, cheap enough to rank thousands of them."""

from autotune.space.chip import MACS_PER_CYCLE
from autotune.space.plan import Plan
from autotune.space.tensor import ITEM_BYTES, ceil_div, round_up


def cost_us(plan: Plan) -> float:
    problem, schedule, chip = plan.problem, plan.schedule, plan.chip
    size = ITEM_BYTES[problem.dtype]
    rows, cols = (
        min(plan.a.tile, round_up(problem.m, 16)),
        min(plan.b.tile, round_up(problem.n, 16)),
    )
    tiles = ceil_div(problem.m, rows) * ceil_div(problem.n, cols) * problem.batch
    waves = ceil_div(tiles * schedule.split_k, plan.cores)
    k = problem.k / schedule.split_k
    steps = k / min(schedule.block_k, problem.k) * plan.sub_tiles
    cube = rows * cols * k / MACS_PER_CYCLE[problem.dtype] + 25 * steps
    l0 = (rows / 256 + cols / 128) * k * size + 40 * steps
    l1 = (rows + cols) * k * size / 100 + 600 * k / plan.shallow
    inner = max(cube, l0) if schedule.l0_stages > 1 else cube + l0
    tile = (max(inner, l1) if schedule.l1_stages > 1 else inner + l1) + rows * cols / 32
    memory = (problem.m + problem.n) * problem.k * size / chip.hbm_bytes_per_us
    missing = 9 - schedule.rule_mask.bit_count()
    return (3 + 6 * plan.is_mixed + max(waves * tile / chip.mhz, memory)) * (1 + missing / 100)
