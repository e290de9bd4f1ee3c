"""The schedules of one problem, as values for each knob."""

import itertools
import math
import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields

from autotune.space.chip import DEFAULT_CHIP, Chip, find_chip
from autotune.space.legality import faults, is_legal, repack_obstacle
from autotune.space.plan import REPACK_BITS, Plan
from autotune.space.problem import Problem
from autotune.space.rules import ALL_RULES
from autotune.space.schedule import KNOBS, Schedule, parse_knob
from autotune.space.tensor import ceil_div, round_up

Config = Mapping[str, int]

# A config that pins a knob also pins what refines it, unless it lists that too.
REFINES = {
    "l1_ka": "l1_k",
    "step_m": "l1_k",
    "step_n": "l1_k",
    "step_order": "l1_k",
    "repack": "l1_k",
    "deal": "swizzle",
    "stream_k": "split_k",
}
DEFAULTS = {field.name: field.default for field in fields(Schedule) if type(field.default) is int}
SURVEY_SIZE = 4000


@dataclass(frozen=True)
class Survey:
    """Exact for a space of up to SURVEY_SIZE combinations, else from a sample of that size."""

    combinations: int
    legal_share: float
    rejections: dict[str, tuple[int, str]]  # by kind: how many, and one's reason
    dropped: dict[str, dict[int, str]]  # by listed knob: its values that are never legal, and why


class Space:
    def __init__(
        self, problem: Problem, chip: Chip | str, listed: Mapping[str, Sequence[int]] | None = None
    ) -> None:
        self.problem, self.chip = problem, find_chip(chip)
        self.listed = {
            knob: sorted({parse_knob(knob, value) for value in values})
            for knob, values in (listed or {}).items()
        }
        pinned = {knob: [DEFAULTS[knob]] for knob, main in REFINES.items() if main in self.listed}
        self.knobs = _whole_ranges(problem, self.chip, self.listed) | pinned | self.listed

    def plan(self, config: Config) -> Plan:
        return Plan(self.problem, Schedule(**config), self.chip)

    def legal(self, config: Config) -> bool:
        return is_legal(self.plan(config))

    def contains(self, schedule: Schedule) -> bool:
        """Whether the config allows a schedule: a knob left out allows any legal value."""
        plan = Plan(self.problem, schedule, self.chip)
        config = schedule.to_dict() | {"cores": plan.cores}
        bound = [knob for knob in KNOBS if knob in self.listed or REFINES.get(knob) in self.listed]
        return is_legal(plan) and all(
            config[knob] in self.knobs[knob] or getattr(schedule, knob) in self.knobs[knob]
            for knob in bound
        )

    def key(self, config: Config) -> Hashable:
        """Equal for configs that differ only in what has no effect on the text."""
        plan = self.plan(config)
        schedule = plan.schedule
        swizzled = schedule.swizzle and not self.problem.triangle
        return tuple(
            (
                schedule.to_dict()
                | {
                    "l1_ka": plan.a.depth,
                    "step_order": schedule.step_order if plan.sub_tiles > 1 else 0,
                    "swizzle": swizzled and schedule.swizzle,
                    "swizzle_dir": swizzled and schedule.swizzle_dir,
                    "cores": plan.cores,
                    "rule_mask": (plan.rules, plan.resident),
                }
            ).values()
        )

    def draw(self, rng: random.Random) -> dict[str, int]:
        """A random config. Most large values fit nothing, so small ones come up more often."""
        config = {}
        for knob, values in self.knobs.items():
            if (knob in REFINES or knob == "split_k") and rng.random() < 0.5:
                config[knob] = values[0]
            elif knob.startswith(("block", "l1_k", "split")):
                config[knob] = values[int((len(values) + 1) ** rng.random()) - 1]
            else:
                config[knob] = rng.choice(values)
        return config

    @property
    def combinations(self) -> int:
        return math.prod(map(len, self.knobs.values()))

    def configs(self, count: int, seed: int = 0) -> Iterator[dict[str, int]]:
        """Every config if there are no more than `count`, else that many at random."""
        if self.combinations <= count:
            for values in itertools.product(*self.knobs.values()):
                yield dict(zip(self.knobs, values, strict=True))
        else:
            rng = random.Random(seed)
            yield from (self.draw(rng) for _ in range(count))

    def survey(self) -> Survey:
        rejections: dict[str, tuple[int, str]] = {}
        verdicts = []
        for config in self.configs(SURVEY_SIZE):
            found = dict(faults(self.plan(config)))
            verdicts.append((config, found))
            for kind, reason in found.items():
                count, example = rejections.get(kind, (0, reason))
                rejections[kind] = (count + 1, example)
        legal = [config for config, found in verdicts if not found]
        dropped = {
            knob: unused
            for knob in self.listed
            if (unused := self._dropped(knob, verdicts, {config[knob] for config in legal}))
        }
        return Survey(self.combinations, len(legal) / len(verdicts), rejections, dropped)

    def _dropped(
        self, knob: str, verdicts: list[tuple[dict[str, int], dict[str, str]]], used: set[int]
    ) -> dict[int, str]:
        """Tries each unused value beside the configs that came closest, so a sample is not the
        only evidence against it."""
        closest = sorted(verdicts, key=lambda verdict: len(verdict[1]))[:200]
        smallest = {name: values[0] for name, values in self.knobs.items()}
        others = [smallest, *(config for config, _ in closest)]
        dropped = {}
        for value in set(self.knobs[knob]) - used:
            attempts = (list(faults(self.plan(config | {knob: value}))) for config in others)
            if fewest := min(attempts, key=len):
                dropped[value] = "; ".join(reason for _, reason in fewest)
        return dict(sorted(dropped.items()))


