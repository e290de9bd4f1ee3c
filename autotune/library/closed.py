"""A stand-in for the library's older tiler, which is not published.

It tiles MatMulV2, and the cases of the newer kernels that their own rules decline. What is known
of it is the form of its answer: a grid of cores, each with one rectangle of C. The sizes here
are the best under a simple cost, in the steps that profiles' block counts show.
"""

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
from autotune.space.tensor import ceil_div, round_up

_NOTE = "the library's tiler for this case is not published, so the tiling is approximate"
_BYTES_PER_CYCLE = 64  # one core's share of L2 and HBM, roughly
_LONGEST_SIDE = 256  # of a tile


def choose(name: str, problem: Problem, chip: Chip) -> Kernel:
    """A batch is spread over the cores first."""
    groups = ceil_div(problem.batch, ceil_div(problem.batch, chip.cores))
    cores = chip.cores // groups
    m_step, n_step = _steps(problem, cores)
    shares = {
        (_share(problem.m, down, m_step), _share(problem.n, cores // down, n_step))
        for down in range(1, cores + 1)
    }
    rows, cols = min(sorted(shares), key=lambda share: _cost(problem, *share))
    base = _base(problem, rows, cols)
    a, b = l1_blocks(problem, base)
    keeps = _kept(problem, base, rows, cols)
    whole = Block(problem.k, stages=1, is_kept=True)
    a, b = whole if keeps == "a" else a, whole if keeps == "b" else b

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


def _share(extent: int, cores: int, step: int) -> int:
    share = round_up(ceil_div(extent, cores), step)
    return min(round_up(share, 128) if share > _LONGEST_SIDE else share, round_up(extent, 16))


def _base(problem: Problem, rows: int, cols: int) -> Base:
    def even(extent: int, most: int) -> int:
        return round_up(ceil_div(extent, ceil_div(extent, most // 16 * 16)), 16)

    is_inner = problem.layout_b in ("row", "nz")
    n = min(cols, _LONGEST_SIDE) if is_inner else even(cols, _LONGEST_SIDE)
    m = even(rows, min(L0C_CELLS // n, _LONGEST_SIDE))
    deepest = problem.a_dtype.elements(L0_SLOT_BYTES // max(m, n, 64))
    return Base(m, n, 2 ** (deepest.bit_length() - 1))


def _kept(problem: Problem, base: Base, rows: int, cols: int) -> str:
    """The operand that saves more by staying in its half of L1, if one can."""
    most = Chip.l1_bytes // 2 // problem.a_dtype.nbytes(problem.k)
    saved = {
        "": 0,
        "a": rows * (ceil_div(cols, base.n) - 1) * (base.m <= most),
        "b": cols * (ceil_div(rows, base.m) - 1) * (base.n <= most),
    }
    return max(saved, key=saved.__getitem__)


def _cost(problem: Problem, rows: int, cols: int) -> float:
    base = _base(problem, rows, cols)
    loaded = rows * ceil_div(cols, base.n) + cols * ceil_div(rows, base.m)
    loading = loaded * problem.a_dtype.bytes / _BYTES_PER_CYCLE
    multiplying = rows * cols / problem.a_dtype.macs_per_cycle
    return max(loading, multiplying) + min(loading, multiplying) / 4
