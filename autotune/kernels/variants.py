"""The variants of one problem: generated kernels, or a user's kernel under each of its configs."""

import math
import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from threading import Semaphore
from typing import Any, NamedTuple

from autotune import codegen
from autotune.errors import Failure
from autotune.home import digest
from autotune.kernels import PythonFunction
from autotune.kernels.ascend_c import AscendC
from autotune.model.constants import active_constants
from autotune.model.explanation import missing_evidence
from autotune.model.ranking import analytic_us, shortlist
from autotune.runner.job import Code, UserKernel, UserSource
from autotune.space import Problem, Schedule
from autotune.space.constraints import Constraints
from autotune.space.knobs import SURVEY_SIZE, Space, Survey, some_configs
from autotune.space.legality import is_legal
from autotune.space.schedule import DEFAULTS, Knobs

SHORTLIST = 32
_generators = Semaphore(min(8, os.cpu_count() or 1))  # each call under way takes a TVM process


class Variant(NamedTuple):
    code: Code
    digest: str  # equal for configs that are one variant
    source: str


class Reproducer(NamedTuple):
    """How to run a saved variant again, from its folder."""

    knobs: Knobs
    keys: dict[str, Any]  # of a config, besides the problem and the knobs
    arguments: Sequence[str] = ()  # of `autotune check`, besides the problem
    setup: Sequence[str] = ()  # commands that come first
    has_fixed_m: bool = False


class Variants(ABC):
    """The defaults suit a kernel of the user's own: only running a config shows if it is legal."""

    knobs: dict[str, list[Any]]
    constraints: Constraints
    include: tuple[str, ...] = ()  # kept with a winner, so that look-up finds the same headers
    baseline: Knobs | None = None
    has_opaque_knobs = True  # then a compiler may ignore one without a word

    @abstractmethod
    def build(self, config: Knobs) -> Variant: ...

    @abstractmethod
    def save(self, config: Knobs, folder: Path) -> Reproducer:
        """Writes a copy of one variant."""

    def contains(self, config: Knobs) -> bool:
        """Whether the configured space holds this config, and it is legal."""
        is_listed = (value in self.knobs[name] for name, value in config.items())
        return (
            config.keys() == self.knobs.keys() and all(is_listed) and self.constraints.allow(config)
        )

    def for_sampler(self, config: Knobs) -> Knobs:
        """The same variant, in the values that `knobs` uses for it."""
        return config

    def guidance(self) -> dict[str, Any]:
        """What is known before any trial, as keywords of `Search`."""
        return {"legal": self.constraints.allow}

    def is_hopeless(self) -> bool:
        """Whether looking for a legal config is a waste of time."""
        return False

    def survey(self) -> dict[str, Any]:
        """What `search --dry-run` says of the space."""
        size = {"space": self.knobs, "combinations": math.prod(map(len, self.knobs.values()))}
        return size | (survey._asdict() if (survey := self._survey()) else {})

    def ruled_out(self, nothing_fits: bool) -> list[str]:
        """Sentences on the parts of the configured space that can never run."""
        return survey.rejected() if nothing_fits and (survey := self._survey()) else []

    def _survey(self) -> Survey | None:
        """None if nothing can be ruled out before it is tried."""
        if not self.constraints:
            return None
        configs = some_configs(self.knobs, SURVEY_SIZE)
        return Survey.of([(config, dict(self.constraints.faults(config))) for config in configs])

    def doubts(self, config: Knobs) -> tuple[str, ...]:
        """What to say beside an estimate of this config."""
        return ()


class GeneratedVariants(Variants):
    has_opaque_knobs = False

    def __init__(
        self,
        problem: Problem,
        chip: str,
        listed: dict[str, list[Any]],
        constraints: Constraints | None = None,
    ) -> None:
        self.space = Space(problem, chip, listed, constraints)
        self.constraints = self.space.constraints
        self.knobs, self._constants = self.space.knobs, active_constants()
        baseline = Schedule.vendor_default(problem).to_dict()
        self.baseline = baseline if is_legal(self.space.plan(baseline)) else None

    def build(self, config: Knobs) -> Variant:
        with _generators:
            text = codegen.generate(self.space.problem, Schedule(**config), self.space.chip)
        return Variant(text, digest(text), text)

    def save(self, config: Knobs, folder: Path) -> Reproducer:
        (folder / "kernel.cpp").write_text(self.build(config).source, "utf-8")
        return Reproducer(config, {}, ["kernel.cpp"])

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

    def is_hopeless(self) -> bool:
        space = self.space
        if not space.listed or shortlist(space, 1, self._constants):
            return False
        least = {knob: values[0] for knob, values in space.knobs.items()}
        return not any(is_legal(space.plan(x)) for x in [least, *space.configs(SURVEY_SIZE)])

    def survey(self) -> dict[str, Any]:
        return {"chip": self.space.chip.name, **super().survey()}

    def _survey(self) -> Survey:
        return self.space.survey()

    def ruled_out(self, nothing_fits: bool) -> list[str]:
        if not (self.space.listed or self.constraints):
            return []
        survey = self.space.survey()
        return survey.rejected() if nothing_fits else survey.never_fitting()

    def doubts(self, config: Knobs) -> tuple[str, ...]:
        return missing_evidence(self.space.plan(config))


class FunctionVariants(Variants):
    def __init__(
        self, kernel: PythonFunction, knobs: dict[str, list[Any]], constraints: Constraints
    ) -> None:
        self._kernel, self._file, self._source = kernel, Path(kernel.file), kernel.source()
        self.knobs, self.constraints = knobs, constraints

    def build(self, config: Knobs) -> Variant:
        code = UserKernel(self._file, self._kernel.function, config)
        return Variant(code, digest(config), self._source)

    def save(self, config: Knobs, folder: Path) -> Reproducer:
        (folder / self._file.name).write_text(self._source, "utf-8", "surrogateescape")
        neighbours = shlex.quote(str(self._file.parent))  # the copy may import them
        path = f'export PYTHONPATH={neighbours}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        return Reproducer(config, {"kernel": self._kernel.name}, setup=[path])


class SourceVariants(Variants):
    def __init__(
        self,
        kernel: AscendC,
        problem: Problem,
        knobs: dict[str, list[Any]],
        constraints: Constraints,
    ) -> None:
        self._kernel, self._problem, self.include = kernel, problem, kernel.include or ()
        self.knobs, self.constraints = knobs, constraints
        self._built: dict[str, Variant] = {}  # a function is slow, and may not repeat itself

    def build(self, config: Knobs) -> Variant:
        if (key := digest(config)) not in self._built:
            try:
                code = self._kernel.source(self._problem, config)
            except Failure as failure:
                self._built[key] = Variant(failure, key, "")
            else:
                # With its macros written out, the winner's source builds as it stands.
                macros = (f"#define {name} {value}\n" for name, value in code.defines.items())
                text = "".join(macros) + code.text
                self._built[key] = Variant(code, digest(text), text)
        return self._built[key]

    def save(self, config: Knobs, folder: Path) -> Reproducer:
        code = self.build(config).code
        assert isinstance(code, UserSource), "only a variant that has run can be wrong"
        file = f"./{Path(code.name).name}"
        (folder / file).write_text(code.text, "utf-8")
        code.headers.write(str(folder / "headers"))
        include = [f"headers{each}" for each in code.headers.folders]
        flags = [f"-I{each}" for each in include]
        flags += [f"-D{name}={value}" for name, value in code.knobs.items()]
        keys = {"kernel": file, "include": include}
        return Reproducer(code.knobs, keys, [file, *flags], has_fixed_m=code.has_fixed_m)
