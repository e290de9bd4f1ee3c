"""What is multiplied, on which chip, and in which ways. Needs only the standard library."""

from autotune.space.chip import CHIPS, DEFAULT_CHIP, Chip, find_chip
from autotune.space.problem import Problem
from autotune.space.rules import ALL_RULES, Rule, parse_mask, rule_names
from autotune.space.schedule import Schedule
from autotune.space.tensor import Tensor

__all__ = [
    "ALL_RULES",
    "CHIPS",
    "DEFAULT_CHIP",
    "Chip",
    "Problem",
    "Rule",
    "Schedule",
    "Tensor",
    "find_chip",
    "parse_mask",
    "rule_names",
]
