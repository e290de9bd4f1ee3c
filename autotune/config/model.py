"""What a config file says, once read, and picking from its problems."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from autotune.config.document import fold
from autotune.errors import UserError
from autotune.kernels import GENERATED, Kernel
from autotune.space import Problem
from autotune.space.chip import L2
from autotune.space.constraints import Constraint, Constraints
from autotune.space.listing import Entry
from autotune.space.options import SWITCHES, Choice, Number, Option, did_you_mean, spelt
from autotune.space.problem import FIELDS, SIZES
from autotune.space.tensor import MAX_EXTENT

if TYPE_CHECKING:
    from autotune.kernels.variants import Variants

DEFAULT_TRIALS = 32
MAX_NAME = 200


class Name(Option):
    def parse(self, name: str, value: str) -> str:
        if not 0 < len(value) <= MAX_NAME or re.search(r"[\x00-\x1f\x7f-\x9f]", value):
            raise UserError(f"{name}: expected 1 to {MAX_NAME} characters, none a control code")
        for key in re.findall(r"[\s,;\u3001]([\w-]+)\s*:", normalize("NFKC", value)):
            if fold(key) in FIELDS.keys() - set(SIZES):  # a missing size is noticed anyway
                raise UserError(f"{name}: {value!r} seems to hold the key {key}")
        return value


class Time(Option):
    def parse(self, name: str, value: str) -> float:
        with suppress(ValueError):
            if 0 < float(value) < 1e15:
                return float(value)
        raise UserError(f"{name}: expected a positive number, got {value!r}")


# What a problem's line may say besides the problem's own fields: those of a Use.
USE_KEYS = {
    "name": Name("A label by which to pick this problem."),
    "count": Number("How often the program runs it.", 1, 2**63 - 1),
    "step": Number("Tokens in the step that runs it. Default: m.", 1, MAX_EXTENT),
    "other_ranks": Choice("Rank 0 does not run it, so it is in no step's total.", SWITCHES),
    "profiled_us": Time("The library's time in a profile."),
}


@dataclass(frozen=True)
class SearchOptions:
    """Both budgets are per problem, and at least one is set."""

    trials: int | None = Number("Trials per problem.", 1, 1_000_000).field(DEFAULT_TRIALS)
    seconds: float | None = Time("Time per problem.").field(None)
    seed: int = Number("The sampler's seed.", 0, 2**32 - 1).field(0)
    sampler: str = Choice("Proposes the trials.", spelt("guided", "tpe", "random", "grid")).field(
        "guided"
    )


@dataclass(frozen=True, kw_only=True)
class Config:
    name: str = Name("Default: the file's name.").field()
    problems: tuple[Entry, ...]
    chip: str | None = None  # None: the card's, or the default chip where there is no card
    backend: str = Choice(
        "auto takes the card if there is one.", spelt("auto", "npu", "emulator", "torch")
    ).field("auto")
    l2: str = L2.field("cold")
    batch_invariant: bool = Choice("The default of every problem.", SWITCHES).field(False)
    precision: str | None = replace(FIELDS["precision"]).field(None)
    space: dict[str, list[Any]] = field(default_factory=dict)
    search: SearchOptions = field(default_factory=SearchOptions)
    kernel: Kernel = GENERATED  # with the folders of `include`
    constraints: tuple[Constraint, ...] = ()
    notes: tuple[str, ...] = ()  # what its reader wants the user to know; not a key
    files: tuple[Path, ...] = field(default=(), compare=False)  # that it was read from; nor this

    def variants(self, problem: Problem, chip: str) -> "Variants":
        constraints = Constraints(self.constraints, problem)
        return self.kernel.variants(problem, chip, self.space, constraints)


def select(config: Config, filters: list[str]) -> Config:
    """The problems that match any filter. A filter is terms joined by commas, which must all
    hold: a name (`qkv*`), a shape (`16x4096x*`) or a field (`m=16`)."""
    chosen: set[Problem] = set()
    for text in filters:
        terms = [term.strip().lower() for term in text.split(",")]
        found = {e.problem for e in config.problems if all(_matches(e, term) for term in terms)}
        if not found:
            names = dict.fromkeys(name for entry in config.problems for name in entry.names)
            known = f" Names: {', '.join(names):.400}" if names else ""
            raise UserError(
                f"no problem of {config.name} matches {text!r}. Give a name, a shape such as "
                f"16x4096x*, or a field such as m=16.{known}"
            )
        chosen |= found
    kept = tuple(entry for entry in config.problems if entry.problem in chosen)
    return replace(config, problems=kept) if filters else config


def _matches(entry: Entry, term: str) -> bool:
    problem = entry.problem
    name, is_field, text = term.partition("=")
    if not is_field:
        labels = (*entry.names, problem.shape)
        return any(label.lower() == term or fnmatchcase(label.lower(), term) for label in labels)
    if (name := fold(name)) not in FIELDS:
        raise UserError(f"unknown field {name!r}; {did_you_mean(name, FIELDS)}")
    value: object = getattr(problem, name)
    return value is None if text == "none" else bool(value == FIELDS[name].parse(name, text))
