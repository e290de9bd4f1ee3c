"""The graph rules' names and bits. A bit never changes its meaning."""

import re
from enum import IntEnum

from autotune.errors import UserError
from autotune.space.spelling import did_you_mean, whole_number


class Rule(IntEnum):
    split_tails = 1
    peel_init = 2
    unroll_l0 = 4
    prefetch_tile = 8
    stagger_k = 16
    unit_flag = 32
    keep_resident = 64
    merge_loads = 128
    carry_offsets = 256


ALL_RULES = 511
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
