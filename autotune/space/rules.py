"""The graph rules: each one's name, bit and precondition. A bit never changes its meaning."""

import re
from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING

from autotune.errors import UserError
from autotune.space.options import did_you_mean, whole_number

if TYPE_CHECKING:
    from autotune.space.plan import Plan

MAX_UNROLL = 8  # keeps the kernel well inside the 32 KiB instruction cache


class Rule(IntEnum):
    """The search reads a precondition without generating anything. None looks at the tuned M."""

    applies: Callable[["Plan"], bool]

    def __new__(cls, bit: int, applies: Callable[["Plan"], bool]) -> "Rule":
        rule = int.__new__(cls, bit)
        rule._value_, rule.applies = bit, applies
        return rule

    split_tails = (
        1,
        lambda plan: bool(plan.problem.k % plan.deep or plan.shallow % plan.schedule.block_k),
    )
    peel_init = 2, lambda plan: plan.problem.k > plan.schedule.block_k
    unroll_l0 = 4, lambda plan: 1 < plan.l0_steps <= MAX_UNROLL
    prefetch_tile = 8, lambda plan: plan.schedule.l1_stages > 1
    stagger_k = (
        16,
        lambda plan: (
            plan.pass_k // plan.deep > plan.schedule.split_k and not (plan.fed or plan.is_ordered)
        ),
    )
    unit_flag = 32, lambda plan: plan.takes_unit_flags
    keep_resident = 64, lambda plan: bool(plan.resident)
    # These two look for their chance in the IR.
    merge_loads = 128, lambda plan: True
    carry_offsets = 256, lambda plan: True
    reuse_slots = 512, lambda plan: bool(plan.reused)


RULES = tuple(Rule)
ALL_RULES = sum(RULES)
_BY_NAME = {name: int(rule) for name, rule in Rule.__members__.items()}


def parse_mask(value: object) -> int:
    """A mask from a number, from names joined by `|`, `+` or `,`, or from a list of either."""
    if isinstance(value, list | tuple | set | frozenset):
        parts = list(value)
    elif isinstance(value, str):
        parts = re.split(r"[|+,\s]+", value.strip())
    else:
        return int(whole_number("rule_mask", value, 0, ALL_RULES))
    mask = 0
    for part in parts:
        mask |= _parse_word(part) if isinstance(value, str) else parse_mask(part)
    return mask


def _parse_word(word: str) -> int:
    if not word[:1].isalpha():
        return whole_number("rule_mask", word, 0, ALL_RULES)
    known = _BY_NAME | {"all": ALL_RULES, "none": 0}
    name = word.lower().replace("-", "_")
    if name not in known:
        raise UserError(f"rule_mask: unknown rule {word!r}; {did_you_mean(name, known)}")
    return known[name]


def rule_names(mask: int) -> list[str]:
    return [name for name, bit in _BY_NAME.items() if mask & bit]
