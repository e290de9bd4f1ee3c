"""What a config file says, once read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.space import Problem

BACKENDS = ("auto", "npu", "emulator", "torch")
SAMPLERS = ("guided", "tpe", "random", "grid")
L2_STATES = ("cold", "warm")
DEFAULT_TRIALS = 32


@dataclass(frozen=True)
class Entry:
    problem: Problem
    weight: int = 1  # the file's `count`: how often the program runs this GEMM
    names: tuple[str, ...] = ()  # several where the file lists one problem more than once


@dataclass(frozen=True)
class SearchOptions:
    """Both budgets are per problem, and at least one is set."""

    trials: int | None = DEFAULT_TRIALS
    seconds: float | None = None
    seed: int = 0
    sampler: str = "guided"


@dataclass(frozen=True)
class KernelFile:
    file: Path  # absolute
    function: str


@dataclass(frozen=True, kw_only=True)
class Config:
    name: str
    problems: tuple[Entry, ...]
    chip: str | None = None  # None: the card's, or the default chip where there is no card
    backend: str = "auto"
    l2: str = "cold"
    space: dict[str, list[Any]] = field(default_factory=dict)
    search: SearchOptions = SearchOptions()
    kernel: KernelFile | None = None
