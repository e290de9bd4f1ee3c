"""Ascend C of the user's own: a file whose knobs are macros, or a function that returns it."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from autotune.emulator.dialect import tilelang_entry
from autotune.errors import UserError
from autotune.home import digest
from autotune.kernels import ASCEND_C_SUFFIXES, Kernel
from autotune.runtime.headers import (
    HeaderFinder,
    Headers,
    headers_in,
    headers_under,
    mentions,
    read_source,
    uses_m,
    with_vendor_root,
)
from autotune.runtime.toolchain import installed
from autotune.space import DEFAULT_CHIP, Problem
from autotune.space.schedule import Knobs

if TYPE_CHECKING:
    from autotune.cache import Result
    from autotune.kernels.variants import Variants
    from autotune.runner.factory import Factory
    from autotune.runner.job import UserSource
    from autotune.space.constraints import Constraints

_LOWERING_PACKAGES = ("tilelang", "tilelang-ascend", "pyasc")
_TEMPLATES = (*ASCEND_C_SUFFIXES, ".in", ".j2", ".jinja", ".tmpl")
_MACRO_NAME = re.compile(r"(?!AUTOTUNE_|__|defined$)[A-Za-z_]\w*", re.ASCII)
# Enough for a type or a constant. Nothing here can end a statement, or open a string or a comment.
_MACRO_TEXT = re.compile(r"[\w:.,<>()+*| -]+", re.ASCII)


def folder_of(entry: str, start: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.join(start, _expanded(entry)))


def _expanded(entry: str) -> str:
    return os.path.expanduser(os.path.expandvars(entry))


@dataclass(eq=False)
class AscendC(Kernel):
    """Its key covers its headers. It survives moving them all, but not editing one."""

    file: str
    function: str = ""
    include: tuple[str, ...] | None = None
    default_chip = DEFAULT_CHIP

    def __post_init__(self) -> None:
        self.name = ":".join(filter(None, (os.path.basename(self.file), self.function)))

    def including(self, entries: Sequence[str], start: str | os.PathLike[str] = "") -> "AscendC":
        here = os.path.dirname(self.file)
        # A winner stores these, so one that moves with the file is kept relative to it.
        include = tuple(
            os.path.relpath(folder_of(entry, start), here)
            if start and not os.path.isabs(_expanded(entry))
            else entry
            for entry in entries
        )
        return replace(self, include=include)

    @cached_property
    def text(self) -> str:
        return read_source(self.file)

    @property
    def folders(self) -> list[str]:
        here = os.path.dirname(self.file)
        return [here, *with_vendor_root([folder_of(entry, here) for entry in self.include or ()])]

    @cached_property
    def finder(self) -> HeaderFinder:
        return HeaderFinder(self.folders)

    @cached_property
    def headers(self) -> Headers:
        return self.finder.included_by(self.text)

    @cached_property
    def version(self) -> str:
        return digest([self.text, self.headers.contents()])[:8]

    def backend(self, asked: str) -> str:
        if asked == "torch":
            raise UserError(f"backend: torch runs no Ascend C, as {self.name} gives; use auto")
        return asked

    def variants(
        self, problem: Problem, chip: str, listed: dict[str, list[Any]], constraints: "Constraints"
    ) -> "Variants":
        from autotune.kernels.variants import SourceVariants

        return SourceVariants(self, problem, listed, constraints)

    def serves(self, winner: "Result", problem: Problem) -> bool:
        if winner.generator != self.version:
            return False
        return winner.problem.m == problem.m or not self.has_fixed_m(winner.config or {})

    def has_fixed_m(self, config: Knobs) -> bool:
        return uses_m(self.text, self.headers, config) or tilelang_entry(self.text).has_fixed_m

    def source(self, problem: Problem, config: Knobs) -> "UserSource":
        from autotune.runner.job import UserSource

        macros = {name: int(x) if type(x) is bool else x for name, x in config.items()}
        return UserSource(
            self.text, self.file, self.headers, problem, macros, self.has_fixed_m(config)
        )

    def check_knob(self, name: str, values: list[Any]) -> str | None:
        if not _MACRO_NAME.fullmatch(name):
            raise UserError(
                f"{name}: a knob of {self.name} becomes a macro, so its name has only letters, "
                "digits and _, and starts with no digit, __ or AUTOTUNE_"
            )
        for value in values:
            if not (isinstance(value, int | float | str) and _MACRO_TEXT.fullmatch(str(value))):
                raise UserError(
                    f"{name}: a macro's value is a number, a switch, or text of letters, digits, "
                    f"spaces and _:.,<>()+-*|; got {value!r:.60}"
                )
        # The launcher that TileLang's text gets reads that one.
        is_used = name == "WORKSPACE_BYTES" or mentions(
            [self.text, *self.headers.files.values()], name
        )
        return None if is_used else f"{name} is nowhere in {self.name} or its headers"


class SourceFunction(AscendC):
    """A Python function of m, n and k that returns Ascend C. Its knobs are its keywords."""

    @cached_property
    def headers(self) -> Headers:
        """All that its text may come from or include, since look-up cannot run it to see."""
        here, *others = self.folders
        paths = [*_neighbours(self.file), *headers_in(here), *headers_under(others)]
        return self.finder.included_by(self.text, paths)

    @cached_property
    def version(self) -> str:
        return digest([self.text, self.headers.contents(), installed(_LOWERING_PACKAGES)])[:8]

    @cached_property
    def factory(self) -> "Factory":
        """One for all problems, so that the file is imported once."""
        from autotune.runner.factory import Factory

        # From Python 3.12 on, several threads may get here at once.
        return cast(Factory, vars(self).setdefault("factory", Factory(self.file, self.function)))

    def has_fixed_m(self, config: Knobs) -> bool:
        return True

    def source(self, problem: Problem, config: Knobs) -> "UserSource":
        from autotune.runner.job import UserSource

        # A saved copy of the text then says by itself that it is for one M.
        guard = f'static_assert(AUTOTUNE_M == {problem.m}, "this text is for another M");'
        text = f"{self.factory.text(problem, config)}\n{guard}\n"
        return UserSource(text, "lowered.cpp", self.finder.included_by(text), problem, {}, True)

    def check_knob(self, name: str, values: list[Any]) -> str | None:
        if name.lower() in ("m", "n", "k"):
            raise UserError(f"{name}: {self.name} gets this from the problem; it cannot be a knob")
        return None


def takes_sizes(file: str, function: str) -> bool:
    """Whether the file defines it with m, n and k first. It is not imported, which takes long."""
    statements = _parsed(file).body
    defined = {each.name: each.args for each in statements if isinstance(each, ast.FunctionDef)}
    if not (found := defined.get(function)):
        return False
    parameters = [*found.posonlyargs, *found.args, *found.kwonlyargs]
    return [each.arg.lower() for each in parameters[:3]] == ["m", "n", "k"]


def _neighbours(file: str) -> list[str]:
    """The modules near a Python file that it imports, and the sources that any of them names."""
    found = [file]
    for path in found:  # it grows
        names = _files_named(_parsed(path)) if path.endswith(".py") else ()
        folders = os.path.dirname(file), os.path.dirname(path)
        paths = (os.path.normpath(os.path.join(at, name)) for name in names for at in folders)
        found += [
            each for each in dict.fromkeys(paths) if each not in found and os.path.isfile(each)
        ]
    return found[1:]


def _files_named(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Constant) and str(node.value).lower().endswith(_TEMPLATES):
            yield str(node.value)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            package = getattr(node, "module", None) or ""
            for name in (package, *(f"{package}.{alias.name}" for alias in node.names)):
                if stem := name.strip(".").replace(".", "/"):
                    yield from (f"{stem}.py", f"{stem}/__init__.py")


def _parsed(file: str) -> ast.Module:
    try:
        with open(file, "rb") as text:
            return ast.parse(text.read(), file)
    except (SyntaxError, ValueError) as error:
        raise UserError(f"kernel: {file} is not valid Python: {error}") from None
