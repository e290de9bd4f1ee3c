"""Finds the schedules of a space that the closed-form cost likes best.

The ways to divide C and K among the cores are listed, and the best of them polished knob by knob.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator

from autotune.space.chip import Chip, find_chip
from autotune.space.cost import cost_us
from autotune.space.knobs import DEFAULTS, Space
from autotune.space.legality import is_legal
from autotune.space.plan import LINE_BYTES, Plan
from autotune.space.problem import Problem
from autotune.space.schedule import Schedule
from autotune.space.tensor import ITEM_BYTES, ceil_div, round_up

Config = dict[str, int]

L0C_CELLS = Chip.l0c_bytes // 4
POLISHED = 3  # divisions, at least


def analytic_us(problem: Problem, schedule: Schedule, chip: Chip | str) -> float:
    return cost_us(Plan(problem, schedule, find_chip(chip)))


def analytic_pick(problem: Problem, chip: Chip | str) -> Schedule:
    return shortlist(Space(problem, chip), 1)[0]


def shortlist(space: Space, count: int) -> list[Schedule]:
    """Best first, and each with a division of its own as far as the space has them."""
    ranking = _Ranking(space)
    seeds = ranking.best_of(ranking.seeds())
    if len(seeds) < count:  # a narrow space may hold none of the usual shapes
        seeds = ranking.best_of(itertools.chain(seeds, space.configs(2000)))
    polished = map(ranking.polish, seeds[: max(count, POLISHED)])
    return [Schedule(**config) for config in ranking.best_of(polished)[:count]]


class _Ranking:
    def __init__(self, space: Space) -> None:
        self.space, self.problem, self.cores = space, space.problem, space.knobs["cores"][-1]
        self.item = ITEM_BYTES[space.problem.dtype]
        self._costs: dict[tuple[int, ...], float] = {}

    def cost(self, config: Config) -> float:
        key = tuple(map(config.__getitem__, self.space.knobs))
        if key not in self._costs:
            plan = self.space.plan(config)
            self._costs[key] = cost_us(plan) if is_legal(plan) else math.inf
        return self._costs[key]

    def best_of(self, configs: Iterator[Config]) -> list[Config]:
        distinct = {tuple(sorted(config.items())): config for config in configs}.values()
        return sorted((c for c in distinct if self.cost(c) < math.inf), key=self.cost)

    def nearest(self, wanted: Config) -> Config:
        """The same knobs with values that the space has, rounded up where it can."""
        knobs = self.space.knobs
        return {
            knob: knobs[knob][min(bisect_left(knobs[knob], value), len(knobs[knob]) - 1)]
            for knob, value in wanted.items()
        }

    def seeds(self) -> Iterator[Config]:
        base = self.nearest(DEFAULTS | {"cores": self.cores, "swizzle": 4})
        for division in self._divisions():
            config = base | self.nearest(division)
            yield config | self.nearest(self._depths(config))

    def _divisions(self) -> Iterator[Config]:
        """Tiles that come to whole waves of cores, and tiles of round sizes."""
        problem, cores = self.problem, self.cores
        matrices = min(problem.groups, problem.m) or problem.batch
        m = ceil_div(problem.m, matrices) if problem.groups else problem.m
        counts = {ceil_div(m, height) for height in (32, 64, 96, 128, 160, 192, 256)}
        for height in {round_up(ceil_div(m, count), 16) for count in counts} | {
            min(128, round_up(m, 16))
        }:
            down, widest = ceil_div(m, height) * matrices, min(L0C_CELLS // height // 16 * 16, 512)
            fewest = down * ceil_div(problem.n, widest)
            for split in (1, 2, 3, 4, 5, 10, cores):
                if split > 1 and fewest * split > 2 * cores:
                    break
                waves = ceil_div(fewest * split, cores)
                fits = (
                    max(w * cores // (down * split), 1)
                    for w in range(waves, waves + (3 if split == 1 else 1))
                )
                widths = {
                    round_up(ceil_div(problem.n, across), step)
                    for across in fits
                    for step in (16, 32)
                }
                for width in widths | (
                    {64, 128, 256} if split == 1 else {round_up(w, 128) for w in widths}
                ):
                    if width <= widest:
                        yield {"block_m": height, "block_n": width, "split_k": split}
            if height >= 128 or height >= m:
                yield {"block_m": height, "block_n": min(widest, 256), "stream_k": 1}

    def _depths(self, config: Config) -> Config:
        """The deepest power of two that L0 holds twice, and whole lines in L1."""
        sizes = [round_up(config[knob], 32) for knob in ("block_m", "block_n")]
        most = Chip.l0a_bytes // 2 // self.item // max(sizes)
        slices = 2 if config["stream_k"] else config["split_k"]
        l1_k = min(LINE_BYTES // self.item, 1 << max(self.problem.k // slices, 1).bit_length() - 1)
        while 2 * sum(sizes) * l1_k * self.item > Chip.l1_bytes:
            l1_k //= 2
        return {"block_k": min(1 << max(most, 1).bit_length() - 1, l1_k), "l1_k": l1_k}

    def polish(self, config: Config) -> Config:
        for move in (self._buffers, self._order, self._rest, self._buffers):
            config = min(
                (config | self.nearest(change) for change in ({}, *move(config))), key=self.cost
            )
        return config

    def _buffers(self, config: Config) -> Iterator[Config]:
        l1_k, block_k = config["l1_k"], config["block_k"]
        for depth, stages in itertools.product((l1_k // 4, l1_k // 2, l1_k, 2 * l1_k), (2, 3, 4)):
            yield {"l1_k": depth, "block_k": min(block_k, depth), "l1_stages": stages}
            if stages < 4 and depth < LINE_BYTES // self.item:
                yield {
                    "l1_k": depth,
                    "block_k": min(block_k, depth),
                    "l1_stages": stages,
                    "l1_ka": LINE_BYTES // self.item,
                }

    def _order(self, config: Config) -> Iterator[Config]:
        down = ceil_div(self.problem.m, config["block_m"])
        for direction, width in itertools.product((0, 1), (1, 2, 4, 8, 16, down)):
            yield {"swizzle": width, "swizzle_dir": direction}

    def _rest(self, config: Config) -> Iterator[Config]:
        block_k = config["block_k"]
        yield from ({"block_k": depth} for depth in (block_k // 2, 2 * block_k))
        yield {"block_k": block_k // 2, "l0_stages": 4}
        yield {"l0c_stages": 2}
        yield from ({"repack": operands} for operands in (1, 2, 3))
        yield from ({"cores": self.cores - fewer} for fewer in (2, 4))
