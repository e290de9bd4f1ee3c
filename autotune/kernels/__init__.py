"""The kinds of kernel that can be tuned, behind one interface.

This is what the config, the cache and the reports need to know of one, so look-up imports it.
What only a search needs is in `variants`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from autotune.errors import UserError
from autotune.home import digest
from autotune.runtime.toolchain import find_cann, user_toolchain
from autotune.space import DEFAULT_CHIP, Problem, Schedule, find_chip
from autotune.space.legality import check
from autotune.space.options import Option
from autotune.space.rules import RULES
from autotune.space.schedule import KNOBS, Knobs
from autotune.space.tensor import FRACTAL_ROWS, round_up
from autotune.version import GENERATOR

if TYPE_CHECKING:
    from autotune.cache import Result
    from autotune.kernels.variants import Variants
    from autotune.space.constraints import Constraints

ASCEND_C_SUFFIXES = (".cpp", ".cc", ".cxx", ".cp", ".c++", ".c", ".asc", ".cce", ".h", ".hpp")
_CONVENTION = "A function that returns Ascend C is a `def` whose first parameters are m, n and k."


class Kernel(ABC):
    """The defaults suit a kernel of the user's own, whose knobs mean nothing to us."""

    is_generated = False  # then a winner holds Ascend C, which our commands and torch ops can run
    name: str | None  # with `version`, the part of a stored key that names the code
    knobs: Mapping[str, Option] | None = None  # None: any keywords
    default_chip: str | None = None  # None: it runs on any torch device
    include: tuple[str, ...] | None = ()  # folders of headers; None: those that it was tuned with

    @property
    @abstractmethod
    def version(self) -> int | str: ...

    @abstractmethod
    def backend(self, asked: str) -> str:
        """What runs it when the config asks for that backend."""

    @abstractmethod
    def variants(
        self, problem: Problem, chip: str, listed: dict[str, list[Any]], constraints: "Constraints"
    ) -> "Variants":
        """What a search needs, for one problem and the config's `space`."""

    def toolchain(self) -> str | None:
        """What compiles it here. With None no measurement counts as out of date."""
        cann = find_cann()
        return cann.version if cann else None

    def including(self, entries: Sequence[str], start: str | os.PathLike[str] = "") -> "Kernel":
        """With these folders of headers. Relative ones begin at `start`, or else at its file."""
        raise UserError(f"include: it needs `kernel` to be your own Ascend C. {_CONVENTION}")

    def check_knob(self, name: str, values: list[Any]) -> str | None:
        """Raises a UserError if it cannot take them. Returns a warning, if there is one."""
        return None

    def serves(self, winner: "Result", problem: Problem) -> bool:
        """Whether a winner that may be of another M or version is still worth using."""
        return True

    def chip_name(self, name: str) -> str:
        try:
            return find_chip(name).name
        except UserError:  # any other device has only its own name
            return name

    def checked(self, problem: Problem, config: Knobs, chip: str) -> Knobs:
        """The config in full. Raises a UserError if it cannot run."""
        return config

    def untuned(self, problem: Problem, chip: str) -> Knobs | None:
        """The config to use where nothing is tuned."""
        return None

    def schedule(self, config: Knobs) -> Any:
        """A config as programs get it."""
        return config

    def describe(self, config: Knobs) -> str:
        return " ".join(f"{name}={value}" for name, value in config.items()) or str(self.name)

    def bit_names(self) -> dict[str, dict[int, str]]:
        """For each knob that is a mask of known rules."""
        return {}


