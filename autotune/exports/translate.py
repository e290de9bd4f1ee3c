"""A winner for another compiler, with what is lost on the way."""

from dataclasses import dataclass
from typing import Any

from autotune.errors import UserError
from autotune.exports.targets import TARGETS
from autotune.lookup import best_config
from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule, rule_names
from autotune.space.legality import check
from autotune.space.options import one_of
from autotune.space.plan import Plan

_SPELLINGS = {name: name for name in TARGETS} | {
    "tilelang_ascend": "tilelang",
    "triton_ascend": "triton",
}
# triton.Config takes these as arguments of its own.
_TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@dataclass(frozen=True)
class Export:
    """`str()` of it is text to paste into that compiler's source."""

    to: str
    fields: dict[str, Any]
    notes: tuple[str, ...] = ()  # what the target cannot express, and what to watch for

    def __str__(self) -> str:
        comment = "#" if self.to in ("tilelang", "triton") else "//"
        return "\n".join([*(f"{comment} {note}" for note in self.notes), *self._code()])

    def _code(self) -> list[str]:
        if self.to == "catlass":
            return [f"using {name} = {value};" for name, value in self.fields.items()]
        if self.to == "tcubetiling":
            return [f"tiling.set_{name}({value});" for name, value in self.fields.items()]
        if self.to == "tilelang":
            return [repr(self.fields)]
        meta = {name: value for name, value in self.fields.items() if name not in _TRITON_OPTIONS}
        options = [f"{name}={self.fields[name]!r}" for name in self.fields if name not in meta]
        return [f"triton.Config({', '.join([repr(meta), *options])})"]


def target_name(to: str) -> str:
    return one_of("to", to, _SPELLINGS)


def export(
    problem: Problem, to: str, schedule: Schedule | None = None, chip: str | Chip = DEFAULT_CHIP
) -> Export:
    """`schedule`, or what `best_config` gives, for tilelang, triton, catlass or tcubetiling."""
    to = target_name(to)
    plan = check(problem, schedule or best_config(problem, chip).schedule, chip)
    fields, kept, cautions = TARGETS[to](plan)
    return Export(to, fields, (*_losses(plan, kept), *cautions))


def export_keywords(keywords: dict[str, Any], to: str) -> Export:
    """The winner of a user's own kernel, whose knobs already have their compiler's names."""
    if (to := target_name(to)) not in ("tilelang", "triton"):
        raise UserError(f"to: a kernel of your own exports to tilelang or triton, not to {to}")
    return Export(to, dict(keywords))


def _losses(plan: Plan, kept: Schedule) -> list[str]:
    ours, theirs = plan.schedule.to_dict(), kept.to_dict()
    ours["cores"], theirs["cores"] = plan.cores, kept.cores or plan.chip.cores
    knobs = [
        f"{name}={value} (becomes {theirs[name]})"
        for name, value in ours.items()
        if name != "rule_mask" and value != theirs[name]
    ]
    lost = {"knobs": knobs, "rules": rule_names(plan.rules & ~kept.rule_mask)}
    return [
        f"cannot express the {kind} {', '.join(names)}" for kind, names in lost.items() if names
    ]
