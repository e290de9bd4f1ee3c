"""int8 products: QuantBatchMatmulV3's choice of kernel, and the tiling of its basic one.

The rules follow hicann/ops-nn at e5c3fa9327ea, matmul/quant_batch_matmul_v3/op_host/op_tiling/.
"""

from dataclasses import replace

from autotune.library import closed
from autotune.library.kernel import (
    L0_SLOT_BYTES,
    L0C_CELLS,
    MIB,
    Base,
    Block,
    Finish,
    Kernel,
    Tile,
    block_bytes,
    l2_blocks,
)
from autotune.space import Chip, Problem
from autotune.space.tensor import ceil_div, round_up

_NAME = "QuantBatchMatmulV3"
_SIDES = (64, 80, 96, 128, 192, 256, 320, 384, 512)
_CONTIGUOUS_SIDES = (128, 256, 512)
_NZ_SIDES = (64, 96, 128, 160, 192, 256, 320, 384, 512)


def needs_vector_cores(problem: Problem) -> bool:
    """Any other scale is packed into 64 bits beforehand, and Fixpipe applies it."""
    return problem.out_dtype == "bf16" or problem.token_scale


def choose(problem: Problem, chip: Chip) -> Kernel:
    is_basic = _takes_basic(problem, chip)
    kernel = _basic(problem, chip) if is_basic else closed.choose(_NAME, problem, chip)
    kernel = replace(kernel, staggers_k=True)
    if not needs_vector_cores(problem):
        if problem.scale == "channel" and problem.scale_dtype != "uint64":
            kernel = kernel.noting("the library's scales are taken as packed beforehand")
        return replace(kernel, unit_flag=kernel.l0c_stages == 1)
    # Only a short K with many tiles gets both of a block's vector cores.
    m, n, k, tiles = problem.m, problem.n, problem.k, sum(map(len, kernel.tiles))
    is_short = tiles >= 682 if k <= 1152 else k <= 1536 and m >= 12544 and n >= 1280
    is_usual = problem.token_scale and problem.out_dtype == "bf16" and _is_nz_linear(problem)
    vector_cores = 2 if is_basic and is_short and is_usual else 1
    return replace(kernel, unit_flag=False, finish=Finish.DEQUANTISE, vector_cores=vector_cores)


def _is_nz_linear(problem: Problem) -> bool:
    return problem.layout_a == "row" and problem.layout_b == "nz"


def _is_decode(problem: Problem) -> bool:
    return _is_nz_linear(problem) and problem.m <= 64 and problem.k % 128 == 0


def _widest(problem: Problem) -> int:
    return 256 if problem.bias == "int32" else 512


def _takes_basic(problem: Problem, chip: Chip) -> bool:
    m, n, k = problem.m, problem.n, problem.k
    short, long = sorted((m, n))
    if problem.batch > 1 or (short <= 512 and long <= 1024):
        return False
    if m <= 16 and 13000 <= k <= 18944 and n >= 1500 and problem.out_dtype in ("fp16", "bf16"):
        return True
    if needs_vector_cores(problem) and m <= 256:
        return False
    if _is_decode(problem) and 64 <= round_up(ceil_div(n, chip.cores), 32) <= _widest(problem):
        return True
    if short <= 256 or (k < 1024 and block_bytes(problem, m, n) <= 0.8 * chip.l2_mib * MIB):
        return False
    # The older tiler gets the cases where it gains by keeping the smaller operand in L1.
    kept = (128 if short < 512 else round_up(short, 16)) * round_up(k, 32)
    if kept > 448 * 1024:
        return True
    small, large = (problem.tensor(name) for name in ("ab" if m <= n else "ba"))
    side = 128 if large.stored_shape[1] == long and large.is_transposed == (m > n) else 64
    spared = (ceil_div(long, chip.cores * side) - 1) * kept
    return spared <= 160 * 1024 and small.stored_shape[1] % 128 == 0


