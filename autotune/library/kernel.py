"""One launch of the library: its tiling, and the tiles that each core takes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from autotune.space import Chip, Problem
from autotune.space.tensor import ceil_div

MIB = 2**20
L0C_CELLS = Chip.l0c_bytes // 4
L0_SLOT_BYTES = Chip.l0a_bytes // 2  # L0A and L0B are always double-buffered

Span = tuple[int, int]  # a start and a length


class Tile(NamedTuple):
    """A rectangle of C, summed over a stretch of K."""

    rows: Span
    cols: Span
    depth: Span
    matrix: int = 0  # of a batch, or the group


class Base(NamedTuple):
    """The sizes of one Mmad: the vendor's baseM, baseN and baseK."""

    m: int
    n: int
    k: int


class Block(NamedTuple):
    """How an operand goes through L1."""

    depth: int
    stages: int = 2
    is_kept: bool = False  # it holds a tile's whole K, and stays while the next tiles share it


class Finish(Enum):
    """How sums get from L0C into C."""

    FIXPIPE = "Fixpipe stores each tile"
    DEQUANTISE = "vector cores scale each tile, which they get through a ring in the workspace"
    CAST = "Fixpipe adds slices of K into the workspace, and vector cores cast it at the end"
    GATE = "Fixpipe stores all sums in the workspace, and vector cores then take whole rows"
    REDUCE = "each core sums in a workspace of its own, and vector cores add those at the end"


@dataclass(frozen=True)
class Kernel:
    name: str
    problem: Problem
    base: Base
    a: Block
    b: Block
    tiles: Sequence[Sequence[Tile]]  # for each block that is launched
    l0c_stages: int = 1
    unit_flag: bool = False
    staggers_k: bool = False  # cores start at different L1 blocks
    finish: Finish = Finish.FIXPIPE
    vector_cores: int = 0  # for each block
    ring_slots: int = 2  # of Finish.DEQUANTISE
    converted: str = ""  # the operands that the vector cores first turn into NZ
    uses_matmul_api: bool = True  # else a compiler has spelt its loops out
    notes: tuple[str, ...] = ()

    def noting(self, note: str) -> "Kernel":
        return replace(self, notes=(*self.notes, note))

    def __str__(self) -> str:
        tile, vectors = "x".join(map(str, self.base)), len(self.tiles) * self.vector_cores
        cores = f"{len(self.tiles)} cube" + (f" and {vectors} vector" if vectors else "")
        return f"the library runs {self.name} with {tile} tiles on {cores} cores"


def spans(length: int, step: int, start: int = 0) -> list[Span]:
    return [(start + at, min(step, length - at)) for at in range(0, length, step)]


def l1_blocks(problem: Problem, base: Base, reserved_bytes: int = 0) -> tuple[Block, Block]:
    """Each operand gets half of L1, in two stages, and the deeper is a multiple of the other."""
    step_bytes = problem.a_dtype.nbytes(base.k)
    steps = [Chip.l1_bytes // 4 // (outer * step_bytes) for outer in base[:2]]
    if 2 * step_bytes * (steps[0] * base.m + steps[1] * base.n) > Chip.l1_bytes - reserved_bytes:
        steps[base.m > base.n] //= 2
    for side, count in enumerate(steps):
        line = next((size for size in (512, 256) if count * step_bytes > size), 0)
        if line and line % step_bytes == 0 and count * base.k < problem.k:
            steps[side] -= count % (line // step_bytes)
    least = max(min(steps), 1)
    a, b = (Block(max(count // least, 1) * least * base.k) for count in steps)
    return a, b


def diagonally(rows: Sequence[Span], cols: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
    """Cores that run at once then read different rows of A, and different columns of B."""
    period = math.lcm(len(rows), len(cols))
    for index in range(len(rows) * len(cols)):
        yield rows[index % len(rows)], cols[(index + index // period) % len(cols)]


def l2_blocks(
    problem: Problem, base: Base, counts: tuple[int, int]
) -> Iterator[tuple[list[Span], list[Span]]]:
    """Rectangles of `counts` tiles, to and fro along N."""
    rows, cols = spans(problem.m, base.m), spans(problem.n, base.n)
    for band in range(ceil_div(len(rows), counts[0])):
        for at in range(0, len(cols), counts[1])[:: -1 if band % 2 else 1]:
            yield rows[band * counts[0] :][: counts[0]], cols[at : at + counts[1]]


def in_turn(tiles: Iterable[Tile], cores: int) -> list[list[Tile]]:
    listed = list(tiles)
    return [listed[core::cores] for core in range(cores)]


def block_bytes(problem: Problem, rows: int, cols: int) -> int:
    """What a rectangle of C keeps in L2."""
    inputs: int = problem.a_dtype.nbytes((rows + cols) * problem.k)
    return inputs + int(problem.c_dtype.nbytes(rows * cols))
