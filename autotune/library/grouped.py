"""GroupedMatmul's tiling, with no tuning hint from the caller.

The rules follow hicann/ops-transformer at c29bc1069d32, gmm/grouped_matmul/.
"""

from collections.abc import Iterator
from dataclasses import replace

from autotune.library.kernel import (
    Base,
    Finish,
    Kernel,
    Span,
    Tile,
    diagonally,
    in_turn,
    l1_blocks,
    spans,
)
from autotune.space import Chip, Problem
from autotune.space.tensor import round_up

_SQUARE = 8  # a group of more than 5 rows of tiles is visited in squares of this side


def choose(problem: Problem, chip: Chip) -> Kernel:
    base = Base(min(round_up(problem.m, 16), 128), 256, problem.a_dtype.elements(128))
    ends = problem.group_ends()
    tiles = (
        Tile(rows, cols, (0, problem.k), group)
        for group, (start, end) in enumerate(zip([0, *ends], ends, strict=False))
        for rows, cols in _order(spans(end - start, base.m, start), spans(problem.n, base.n))
    )
    a, b = l1_blocks(problem, base, 2048 * bool(problem.bias or problem.dtype == "int8"))
    # The usual int8 case has its tiling compiled in, and that build takes K in order.
    is_static = base.m == 128 and problem.k <= 8192 and not problem.bias
    staggers = problem.dtype == "int8" and not is_static
    dealt = in_turn(tiles, chip.cores)
    kernel = Kernel(
        "GroupedMatmul", problem, base, a, b, dealt, unit_flag=True, staggers_k=staggers
    )
    if problem.scale and problem.out_dtype != "int8":
        return replace(kernel, finish=Finish.DEQUANTISE, vector_cores=1, ring_slots=4)
    return kernel


def _order(rows: list[Span], cols: list[Span]) -> Iterator[tuple[Span, Span]]:
    if len(rows) <= 5:
        yield from ((down, across) for down in rows for across in cols)
        return
    for top in range(0, len(rows), _SQUARE):
        for left in range(0, len(cols), _SQUARE):
            yield from diagonally(rows[top : top + _SQUARE], cols[left : left + _SQUARE])