def _basic(problem: Problem, chip: Chip) -> Kernel:
    m, n = _decode_tile(problem, chip) if _is_decode(problem) else _tile(problem, chip)
    base = Base(m, n, min(2 ** ((L0_SLOT_BYTES // max(m, n)).bit_length() - 1), 1024))
    has_tables = problem.bias == "int32" or not needs_vector_cores(problem)
    stages = 2 if 2 * m * n <= L0C_CELLS and (n <= 128 or not has_tables) else 1
    cores = min(ceil_div(problem.m, m) * ceil_div(problem.n, n), chip.cores)
    tiles: list[list[Tile]] = [[] for _ in range(cores)]
    first = 0  # the next core to get one of the longer runs
    for rows, cols in l2_blocks(problem, base, _l2_counts(problem, chip, base)):
        order = [Tile(down, across, (0, problem.k)) for down in rows for across in cols]
        if _goes_down(problem, base, len(rows), len(cols), cores):
            order.sort(key=lambda tile: tile.cols)
        each, extra = divmod(len(order), cores)
        for core, taken in enumerate(tiles):
            count = each + ((core - first) % cores < extra)
            taken += order[:count]
            del order[:count]
        first += extra
    a, b = _l1_blocks(problem, base, has_tables)
    return Kernel(_NAME, problem, base, a, b, tiles, stages)


def _decode_tile(problem: Problem, chip: Chip) -> tuple[int, int]:
    m = round_up(problem.m, 16)
    n = max(round_up(ceil_div(problem.n, chip.cores), 32), 64)
    if n > min(_widest(problem), L0C_CELLS // m):
        return m, 256
    round_sizes = (256, 512) if problem.m > 16 else ()
    employ = (size for size in round_sizes if 0.8 <= ceil_div(problem.n, size) / chip.cores <= 1)
    return m, next(employ, n)


def _candidates(problem: Problem) -> list[tuple[int, int]]:
    turns_a, layout = problem.layout_a == "col", problem.layout_b
    heights = _CONTIGUOUS_SIDES if turns_a else _SIDES
    widths = {"row": _CONTIGUOUS_SIDES, "nz": _NZ_SIDES}.get(layout, _SIDES)
    widths = tuple(n for n in widths if problem.k > 2048 or n not in (160, 192, 320))
    tallest = round_up(problem.m, 32 if turns_a else 16)
    widest = round_up(problem.n, 32 if layout in ("row", "nz") else 16)
    sizes = [(min(m, tallest), min(n, widest)) for m in heights for n in widths]
    sizes.insert(0, (min(128, tallest), min(256, widest)))
    return [(m, n) for m, n in sizes if m * n <= L0C_CELLS and n <= _widest(problem)]


def _tile(problem: Problem, chip: Chip) -> tuple[int, int]:
    """From 128x256, moves to each tile that loads or multiplies a tenth less."""

    def count(tile: tuple[int, int]) -> int:
        return ceil_div(problem.m, tile[0]) * ceil_div(problem.n, tile[1])

    def loads(tile: tuple[int, int]) -> int:
        return problem.m * ceil_div(problem.n, tile[1]) + problem.n * ceil_div(problem.m, tile[0])

    def work(tile: tuple[int, int]) -> int:
        return tile[0] * tile[1] * ceil_div(count(tile), chip.cores)

    best, *others = _candidates(problem)
    is_sparse = min(count((128, 256)), count((256, 128))) <= chip.cores // 2
    if is_sparse and problem.k >= 512 and problem.layout_a == "row" != problem.layout_b:
        fitting = (tile for tile in (best, *others) if count(tile) <= chip.cores)
        return max(fitting, key=lambda tile: (count(tile), tile[1]))
    least = loads(best)
    for tile in others:
        if 0.9 * loads(tile) > least:
            continue
        is_long = count(tile) > 4 * chip.cores
        is_lighter = is_long and min(tile) >= 128 and loads(tile) < 0.95 * loads(best)
        if is_lighter or loads(tile) < 0.9 * least:
            best = tile
            continue
        has_full_rows = problem.layout_b == "row" and (
            tile[1] == 256 or (tile[1] == 512 and loads(tile) < least)
        )
        least = min(least, loads(tile))
        is_squarer = is_long and tile[0] * tile[1] / sum(tile) > best[0] * best[1] / sum(best)
        if (
            has_full_rows
            or work(tile) < 0.9 * work(best)
            or (is_squarer and work(tile) <= work(best))
        ):
            best = tile
    return best


def _l1_blocks(problem: Problem, base: Base, has_tables: bool) -> tuple[Block, Block]:
    room = Chip.l1_bytes - 256  # as the platform reports it
    depths = [room // 2 // (outer * base.k) for outer in base[:2]]
    used = base.k * (depths[0] * base.m + depths[1] * base.n)
    if used + 8 * base.n * has_tables >= room:
        depths[depths[0] < depths[1]] //= 2
    steps = [max(depth // 2, 1) for depth in depths]
    in_lines = min(min(steps) * base.k, 256 if problem.k <= 512 else problem.k) // 256 * 256
    least = in_lines // base.k or min(steps)
    most = 1 if min(base[:2]) < 64 else 2 if min(base[:2]) < 128 else max(steps)
    a, b = (least * (min(count // least, most) if count > min(steps) else 1) for count in steps)
    # An operand whose rows run along M or N is fetched two steps at a time.
    if least % 2 == 0:
        a, b = 2 if problem.layout_a == "col" else a, 2 if problem.layout_b == "row" else b
    return Block(a * base.k), Block(b * base.k)


def _l2_counts(problem: Problem, chip: Chip, base: Base) -> tuple[int, int]:
    """The fewest equal rectangles that fit in L2. An operand of up to 15 MiB is never cut."""
    room = chip.l2_mib * MIB * (110 if needs_vector_cores(problem) else 100) / 192
    down, across = ceil_div(problem.m, base.m), ceil_div(problem.n, base.n)
    rows, cols, cuts = down, across, [1, 1]
    while block_bytes(problem, rows * base.m, cols * base.n) >= room and rows * cols > chip.cores:
        cuts[cols * base.n > rows * base.m] += 1
        rows, cols = ceil_div(down, cuts[0]), ceil_div(across, cuts[1])
    is_small = [extent * problem.k <= 15 * MIB for extent in (problem.m, problem.n)]
    return down if is_small[0] else rows, across if is_small[1] else cols


def _goes_down(problem: Problem, base: Base, down: int, across: int, cores: int) -> bool:
    """Whether a core's run of tiles goes down C's columns. Runs should start at different places
    of both operands."""
    half, run = max(cores // 2, 1), ceil_div(down * across, cores)
    in_step = [max(count, run) % min(count, run) == 0 for count in (down, across)]
    if problem.n <= 5 * problem.m and any(in_step):
        return base.m < base.n if all(in_step) else in_step[1]
    return down % half == 0 or (across % half > 0 and problem.n > 5 * problem.m)