class Generated(Kernel):
    is_generated, default_chip, knobs, name, version = True, DEFAULT_CHIP, KNOBS, None, GENERATOR

    def backend(self, asked: str) -> str:
        if asked == "torch":
            raise UserError(
                "backend: torch runs your own kernel, so it needs `kernel: file.py:function`"
            )
        return asked

    def variants(
        self, problem: Problem, chip: str, listed: dict[str, list[Any]], constraints: "Constraints"
    ) -> "Variants":
        from autotune.kernels.variants import GeneratedVariants

        return GeneratedVariants(problem, chip, listed, constraints)

    def chip_name(self, name: str) -> str:
        return find_chip(name).name

    def checked(self, problem: Problem, config: Knobs, chip: str) -> Knobs:
        return check(problem, Schedule(**config), chip).schedule.to_dict()

    def untuned(self, problem: Problem, chip: str) -> Knobs:
        from autotune.model.constants import active_constants  # a hit does without the model
        from autotune.model.ranking import analytic_pick

        return analytic_pick(problem, chip, active_constants()).to_dict()

    def serves(self, winner: "Result", problem: Problem) -> bool:
        """At another M or load, only if the ranking finds it about as good as its own pick."""
        tuned, m = winner.problem.m, problem.m
        if winner.problem == problem:
            return True
        from autotune.model.constants import active_constants
        from autotune.model.ranking import over_analytic_pick

        def loss(at: Problem) -> float:
            return over_analytic_pick(at, winner.schedule, winner.chip, active_constants())

        if m > round_up(tuned, FRACTAL_ROWS):  # one more row may double its tiles
            return False
        # Just below its M a winner keeps the credit that it earned there, against the ranking.
        is_near = 4 * m > 3 * tuned or tuned <= FRACTAL_ROWS
        return loss(problem) <= 1.02 or (is_near and loss(problem) <= 1.02 * loss(winner.problem))

    def source(self, problem: Problem, schedule: Schedule, chip: str) -> str:
        from autotune import codegen

        return codegen.generate(problem, schedule, chip)

    def schedule(self, config: Knobs) -> Schedule:
        return Schedule(**config)

    def describe(self, config: Knobs) -> str:
        return str(Schedule(**config))

    def bit_names(self) -> dict[str, dict[int, str]]:
        return {"rule_mask": {int(rule): rule.name for rule in RULES}}


class PythonFunction(Kernel):
    """A function over torch tensors. Its key survives moving its file, but not editing it."""

    def __init__(self, file: str | os.PathLike[str], function: str) -> None:
        self.file, self.function = os.fspath(file), function
        self.name: str = f"{os.path.basename(file)}:{function}"

    @property
    def version(self) -> str:
        return digest(self.source())[:8]

    def source(self) -> str:
        with open(self.file, encoding="utf-8-sig", errors="surrogateescape") as text:
            return text.read()

    def toolchain(self) -> str:
        return user_toolchain()

    def backend(self, asked: str) -> str:
        if asked == "emulator":
            raise UserError(
                "backend: the emulator runs Ascend C, not a Python kernel over tensors; use auto. "
                + _CONVENTION
            )
        return "torch"

    def variants(
        self, problem: Problem, chip: str, listed: dict[str, list[Any]], constraints: "Constraints"
    ) -> "Variants":
        from autotune.kernels.variants import FunctionVariants

        return FunctionVariants(self, listed, constraints)


GENERATED = Generated()


def kernel_named(name: str | None) -> Kernel:
    """The kernel of a stored key. Its file is not at hand, so all users' kernels look alike."""
    if not name:
        return GENERATED
    file, _, function = name.rpartition(":")
    kernel = PythonFunction(file, function)
    kernel.name = name
    return kernel


def find_kernel(text: str, folder: str | os.PathLike[str]) -> Kernel:
    """`file.cpp` or `file.py:function`, where a relative path starts at `folder`."""
    file, _, function = map(str.strip, text.rpartition(":"))
    if text.lower().endswith(ASCEND_C_SUFFIXES):
        file, function = text, ""
    elif file.lower().endswith(ASCEND_C_SUFFIXES):
        raise UserError(
            f"kernel: name only the file {file}; its entry point is gemm_launch or call"
        )
    elif not file or not function.isidentifier():
        raise UserError(f"kernel: expected file.py:function or file.cpp, got {text!r}")
    path = os.path.join(folder, os.path.expanduser(file))
    if not os.path.isfile(path):
        raise UserError(f"kernel: there is no file {os.path.abspath(path)}")
    return kernel_in(os.path.realpath(path), function)


def kernel_in(path: str, function: str) -> Kernel:
    from autotune.kernels.ascend_c import AscendC, SourceFunction, takes_sizes

    if not function:
        return AscendC(path)
    return (SourceFunction if takes_sizes(path, function) else PythonFunction)(path, function)
