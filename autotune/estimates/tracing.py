"""From a schedule, or a kernel's text, to the instructions that it issues."""

from autotune.codegen import generate
from autotune.emulator.timing import Trace
from autotune.errors import Failure, UserError
from autotune.runner.emulated import EmulatorBackend
from autotune.runner.job import Settings
from autotune.space import Chip, Problem, Schedule


def trace_source(problem: Problem, source: str, chip: Chip) -> Trace:
    try:
        with EmulatorBackend(Settings("emulator", chip.name)).load(problem, source) as kernel:
            return kernel.trace(problem)
    except Failure as failure:
        raise UserError(f"no estimate of {problem}: {failure}") from None


def trace_schedule(problem: Problem, schedule: Schedule, chip: Chip) -> Trace:
    return trace_source(problem, generate(problem, schedule, chip), chip)
