"""The schedules of one problem, as values for each knob."""

import itertools
import math
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autotune.space.chip import DEFAULT_CHIP, Chip, find_chip
from autotune.space.constraints import Constraints
from autotune.space.legality import faults, is_legal
from autotune.space.options import expect, whole_number
from autotune.space.plan import Plan, Store
from autotune.space.problem import Problem
from autotune.space.schedule import KNOBS, Schedule

SURVEY_SIZE = 4000
MOST_SAMPLES = 10**6

Verdict = tuple[dict[str, Any], dict[str, str]]  # a config, and by kind why it is ruled out


class Survey(NamedTuple):
    """Exact for a space of up to SURVEY_SIZE combinations, else from a sample of that size."""

    examined: int
    legal_share: float
    rejections: dict[str, dict[str, Any]]  # by kind: their count, and one's reason as an example
    dropped: dict[str, dict[int, str]]  # by listed knob: its values that are never legal, and why

    @staticmethod
    def of(verdicts: Sequence[Verdict]) -> "Survey":
        rejections: dict[str, dict[str, Any]] = {}
        for _, found in verdicts:
            for kind, reason in found.items():
                own = rejections.setdefault(kind, {"count": 0, "example": reason})
                own["count"] += 1
                own["example"] = min(own["example"], reason, key=lambda x: (len(x), x))  # mildest
        legal = sum(not found for _, found in verdicts)
        return Survey(len(verdicts), legal / len(verdicts), rejections, {})

    def rejected(self) -> list[str]:
        commonest = sorted(self.rejections.items(), key=lambda item: -item[1]["count"])
        # What rules out every config is the cause, and the others would only distract.
        commonest = [item for item in commonest if item[1]["count"] == self.examined] or commonest
        return [
            f"{x['count']:,} ruled out by {kind}, as in: {x['example']}" for kind, x in commonest
        ]

    def never_fitting(self) -> list[str]:
        return [
            f"{knob}={value} never fits and is dropped: {reason}"
            for knob, reasons in self.dropped.items()
            for value, reason in reasons.items()
        ]


def some_configs(
    knobs: Mapping[str, Sequence[Any]],
    count: int,
    draw: Callable[[random.Random], dict[str, Any]] | None = None,
) -> Iterator[dict[str, Any]]:
    """Every config if there are no more than `count`, else that many at random."""
    if math.prod(map(len, knobs.values())) <= count:
        for values in itertools.product(*knobs.values()):
            yield dict(zip(knobs, values, strict=True))
        return
    rng = random.Random(0)
    for _ in range(count):
        yield draw(rng) if draw else {knob: rng.choice(values) for knob, values in knobs.items()}


