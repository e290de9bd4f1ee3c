"""Finds the schedules of a space that the closed-form cost likes best.

It lists ways to divide C and K among the cores, and polishes the best of them knob by knob.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache

from autotune.model.constants import Constants
from autotune.model.cost import cost_us, heights_of
from autotune.space import ALL_RULES, find_chip
from autotune.space.chip import Chip
from autotune.space.knobs import Space
from autotune.space.legality import is_legal
from autotune.space.plan import Plan
from autotune.space.problem import Problem
from autotune.space.schedule import DEFAULTS, Knobs, Schedule
from autotune.space.tensor import INT4, LINE_BYTES, ceil_div, round_up

POLISHED = 6  # at least; more would make the look-up of an untuned shape slow
RANKED_L2 = "served"  # untuned shapes are called inside a model
NOTICEABLE = 0.999  # a change must bring the cost below this share


def analytic_us(
    problem: Problem, schedule: Schedule, chip: Chip | str, constants: Constants, l2: str = "cold"
) -> float:
    return cost_us(Plan(problem, schedule, find_chip(chip)), constants, l2)


@lru_cache(maxsize=4096)  # it outlives look-up's memo, which every stored winner empties
def analytic_pick(problem: Problem, chip: Chip | str, constants: Constants) -> Schedule:
    return shortlist(Space(problem, chip), 1, constants)[0]


def over_analytic_pick(
    problem: Problem, schedule: Schedule, chip: str, constants: Constants
) -> float:
    both = schedule, analytic_pick(problem, chip, constants)
    own, picked = (analytic_us(problem, each, chip, constants, RANKED_L2) for each in both)
    return own / picked


def shortlist(space: Space, count: int, constants: Constants) -> list[Schedule]:
    """Best first, and each with a division of its own as far as the space has them."""
    ranking = _Ranking(space, constants)
    seeds = ranking.sort(ranking.seeds())
    if len(seeds) < count:  # a narrow space may hold none of the usual shapes
        drawn = (config | ranking.usual for config in space.configs(2000))
        seeds = ranking.sort(itertools.chain(seeds, drawn))
    polished = map(ranking.polish, seeds[: max(count, POLISHED)])
    return [Schedule(**config) for config in ranking.sort(polished)[:count]]


def _power_of_two(most: int) -> int:
    return 1 << (max(most, 1).bit_length() - 1)


def _divisions(problem: Problem, cores: int) -> Iterator[Knobs]:
    """Tiles that come to whole waves of cores, and tiles of round sizes."""
    heights, n = heights_of(problem), problem.columns
    m, matrices, parts = max(heights), heights.total(), 1 + problem.is_w4a8
    even = {round_up(ceil_div(m, ceil_div(m, most)), 16) for most in (32, 64, 96, 128, 160, 192)}
    if n <= 512:  # too narrow to even out the waves by its width
        bands = max(cores // (ceil_div(n, 128) * matrices), 1)
        even.add(round_up(ceil_div(m, round_up(ceil_div(m, 256), bands)), 16))
    for height in sorted(even | {min(size, round_up(m, 16)) for size in (128, 256)}):
        down = sum(ceil_div(rows, height) * count for rows, count in heights.items())
        widest = min(Chip.l0c_bytes // 4 // (height * parts) // 16 * 16, 1024)
        fewest = down * ceil_div(n, widest)
        for split in (1, *(split for split in (2, 3, 4, 5, 10, 20) if fewest * split <= 2 * cores)):
            first = ceil_div(fewest * split, cores)
            waves = range(first, first + (3 if split == 1 else 1))
            exact = [ceil_div(n, max(w * cores // (down * split), 1)) for w in waves]
            widths = {round_up(width, step) for width in exact for step in (16, 32, 128)}
            for width in sorted(widths | ({64, 128, 256} if split == 1 else set())):
                if width <= widest:
                    yield {"block_m": height, "block_n": width, "split_k": split}
        if height >= min(m, 128) and 4 * fewest > cores:  # split-K serves fewer tiles as well
            yield {"block_m": height, "block_n": min(widest, 256), "stream_k": 1}


class _Ranking:
    def __init__(self, space: Space, constants: Constants) -> None:
        self.space, self.problem, self.cores = space, space.problem, space.knobs["cores"][-1]
        self.cores = self.cores or space.chip.cores
        self.constants = constants
        self.dtype = INT4 if self.problem.is_w4a8 else self.problem.a_dtype
        self.line = self.dtype.elements(LINE_BYTES)
        self.usual = self.nearest({"rule_mask": ALL_RULES, "handoff_stages": 4, "l2_hint": 0})
        inputs = max(space.knobs["repack"], key=lambda mask: (mask & 3, -mask))
        self.repacking = self.nearest({"repack": inputs, "vector_cores": 2}) if inputs & 3 else {}
        self._costs: dict[tuple[int, ...], float] = {}

    def _key(self, config: Knobs) -> tuple[int, ...]:
        return tuple(map(config.__getitem__, self.space.knobs))

    def cost(self, config: Knobs) -> float:
        if (key := self._key(config)) not in self._costs:
            plan = self.space.plan(config)
            is_open = self.space.allows(config) and is_legal(plan)
            self._costs[key] = cost_us(plan, self.constants, RANKED_L2) if is_open else math.inf
        return self._costs[key]

    def sort(self, configs: Iterable[Knobs]) -> list[Knobs]:
        """The legal ones, once each."""
        distinct = {self._key(config): config for config in configs}.values()
        return sorted((each for each in distinct if self.cost(each) < math.inf), key=self.cost)

    def nearest(self, wanted: Knobs) -> Knobs:
        """The same knobs with values that the space has, rounded up where it can."""
        knobs = self.space.knobs
        return {
            knob: knobs[knob][min(bisect_left(knobs[knob], value), len(knobs[knob]) - 1)]
            for knob, value in wanted.items()
        }

    def seeds(self) -> Iterator[Knobs]:
        # One vector core keeps up with its cube core unless K is short.
        vector_cores = 2 * (self.problem.k < self.line * 2 and self.problem.m > 64)
        vector_cores = 2 if self.problem.is_weight_only else vector_cores
        base = self.nearest(DEFAULTS | {"cores": self.cores, "vector_cores": vector_cores})
        base |= self.usual
        baseline = Schedule.vendor_default(self.problem).to_dict()
        if self.problem.m >= baseline["block_m"]:
            yield self.nearest(baseline | {"cores": self.cores})
        for division in _divisions(self.problem, self.cores):
            config = base | self.nearest(division)
            config |= self.nearest(self._depths(config))
            yield config
            if config["block_m"] * config["block_n"] * 4 == Chip.l0c_bytes:
                yield from (config | self.nearest(change) for change in self._blockings())
            # These change which tiles are good, so they cannot wait for the polish.
            if config["block_n"] % 128 == 0 or config["block_m"] == 128:
                repacked = config | self.repacking
                yield repacked
                yield repacked | self.nearest({"repack_ring": 3})
                residencies = self._residencies(config)
                for each, change in itertools.product((config, repacked), residencies):
                    yield each | self.nearest(change)

    def _blockings(self) -> Iterator[Knobs]:
        """Where K is so deep that L2 holds no band of tiles, it gets one slice of K at a time."""
        band = self.dtype.nbytes(16 * 128 * self.problem.k)
        if (slices := ceil_div(3 * band, self.space.chip.l2_mib * 2**20)) > 1:
            yield {"split_k": slices, "deal": 2, "swizzle": 16, "stream_k": 0, "vector_cores": 2}

    def _residencies(self, config: Knobs) -> Iterator[Knobs]:
        """Runs of tiles that share an operand, with L1 blocks small enough to keep it there."""
        sizes = config["block_m"], config["block_n"]
        accumulators = 2 if 8 * math.prod(sizes) <= Chip.l0c_bytes else 1
        for direction, (kept, passing) in enumerate((sizes, sizes[::-1])):
            run = {"swizzle": 1, "swizzle_dir": direction, "deal": 1, "l0c_stages": accumulators}
            if self.problem.k <= self.line:  # it stays in its ring
                yield run | {"l1_k": self.problem.k}
            padded_k = round_up(self.problem.k, self.line // 2)
            room = self.dtype.elements(Chip.l1_bytes) - kept * padded_k
            depth = _power_of_two(min(room // (3 * passing), self.line // 2, self.problem.k // 3))
            if depth >= self.line // 4 and config["split_k"] == 1 and not config["stream_k"]:
                block_k = min(config["block_k"], depth)
                yield run | {"l1_k": depth, "l1_stages": 3, "block_k": block_k}

    def _depths(self, config: Knobs) -> Knobs:
        """The deepest power of two that L0 holds twice, and whole lines in L1."""
        rows = config["block_m"] * (1 + self.problem.is_w4a8)
        sizes = [round_up(size, 32) for size in (rows, config["block_n"])]
        blocks = max(config["split_k"], 2)  # with fewer, nothing overlaps or stays resident
        in_l1 = self.dtype.elements(Chip.l1_bytes // 2) // sum(sizes)
        l1_k = _power_of_two(min(self.line, in_l1, self.problem.k // blocks))
        l1_k = math.gcd(l1_k, self.problem.scale_k or 0)
        block_k = _power_of_two(self.dtype.elements(Chip.l0a_bytes // 2) // max(sizes))
        return {"block_k": min(block_k, l1_k), "l1_k": l1_k}

    def polish(self, config: Knobs) -> Knobs:
        for changes in (self._buffers, self._orders, self._others, self._others, self._buffers):
            best = min((config | self.nearest(change) for change in changes(config)), key=self.cost)
            config = best if self.cost(best) < NOTICEABLE * self.cost(config) else config
        return config

    def _buffers(self, config: Knobs) -> Iterator[Knobs]:
        l1_k = config["l1_k"]
        for depth, stages in itertools.product((l1_k // 2, l1_k, 2 * l1_k), (2, 3, 4)):
            change = {"l1_k": depth, "block_k": min(config["block_k"], depth), "l1_stages": stages}
            yield change | {"l1_ka": 0}
            if depth < self.line:  # A's rows stay whole lines
                yield change | {"l1_ka": self.line}

    def _orders(self, config: Knobs) -> Iterator[Knobs]:
        down = ceil_div(self.problem.live_rows or self.problem.m, config["block_m"])
        for direction, width in itertools.product((0, 1), (down, 2, 4, 8, 16, 1)):
            yield {"swizzle": width, "swizzle_dir": direction}

    def _others(self, config: Knobs) -> Iterator[Knobs]:
        block_k = config["block_k"]
        yield from ({"block_k": depth} for depth in (block_k // 2, 2 * block_k))
        yield {"block_k": block_k // 2, "l0_stages": 4}
        yield {"l0_stages": 3}
        yield {"l0c_stages": 2}
        yield from ({"repack": operands} for operands in self.space.knobs["repack"])
        yield from ({"repack_ring": operands} for operands in self.space.knobs["repack_ring"])
        yield from ({"vector_cores": count} for count in (0, 2))
        yield from ({"cores": self.cores - fewer} for fewer in (2, 4))
