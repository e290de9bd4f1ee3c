"""A stand-in for the library's older tiler, which is not published.

It tiles MatMulV2, and the cases of the newer kernels that their own rules decline. What is known
of it is the form of its answer: a grid of cores, each with one rectangle of C. The sizes here
are the best under a simple cost, in the steps that profiles' block counts show.
"""

from dataclasses import replace

from autotune.library.kernel import (
    L0_SLOT_BYTES,
    L0C_CELLS,
    Base,
    Block,
    Kernel,
    Tile,
    l1_blocks,
    spans,
)
from autotune.space import Chip, Problem
from autotune.space.tensor import LINE_BYTES, ceil_div, round_up

_NOTE = "the library's tiler for this case is not published, so the tiling is approximate"
_BYTES_PER_CYCLE = 64  # one core's share of L2 and HBM, roughly
_LONGEST_SIDE = 256  # of a tile
_SHORTEST_SLICE = 1024  # of K


def choose(name: str, problem: Problem, chip: Chip) -> Kernel:
    """Only plain int32 sums can be split along K. Atomic adds then join them."""
    tiles = problem.batch * ceil_div(problem.m, 128) * ceil_div(problem.n, _LONGEST_SIDE)
    slices = min(chip.cores // tiles, problem.k // _SHORTEST_SLICE)
    if problem.out_dtype != "int32" or problem.bias or slices < 4:
        return _grid(name, problem, chip.cores)
    depths = spans(problem.k, round_up(ceil_div(problem.k, slices), LINE_BYTES))
    one = _grid(name, replace(problem, k=depths[0][1]), chip.cores // len(depths))
    split = [[tile._replace(depth=depth) for tile in own] for depth in depths for own in one.tiles]
    return replace(one, problem=problem, tiles=split).noting("its clearing of C is left out")


def _grid(name: str, problem: Problem, cores: int) -> Kernel:
    """A batch is spread over the cores first."""
    groups = ceil_div(problem.batch, ceil_div(problem.batch, cores))
    cores //= groups
    m_step, n_step = _steps(problem, cores)
    shares = {
        (_share(problem.m, down, m_step, 128), _share(problem.n, cores // down, step, 256))
        for down in range(1, cores + 1)
        for step in (n_step, max(n_step, 128))
    }
    rows, cols = min(sorted(shares), key=lambda share: _cost(problem, *share))
    base = _base(problem, rows, cols)
    savings = _savings(problem, base, rows, cols)
    keeps = max(savings, key=savings.__getitem__)
    a, b = _blocks(problem, base, keeps)

    def rectangle(group: int, down: tuple[int, int], across: tuple[int, int]) -> list[Tile]:
        ms, ns = spans(down[1], base.m, down[0]), spans(across[1], base.n, across[0])
        order = [(m, n) for m in ms for n in ns]
        if keeps == "b":
            order.sort(key=lambda pair: pair[1])
        matrices = range(group, problem.batch, groups)
        return [Tile(m, n, (0, problem.k), matrix) for matrix in matrices for m, n in order]

    tiles = [
        rectangle(group, down, across)
        for group in range(groups)
        for down in spans(problem.m, rows)
        for across in spans(problem.n, cols)
    ]
    stages = 2 if 2 * base.m * base.n <= L0C_CELLS else 1
    return Kernel(name, problem, base, a, b, tiles, stages, unit_flag=stages == 1, notes=(_NOTE,))


def _steps(problem: Problem, cores: int) -> tuple[int, int]:
    """An axis that is contiguous in memory is cut into the longest runs that employ half of the
    cores."""

    def longest(extent: int, others: int) -> int:
        sizes = (size for size in (256, 128, 64) if 2 * ceil_div(extent, size) * others >= cores)
        return next(sizes, problem.a_dtype.c0 * 2 if problem.dtype == "fp32" else 32)

    down, across = ceil_div(problem.m, 128), ceil_div(problem.n, 256)
    return (
        longest(problem.m, across) if problem.layout_a == "col" else 16,
        longest(problem.n, down) if problem.layout_b in ("row", "nz") else 16,
    )


def _share(extent: int, cores: int, step: int, usual: int) -> int:
    """One that is longer than the usual tile's side grows in steps of 128."""
    share = round_up(ceil_div(extent, cores), step)
    return min(round_up(share, 128) if share > usual else share, round_up(extent, 16))


def _base(problem: Problem, rows: int, cols: int) -> Base:
    n = 128 if cols == 384 and rows > 128 else min(cols, _LONGEST_SIDE)
    tallest = min(L0C_CELLS // n // 16 * 16, _LONGEST_SIDE)
    m = round_up(ceil_div(rows, ceil_div(rows, tallest)), 16)
    deepest = problem.a_dtype.elements(L0_SLOT_BYTES // max(m, n, 64))
    return Base(m, n, 2 ** (deepest.bit_length() - 1))


def _blocks(problem: Problem, base: Base, keeps: str) -> list[Block]:
    # No deeper than lets the cube start after a quarter of K, but with rows of a whole line.
    line = problem.a_dtype.elements(LINE_BYTES)
    deepest = max(2 ** (problem.k // 4).bit_length() // 2, line)
    blocks = [Block(min(block.depth, deepest)) for block in l1_blocks(problem, base)]
    if keeps:
        side = "ab".index(keeps)
        strip = problem.a_dtype.nbytes(base[side] * problem.k)
        blocks[side] = Block(problem.k, 2 if strip <= Chip.l1_bytes // 4 else 1, is_kept=True)
        if strip > Chip.l1_bytes // 2:
            blocks[1 - side] = Block(line)
    return blocks


def _savings(problem: Problem, base: Base, rows: int, cols: int) -> dict[str, int]:
    """The rows of A, or columns of B, that are not loaded again if that operand stays in L1."""

    def fits(kept: int, passing: int) -> bool:
        return bool(
            problem.a_dtype.nbytes(kept * problem.k) + 2 * passing * LINE_BYTES <= Chip.l1_bytes
        )

    return {
        "": 0,
        "a": rows * (ceil_div(cols, base.n) - 1) * fits(base.m, base.n),
        "b": cols * (ceil_div(rows, base.m) - 1) * fits(base.n, base.m),
    }


def _cost(problem: Problem, rows: int, cols: int) -> float:
    base = _base(problem, rows, cols)
    loaded = rows * ceil_div(cols, base.n) + cols * ceil_div(rows, base.m)
    loaded -= max(_savings(problem, base, rows, cols).values())
    loading = loaded * problem.a_dtype.bytes / _BYTES_PER_CYCLE
    multiplying = rows * cols / problem.macs_per_cycle
    storing = rows * cols * problem.c_dtype.bytes / _BYTES_PER_CYCLE * (2 if cols % 128 else 1)
    return max(loading, multiplying) + min(loading, multiplying) / 4 + storing / problem.k
