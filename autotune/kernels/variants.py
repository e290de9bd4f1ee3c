"""The variants of one problem: generated kernels, or a user's kernel under each of its configs."""

import math
import os
import shlex
from abc import ABC, abstractmethod
from pathlib import Path
from threading import Semaphore
from typing import Any, NamedTuple

from autotune import codegen
from autotune.home import digest
from autotune.kernels import PythonFunction
from autotune.model.constants import active_constants
from autotune.model.explanation import missing_evidence
from autotune.model.ranking import analytic_us, shortlist
from autotune.runner.job import Code, Target, UserKernel
from autotune.space import Problem, Schedule
from autotune.space.knobs import Space
from autotune.space.schedule import DEFAULTS, Knobs

SHORTLIST = 32
_generators = Semaphore(min(8, os.cpu_count() or 1))  # each call under way takes a TVM process


class Variant(NamedTuple):
    code: Code
    digest: str  # equal for configs that are one variant
    source: str


class Variants(ABC):
    """The defaults suit a kernel of the user's own: only running a config shows if it is legal."""

    knobs: dict[str, list[Any]]
    file_name: str  # of its source, in a reproducer
    baseline: Knobs | None = None
    has_opaque_knobs = True  # then a compiler may ignore one without a word

    @abstractmethod
    def build(self, config: Knobs) -> Variant: ...

    @abstractmethod
    def reproducer(self, target: Target) -> tuple[dict[str, str], list[str]]:
        """The config keys, and the commands before a search, that run a saved copy of it."""

    def contains(self, config: Knobs) -> bool:
        """Whether the configured space holds this config, and it is legal."""
        is_listed = (value in self.knobs[name] for name, value in config.items())
        return config.keys() == self.knobs.keys() and all(is_listed)

    def for_sampler(self, config: Knobs) -> Knobs:
        """The same variant, in the values that `knobs` uses for it."""
        return config

    def guidance(self) -> dict[str, Any]:
        """What is known before any trial, as keywords of `Search`."""
        return {}

    def survey(self) -> dict[str, Any]:
        """What `search --dry-run` says of the space."""
        return {"space": self.knobs, "combinations": math.prod(map(len, self.knobs.values()))}

    def ruled_out(self, nothing_fits: bool) -> list[str]:
        """Sentences on the parts of the configured space that can never run."""
        return []

    def doubts(self, config: Knobs) -> tuple[str, ...]:
        """What to say beside an estimate of this config."""
        return ()


class GeneratedVariants(Variants):
    file_name, has_opaque_knobs = "kernel.cpp", False

    def __init__(self, problem: Problem, chip: str, listed: dict[str, list[Any]]) -> None:
        self.space = Space(problem, chip, listed)
        self.knobs, self._constants = self.space.knobs, active_constants()
        baseline = Schedule.vendor_default(problem).to_dict()
        self.baseline = baseline if self.space.legal(baseline) else None

    def build(self, config: Knobs) -> Variant:
        with _generators:
            text = codegen.generate(self.space.problem, Schedule(**config), self.space.chip)
        return Variant(text, digest(text), text)

    def reproducer(self, target: Target) -> tuple[dict[str, str], list[str]]:
        return {"chip": target.chip, "backend": target.backend}, []

    def contains(self, config: Knobs) -> bool:
        return self.space.contains(Schedule(**config))

    def for_sampler(self, config: Knobs) -> Knobs:
        config = DEFAULTS | config  # one from an earlier release lacks the later knobs
        is_listed = config["cores"] or 0 in self.knobs["cores"]
        return config if is_listed else config | {"cores": self.space.chip.cores}

    def guidance(self) -> dict[str, Any]:
        def prior(study: Any, config: Knobs) -> float:
            schedule = Schedule(**config)
            target = study.target
            return analytic_us(study.problem, schedule, target.chip, self._constants, target.l2)

        starts = [each.to_dict() for each in shortlist(self.space, SHORTLIST, self._constants)]
        return {"legal": self.space.legal, "key": self.space.key, "prior": prior, "starts": starts}

    def survey(self) -> dict[str, Any]:
        return {"chip": self.space.chip.name, **super().survey(), **self.space.survey()._asdict()}

    def ruled_out(self, nothing_fits: bool) -> list[str]:
        if not self.space.listed:
            return []
        survey = self.space.survey()
        return survey.rejected() if nothing_fits else survey.never_fitting()

    def doubts(self, config: Knobs) -> tuple[str, ...]:
        return missing_evidence(self.space.plan(config))


class FunctionVariants(Variants):
    def __init__(self, kernel: PythonFunction, knobs: dict[str, list[Any]]) -> None:
        self._kernel, self._file, self._source = kernel, Path(kernel.file), kernel.source()
        self.knobs, self.file_name = knobs, self._file.name

    def build(self, config: Knobs) -> Variant:
        code = UserKernel(self._file, self._kernel.function, config)
        return Variant(code, digest(config), self._source)

    def reproducer(self, target: Target) -> tuple[dict[str, str], list[str]]:
        neighbours = shlex.quote(str(self._file.parent))  # the copy may import them
        path = f'export PYTHONPATH={neighbours}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        return {"kernel": self._kernel.name}, [path]
