"""Float products: aclnnMatmul's choice between MatMulV2 and MatMulV3, and MatMulV3's tiling.

The rules follow hicann/ops-nn at e5c3fa9327ea: matmul/common/op_host/op_api/matmul_util.cpp, and
matmul/mat_mul_v3/op_host/op_tiling/matmul_v3_base_tiling.cpp.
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
    Span,
    Tile,
    block_bytes,
    diagonally,
    in_turn,
    l1_blocks,
    l2_blocks,
    spans,
)
from autotune.space import Chip, Problem
from autotune.space.tensor import MAX_STRIDE, ceil_div, round_up

_DEEP_K = 27392  # from here on, K is always split
_STRIP = 3072  # columns of C for one core of the single-core split-K


def choose(problem: Problem, chip: Chip) -> Kernel:
    if problem.batch > 1:
        return _compiled("BatchMatMulV2", problem, chip)
    if not _takes_v3(problem, chip):
        return _compiled("MatMulV2", problem, chip)
    base = _base(problem, chip)
    counts = _l2_counts(problem, chip, base)
    kernel = (
        _split_in_one_core(problem, chip, fits_l2=counts is not None)
        or _split_over_cores(problem, chip)
        or _whole_tiles(problem, chip, base, counts or (4, chip.cores // 4))
    )
    if converted := "".join(name for name in "ab" if _is_converted(kernel, chip, name)):
        return replace(kernel, converted=converted, vector_cores=2)
    return kernel


def _compiled(name: str, problem: Problem, chip: Chip) -> Kernel:
    return replace(closed.choose(name, problem, chip), uses_matmul_api=False)


def _takes_v3(problem: Problem, chip: Chip) -> bool:
    """The main test is not published. Profiles show MatMulV3 where M is large and N and K are
    1,024 or more, and MatMulV2 where one of the two is 576 or less."""
    m, n, k = problem.m, problem.n, problem.k
    is_large = min(n, k) >= 768 and m > 256 and (m // 128) * (n // 256) >= chip.cores
    is_deep = (k >= _DEEP_K and k >= 2 * max(m, n)) or _is_tiny_and_deep(problem)
    is_narrow = k >= 15000 and _has_few_tiles(problem, chip)
    longest = max(problem.tensor(name).stored_shape[1] for name in "ab")
    widens = problem.out_dtype != problem.dtype
    is_packed_fp32 = problem.dtype == "fp32" and problem.tensor("b").is_packed
    return is_large or is_deep or is_narrow or widens or is_packed_fp32 or longest > MAX_STRIDE


def _is_tiny_and_deep(problem: Problem) -> bool:
    return problem.dtype == "fp32" and max(problem.m, problem.n) <= 64 and problem.k >= 6144


def _has_few_tiles(problem: Problem, chip: Chip) -> bool:
    tiles = ceil_div(problem.m, 128) * ceil_div(problem.n, 128)
    return tiles < chip.cores // 2 and _transposes(problem) != (False, True)


def _transposes(problem: Problem) -> tuple[bool, bool]:
    return problem.tensor("a").is_transposed, problem.tensor("b").is_transposed


def _row_bytes(problem: Problem, name: str) -> int:
    return int(problem.a_dtype.nbytes(problem.tensor(name).stored_shape[1]))


def _is_converted(kernel: Kernel, chip: Chip, name: str) -> bool:
    """Whether the vector cores turn an operand into NZ first, as the cube would read it slowly."""
    problem, tensor = kernel.problem, kernel.problem.tensor(name)
    nbytes = _row_bytes(problem, name)
    if tensor.is_packed or tensor.stored_shape[1] > MAX_STRIDE:
        return not tensor.is_packed
    if tensor.dtype == "fp32" or (kernel.finish is Finish.REDUCE and nbytes >= 384):
        return False
    is_ragged = nbytes % 256 and not (nbytes == 384 or (nbytes < 256 and nbytes % 32 == 0))
    return bool(is_ragged) or (name == "b" and _has_colliding_b(problem, chip))


def _has_colliding_b(problem: Problem, chip: Chip) -> bool:
    """Rows 32 KiB apart collide in L2."""
    m, n, k = problem.m, problem.n, problem.k
    if problem.layout_b == "row":
        return n % 16384 == 0 and k >= 6656 and m >= 4096 + (chip.cores < 24)
    is_listed = k == 16384 and 4096 <= m <= 4480 and n >= 7168
    return is_listed and chip.cores == 24 and problem.layout_a == "row"


def _base(problem: Problem, chip: Chip) -> Base:
    m, n, depth = problem.m, problem.n, problem.a_dtype.elements(128)
    tall, wide = Base(256, 128, depth), Base(128, 256, depth)
    turns = sum(_transposes(problem))
    base = tall if turns == 2 else wide
    if turns == 1 and not problem.tensor("b").is_packed:
        many = chip.cores // 2 * 256
        is_tall = _loads(problem, tall) < _loads(problem, wide) if min(m, n) >= many else m > n
        base = tall if is_tall else wide
    if min(m, n) < 256 or _count(problem, base) < chip.cores:
        base = _small_base(problem, chip, base)
    if chip.cores == 24 and base.m * base.n == L0C_CELLS and problem.layout_a == "row":
        base = _balanced(problem, chip, base)
    return base


def _count(problem: Problem, base: Base) -> int:
    return ceil_div(problem.m, base.m) * ceil_div(problem.n, base.n)


def _loads(problem: Problem, base: Base) -> int:
    return ceil_div(problem.m, base.m) * problem.n + ceil_div(problem.n, base.n) * problem.m


def _small_base(problem: Problem, chip: Chip, usual: Base) -> Base:
    """For a thin shape, or one with fewer tiles than cores."""
    m, n = problem.m, problem.n
    ragged_a, ragged_b = (_row_bytes(problem, name) % 256 > 0 for name in "ab")
    if ragged_a and (ragged_b or problem.layout_b == "col") and m >= 128:
        across = max(chip.cores // ceil_div(m, 128), 1)
        base = Base(128, min(round_up(ceil_div(n, across), 16), 256), usual.k)
    else:
        base = _lightest_base(problem, chip)
    if 128 < m < 256 and base.n > 128:
        return base._replace(n=128)
    return base._replace(m=min(base.m, 128)) if 128 < n < 256 else base


def _lightest_base(problem: Problem, chip: Chip) -> Base:
    """Of three tiles, each shrunk to employ the cores, the one whose busiest core loads least."""
    is_linear = _transposes(problem) == (False, True)

    def shrunk(m: int, n: int) -> Base:
        depth = problem.a_dtype.elements(L0_SLOT_BYTES // max(m, n))
        down, across = ceil_div(problem.m, m), ceil_div(problem.n, n)
        if is_linear and down < across:
            n = min(round_up(max(problem.n // max(chip.cores // down, 1), 1), 16), n)
        elif problem.layout_a == "row":
            m = min(round_up(max(problem.m // max(chip.cores // across, 1), 1), 16), m)
        return Base(min(m, round_up(problem.m, 16)), min(n, round_up(problem.n, 16)), depth)

    def loads(base: Base) -> int:
        return (base.m + base.n) * ceil_div(_count(problem, base), chip.cores)

    sizes = [(64, 64), (128, 128), (128, 256)] if is_linear else [(128, 256), (128, 128), (64, 512)]
    return min((shrunk(m, n) for m, n in sizes if n <= 256 or not problem.bias), key=loads)


def _balanced(problem: Problem, chip: Chip, base: Base) -> Base:
    """With 24 cores and few waves, shorter tiles fill the last wave."""
    down, tiles = ceil_div(problem.m, base.m), _count(problem, base)
    if tiles < 4 * chip.cores:
        down = round_up(tiles, chip.cores) // ceil_div(problem.n, base.n)
    elif problem.m > 672:
        return base
    return base._replace(m=round_up(ceil_div(problem.m, down), 16))


def _l2_counts(problem: Problem, chip: Chip, base: Base) -> tuple[int, int] | None:
    """The tiles down and across a rectangle that fits in L2, and whose last one still keeps the
    cores apart. None if there is no such rectangle."""
    room = chip.l2_mib * MIB * 100 / 192
    if block_bytes(problem, problem.m, problem.n) <= room:
        return ceil_div(problem.m, base.m), ceil_div(problem.n, base.n)
    most, fewest = (5, 4) if chip.cores == 20 else (6, 3)
    turns_a, turns_b = _transposes(problem)
    is_wide = base.n >= base.m

    def cuts(extent: int, size: int, sharers: int) -> list[tuple[int, int]]:
        """Each cut's tiles, and how many cores then share one of them in the last rectangle."""
        found = []
        for aim in range(chip.cores, chip.cores // sharers - 1, -1):
            count = ceil_div(ceil_div(extent, max(extent // (size * aim), 1)), size)
            last = (ceil_div(extent, size) - 1) % count + 1
            if last * sharers >= chip.cores:
                found.append((count, ceil_div(chip.cores, last)))
        return found

    downs = cuts(problem.m, base.m, fewest if is_wide and turns_a else most)
    acrosses = cuts(problem.n, base.n, fewest if not (is_wide or turns_b) else most)
    pairs = [(down, across) for down in downs for across in acrosses]
    if is_wide:
        pairs = [(down, across) for across in acrosses for down in downs]
    best, shared = None, (chip.cores, chip.cores)
    for (down, by_row), (across, by_col) in pairs:
        fits = block_bytes(problem, down * base.m, across * base.n) <= room
        if fits and by_row <= shared[0] and by_col <= shared[1]:
            best, shared = (down, across), (by_row, by_col)
    return best


def _whole_tiles(problem: Problem, chip: Chip, base: Base, counts: tuple[int, int]) -> Kernel:
    tiles = (
        Tile(rows, cols, (0, problem.k))
        for block in l2_blocks(problem, base, counts)
        for rows, cols in diagonally(*block)
    )
    a, b = l1_blocks(problem, base, 1024 * bool(problem.bias))
    is_round = not (problem.m % 256 or problem.n % 256 or problem.k % 256)
    if chip.cores == 24 and is_round and problem.k.bit_count() > 1 and base.k == 64:
        a = b = min(a, b)
    kernel = Kernel("MatMulV3", problem, base, a, b, in_turn(tiles, chip.cores), unit_flag=True)
    if min(problem.m, problem.n) < 256:
        return kernel.noting("MatMulV3's variants for thin shapes are approximated by its main one")
    return kernel


def _split(
    name: str,
    problem: Problem,
    kept: tuple[int, int],
    shares: list[tuple[Span, Span, slice]],
    finish: Finish,
) -> Kernel:
    """B passes a block of A that stays in L1. `kept` counts its L0 tiles along M and K, and each
    core's share is its rows, its columns and which slices of K."""
    base = Base(128, 128, problem.a_dtype.elements(256))
    height, depth = kept[0] * base.m, kept[1] * base.k
    tiles = [
        [
            Tile(down, across, along)
            for down in spans(rows[1], height, rows[0])
            for along in spans(problem.k, depth)[slices]
            for across in spans(cols[1], base.n, cols[0])
        ]
        for rows, cols, slices in shares
    ]
    a, b = Block(depth, 2 if kept[0] == 1 else 1, is_kept=True), Block(depth)
    note = "its vector work is taken as one last pass, and A as the operand that stays in L1"
    return Kernel(name, problem, base, a, b, tiles, 2, finish=finish, vector_cores=2).noting(note)


def _split_in_one_core(problem: Problem, chip: Chip, fits_l2: bool) -> Kernel | None:
    """Each core owns a large rectangle of C, and adds one slice of K after another into it."""
    m, n, k, cores = problem.m, problem.n, problem.k, chip.cores
    is_large = n >= 1024 and min(m, k) >= 384 and m * k >= 5 * 384**2
    is_large = is_large and m * n >= 1024 * 384 * cores
    collides = {
        (False, True): k % 16384 == 0 and cores == 24 and min(m, n) >= 1280 and max(m, n) <= 8192,
        (True, False): k >= 11000 and min(m, n) >= 6144 and not (m % 8192 and n % 8192),
    }.get(_transposes(problem)) and not _has_colliding_b(problem, chip)
    if not (k >= _DEEP_K or (is_large and not fits_l2) or collides):
        return None
    kept = 3, 3
    if not problem.bias:
        is_sparse = ceil_div(m, 384) * ceil_div(n, _STRIP) < cores
        kept = (1, 4) if min(m, n) < 384 else (2, 4) if is_sparse else kept
    rows, cols = _rectangles(problem, cores, ceil_div(m, 128 * kept[0]))
    fullness = m * n / (rows * cols * cores)
    is_middling = 896 <= n <= 2048 and problem.a_dtype.nbytes(n) % 256 == 0
    if cols < 512 or fullness < 0.7 or (is_middling and (cols <= 640 or fullness < 0.85)):
        return None
    shares = [(down, across, slice(None)) for down in spans(m, rows) for across in spans(n, cols)]
    kept = (3, 3) if 256 < rows <= 384 else kept
    return _split("MatMulV3's single-core split-K", problem, kept, shares, Finish.CAST)


def _rectangles(problem: Problem, cores: int, bands: int) -> tuple[int, int]:
    """The first grid that employs most cores, starting from the widest strips."""
    factors = [count for count in range(1, cores + 1) if cores % count == 0]
    strips = ceil_div(problem.n, _STRIP)
    first = next((count for count in factors if count >= strips), cores)
    tried = [first] if bands * first >= cores else []
    n_step = problem.a_dtype.elements(256)
    m_step = n_step if problem.layout_a == "col" else 16
    best, employed = (problem.m, problem.n), 0
    for across in tried + [count for count in factors if count >= cores // bands]:
        rows = min(round_up(ceil_div(problem.m, cores // across), m_step), problem.m)
        cols = round_up(ceil_div(problem.n, across), n_step)
        if (count := ceil_div(problem.m, rows) * ceil_div(problem.n, cols)) > employed:
            best, employed = (rows, min(cols, problem.n)), count
        if cols < 1024:
            break
    return best


def _split_over_cores(problem: Problem, chip: Chip) -> Kernel | None:
    """Each core takes slices of K for the whole of C."""
    m, n, k = problem.m, problem.n, problem.k
    is_tiny = _is_tiny_and_deep(problem)
    is_gradient = _transposes(problem) == (True, False) and 1000 <= k <= 4608 and max(m, n) <= 256
    is_narrow = k >= 384 * chip.cores and _has_few_tiles(problem, chip)
    if not (is_tiny or is_gradient or is_narrow or k >= _DEEP_K):
        return None
    cores = min(chip.cores, ceil_div(problem.a_dtype.nbytes(k), 3 * 256))
    if is_tiny:
        cores = min(cores, 8 + (k - 6144) // 1024 + ceil_div(m, 16) + ceil_div(n, 16))
    shares = [((0, m), (0, n), slice(core, None, cores)) for core in range(cores)]
    return _split("MatMulV3's multi-core split-K", problem, (3, 3), shares, Finish.REDUCE)
