"""From a schedule to the instructions that its kernel issues."""

from autotune.codegen import generate
from autotune.emulator.timing import Trace
from autotune.runner.emulated import EmulatorBackend
from autotune.runner.job import Settings
from autotune.space import Chip, Problem, Schedule


def trace_schedule(problem: Problem, schedule: Schedule, chip: Chip) -> Trace:
    source = generate(problem, schedule, chip)
    with EmulatorBackend(Settings("emulator", chip.name)).load(problem, source) as kernel:
        return kernel.trace(problem)
