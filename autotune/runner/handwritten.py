"""Puts a hand-written Ascend C file through a variant's checks, in a worker: it may crash."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from autotune import emulator
from autotune.child import deadline
from autotune.errors import Failure, MachineError
from autotune.runner.emulated import EmulatedKernel, EmulatorBackend
from autotune.runner.job import Outcome, Settings
from autotune.runner.sites import new_worker
from autotune.runner.validation import Check
from autotune.space import Chip, Problem

_COMPILE_LIMIT_S = 300  # template libraries are slow to compile


@dataclass(frozen=True)
class SourceFile:
    name: str
    text: str
    include_dirs: Sequence[Path]
    defines: Mapping[str, str]


def check_file(
    source: SourceFile, problem: Problem, checks: Sequence[Check], chip: Chip, l2: str
) -> Outcome:
    """A kernel that passes comes back with its estimate."""
    settings = Settings("emulator", chip.name, l2)
    with closing(new_worker(settings)) as worker:
        try:
            return worker.call(partial(_check, source, problem, checks, chip, settings))
        except Failure as failure:
            return Outcome.of(failure)


def _check(
    source: SourceFile, problem: Problem, checks: Sequence[Check], chip: Chip, settings: Settings
) -> Outcome:
    backend = EmulatorBackend(settings)
    try:
        with deadline(_COMPILE_LIMIT_S, "compiling"):
            compiled = emulator.compile_kernel(
                source.text, source.name, source.include_dirs, source.defines
            )
    except emulator.CompileError as error:
        raise Failure("compile_error", str(error)) from None
    except MachineError as error:
        raise MachineError(str(error)) from None
    kernel = EmulatedKernel(compiled, chip)
    for check in checks:
        check.run(kernel, backend.patience_s(check.problem))
    with deadline(backend.patience_s(problem), "timing the kernel"):
        return backend.time(problem, [kernel], [], None)[0]