def _depths(step: int, most: int) -> list[int]:
    """Multiples of `step` up to `most`; past 16 steps, eight to each doubling."""
    depths, depth = [], step
    while depth < most:
        depths.append(depth)
        depth += max(step, 2 ** depth.bit_length() // 16)
    return [*depths, most]


def _whole_ranges(
    problem: Problem, chip: Chip, listed: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    """Each knob's values that can make a difference to this problem, and the baseline's."""
    baseline = Schedule.vendor_default(problem)
    plan = Plan(problem, baseline, chip)
    k = round_up(problem.k, plan.k_step)
    # Whatever block_k a config lists, some L1 depth has to hold it.
    l1_depths = sorted({*_depths(plan.k_step, min(k, 16384)), *listed.get("block_k", ())})
    repackable = sum(bit for name, bit in REPACK_BITS.items() if not repack_obstacle(problem, name))
    slices = min(chip.cores, ceil_div(k, plan.k_step))
    ranges: dict[str, Sequence[int]] = {
        "block_m": range(16, min(round_up(problem.m, plan.a.align), 2048) + 1, 16),
        "block_n": range(16, min(round_up(problem.n, plan.b.align), 2048) + 1, 16),
        "block_k": _depths(plan.k_step, min(k, 2048)),
        "l1_k": l1_depths,
        "l1_ka": [0, *(depth for depth in l1_depths if depth.bit_count() <= 2)],
        "step_m": range(1, min(ceil_div(problem.m, 16), 4) + 1),
        "step_n": range(1, min(ceil_div(problem.n, 16), 4) + 1),
        "step_order": (0, 1),
        "l1_stages": (1, 2, 3, 4),
        "l0_stages": (1, 2, 3, 4),
        "l0c_stages": (1, 2),
        "swizzle": (0, 1, 2, 3, 4, 5, 6, 8, 12, 16),
        "swizzle_dir": (0, 1),
        "deal": (0, 1),
        "split_k": range(1, slices + 1),
        "stream_k": (0, 1),
        "cores": range(1, chip.cores + 1),
        "repack": [mask for mask in range(8) if mask & repackable == mask],
        "rule_mask": range(ALL_RULES + 1),
    }
    always = baseline.to_dict() | {"cores": chip.cores}
    return {knob: sorted({*ranges[knob], always[knob]}) for knob in KNOBS}


def sample_schedules(
    problem: Problem, count: int, seed: int = 0, chip: Chip | str = DEFAULT_CHIP
) -> list[Schedule]:
    """`count` different legal schedules, at random from the problem's whole space."""
    space, rng = Space(problem, chip), random.Random(seed)
    found: dict[Schedule, None] = {}
    while len(found) < count:
        plan = space.plan(space.draw(rng))
        if is_legal(plan):
            found[plan.schedule] = None
    return list(found)
