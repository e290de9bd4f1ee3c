"""What is multiplied, on which chip, and in which ways. Needs only the standard library."""

from autotune.space.chip import CHIPS, DEFAULT_CHIP, Chip, find_chip
from autotune.space.problem import Problem
from autotune.space.rules import ALL_RULES, Rule
from autotune.space.schedule import Schedule

__all__ = ["ALL_RULES", "CHIPS", "DEFAULT_CHIP", "Chip", "Problem", "Rule", "Schedule", "find_chip"]