class Space:
    def __init__(
        self,
        problem: Problem,
        chip: Chip | str,
        listed: Mapping[str, Sequence[int]] | None = None,
        constraints: Constraints | None = None,
    ) -> None:
        self.problem, self.chip = problem, find_chip(chip)
        self.constraints = constraints or Constraints((), problem)
        self.listed = {
            knob: sorted({KNOBS[knob].parse(knob, value) for value in values})
            for knob, values in (listed or {}).items()
        }
        pinned = {name: [k.default] for name, k in KNOBS.items() if k.refines in self.listed}
        self._bound = [*pinned, *self.listed]
        ranges = _usual_ranges(problem, self.chip, self.listed)
        for name, knob in KNOBS.items():
            possible = range(knob.low, knob.high + 1)
            ranges[name] = self.constraints.narrowed(name, ranges[name], possible)
        self.knobs = ranges | pinned | self.listed

    def plan(self, config: Mapping[str, int]) -> Plan:
        return Plan(self.problem, Schedule(**config), self.chip)

    def legal(self, config: Mapping[str, int]) -> bool:
        return self.allows(config) and is_legal(self.plan(config))

    def allows(self, config: Mapping[str, int]) -> bool:
        return not self.constraints or self.constraints.allow(self._with_cores(config))

    def faults(self, config: Mapping[str, int]) -> list[tuple[str, str]]:
        return [*faults(self.plan(config)), *self.constraints.faults(self._with_cores(config))]

    def _with_cores(self, config: Mapping[str, int]) -> dict[str, int]:
        """Or 0, which is all of them, would pass for few."""
        return {**config, "cores": config.get("cores") or self.chip.cores}

    def contains(self, schedule: Schedule) -> bool:
        """Whether the config allows a schedule: a knob left out allows any legal value."""
        config = self._with_cores(schedule.to_dict())
        return self.legal(schedule.to_dict()) and all(
            config[knob] in self.knobs[knob] or getattr(schedule, knob) in self.knobs[knob]
            for knob in self._bound
        )

    def key(self, config: Mapping[str, int]) -> Hashable:
        """Equal for configs that differ only in what has no effect on the text."""
        plan = self.plan(config)
        schedule = plan.schedule
        swizzled = schedule.swizzle and not self.problem.triangle
        effective = {
            "l1_ka": plan.a.depth,
            "step_order": schedule.step_order if plan.sub_tiles > 1 else 0,
            "swizzle": swizzled and schedule.swizzle,
            "swizzle_dir": swizzled and schedule.swizzle_dir,
            "deal": (schedule.deal == 1, plan.slices_in_turn),
            "cores": plan.cores,
            "repack_ring": schedule.repack_ring & schedule.repack,
            "vector_cores": (plan.vector_cores, plan.stores),
            "handoff_stages": Store.HANDOFF in plan.stores and schedule.handoff_stages,
            "l2_hint": plan.hints_l2,
            "rule_mask": (plan.rules, plan.resident),
        }
        return tuple((schedule.to_dict() | effective).values())

    def draw(self, rng: random.Random) -> dict[str, int]:
        """A random config, which may be illegal."""
        config = {}
        for knob, values in self.knobs.items():
            if (KNOBS[knob].is_rare or KNOBS[knob].refines) and rng.random() < 0.5:
                config[knob] = values[0]
            elif KNOBS[knob].is_size:
                config[knob] = values[int((len(values) + 1) ** rng.random()) - 1]
            else:
                config[knob] = rng.choice(values)
        return config

    def configs(self, count: int) -> Iterator[dict[str, int]]:
        return some_configs(self.knobs, count, self.draw)

    def survey(self) -> Survey:
        verdicts = [(config, dict(self.faults(config))) for config in self.configs(SURVEY_SIZE)]
        legal = [config for config, found in verdicts if not found]
        dropped = {
            knob: unused
            for knob in self.listed
            if legal
            and (unused := self._dropped(knob, verdicts, {config[knob] for config in legal}))
        }
        return Survey.of(verdicts)._replace(dropped=dropped)

    def _dropped(self, knob: str, verdicts: list[Verdict], used: set[int]) -> dict[int, str]:
        """Tries each unused value beside the configs that came closest, so a sample is not the
        only evidence against it."""
        closest = sorted(verdicts, key=lambda verdict: len(verdict[1]))[:200]
        smallest = {name: values[0] for name, values in self.knobs.items()}
        others = [smallest, *(config for config, _ in closest)]
        dropped = {}
        for value in set(self.knobs[knob]) - used:
            attempts = (self.faults(config | {knob: value}) for config in others)
            if fewest := min(attempts, key=len):
                dropped[value] = "; ".join(reason for _, reason in fewest)
        return dict(sorted(dropped.items()))


def _usual_ranges(
    problem: Problem, chip: Chip, listed: Mapping[str, list[int]]
) -> dict[str, list[int]]:
    """Each knob's values that can make a difference to this problem, and the baseline's."""
    baseline = Schedule.vendor_default(problem)
    plan = Plan(problem, baseline, chip)
    always = baseline.to_dict() | {"cores": chip.cores}
    ranges = {name: {*knob.values(plan), always[name]} for name, knob in KNOBS.items()}
    # Whatever block_k a config lists, some L1 depth has to hold it.
    ranges["l1_k"].update(listed.get("block_k", ()))
    ranges["l1_ka"].update(depth for depth in listed.get("block_k", ()) if depth.bit_count() <= 2)
    return {name: sorted(values) for name, values in ranges.items()}


def sample_schedules(
    problem: Problem, count: int, seed: int = 0, chip: Chip | str = DEFAULT_CHIP
) -> list[Schedule]:
    """`count` different legal schedules, at random from the problem's whole space."""
    expect("problem", problem, Problem)
    space, rng = Space(problem, chip), random.Random(seed)
    count = whole_number("count", count, 0, MOST_SAMPLES)
    found: dict[Schedule, None] = {}
    while len(found) < count:
        plan = space.plan(space.draw(rng))
        if is_legal(plan):
            found[plan.schedule] = None
    return list(found)
