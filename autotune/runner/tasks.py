"""What a worker does. `start` runs first in each process, and chooses its backend."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from autotune.child import deadline
from autotune.errors import Failure, MachineError
from autotune.runner import device
from autotune.runner.backend import Backend, Kernel
from autotune.runner.case import borrowed_case
from autotune.runner.inputs import Draw
from autotune.runner.job import NO_LIBRARY, Outcome, Settings, Target, Variant
from autotune.runner.validation import Check, trial_checks
from autotune.space import Problem

Built = tuple[Variant, bytes | None]  # a variant, and what `build` made of it

_KNOWN_GOOD = Problem(m=512, n=512, k=512, dtype="fp16")

_backend: Backend
_settings: Settings


def start(settings: Settings, index: int) -> Target:
    global _backend, _settings
    _settings = settings
    if settings.backend == "emulator":
        from autotune.runner.emulated import EmulatorBackend

        _backend = EmulatorBackend(settings)
    else:
        _backend = device.open_backend(settings, index)
    # A fault can outlast its process, and the next variant must not be blamed for it.
    if known_good := _backend.library(_KNOWN_GOOD):
        try:
            for check in trial_checks(_KNOWN_GOOD):
                check.run(known_good, _backend.patience_s(_KNOWN_GOOD))
        except Failure as failure:
            raise MachineError(f"Device {index} fails a known-good kernel: {failure}") from None
    return _backend.target


def build(problem: Problem, source: str, checks: Sequence[Check], target: Target) -> bytes:
    """In an emulator's worker, ahead of the card: only what passes here may touch a card."""
    from autotune.runner.emulated import EmulatorBackend

    assert isinstance(_backend, EmulatorBackend)
    with _backend.load(problem, source) as kernel:
        for check in checks:
            with check.labelled(), deadline(_backend.patience_s(check.problem), "checking"):
                kernel.check(check.problem, check.draw.uneven_groups)
    return device.compile_binary(source, target)


def validate(problem: Problem, built: Built, checks: Sequence[Check]) -> Outcome:
    with _backend.load(problem, *built) as kernel:
        _pass(kernel, checks)
        return Outcome(binary_hash=kernel.binary_hash)


def trial(problem: Problem, built: Built, give_up_above_us: float | None) -> Outcome:
    with _backend.load(problem, *built) as kernel:
        _pass(kernel, trial_checks(problem))
        return _time(problem, [kernel], give_up_above_us)[0]


def compare(problem: Problem, finalists: Sequence[Built | None]) -> list[Outcome]:
    """None is the vendor's library. Raises the first Failure, before or after the timing."""
    with ExitStack() as stack:
        ours = {
            place: stack.enter_context(_backend.load(problem, *built))
            for place, built in enumerate(finalists)
            if built
        }
        places = range(len(finalists))
        kernels = {
            at: found for at in places if (found := ours.get(at) or _backend.library(problem))
        }
        for kernel in ours.values():
            _pass(kernel, trial_checks(problem))
        times = _time(problem, [*kernels.values()], None) if kernels else []
        for kernel in ours.values():
            _pass(kernel, [replace(each, label="after timing: ") for each in trial_checks(problem)])
    outcomes = dict(zip(kernels, times, strict=True))
    return [outcomes.get(place, NO_LIBRARY) for place in places]


def _pass(kernel: Kernel, checks: Sequence[Check]) -> None:
    for check in checks:
        check.run(kernel, _patience_s(check.problem))


def _time(problem: Problem, kernels: list[Kernel], give_up_above_us: float | None) -> list[Outcome]:
    limit_s = len(kernels) * _patience_s(problem)
    with borrowed_case(problem, Draw()) as case, deadline(limit_s, "timing the kernel"):
        outcomes = _backend.time(problem, kernels, [*case.operands.values()], give_up_above_us)
    for outcome in outcomes:
        if outcome.ok and not 0 < (outcome.time_us or 0) < math.inf:
            raise Failure("timing_error", f"a time of {outcome.time_us} µs cannot be right")
    return outcomes


def _patience_s(problem: Problem) -> float:
    return _settings.timeout_s or _backend.patience_s(problem)
