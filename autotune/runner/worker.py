"""A worker and its jobs: build, validate, time. Each is written once, for both backends.

A variant's own faults are raised as `Failure`. What the user has to fix, such as a missing
compiler or another chip than the config names, is raised as a `UserError`.
"""

import errno
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune.child import Child, deadline
from autotune.emulator.build import build_library
from autotune.emulator.kernel import EmulatedKernel, Source
from autotune.errors import Failure, MachineError, first_error
from autotune.model.constants import active_constants
from autotune.runner.case import LoadedKernel
from autotune.runner.job import (
    NO_LIBRARY,
    Code,
    Outcome,
    Settings,
    Target,
    UserSource,
    worker_bytes,
)
from autotune.runner.validation import Check, trial_checks
from autotune.runtime import bisheng
from autotune.runtime.emulated import outlines
from autotune.runtime.headers import with_own_paths
from autotune.space import DEFAULT_CHIP, Problem, Schedule, find_chip
from autotune.space.tensor import round_up

if TYPE_CHECKING:
    from autotune.runner.device.backend import DeviceBackend

Built = tuple[Code, bytes | None]  # a variant's code, and what `build` made of it

_REASON_CHARS = 6000
_SLOWEST_MACS = 2e8  # a second; the smallest tiles are emulated at several times that
KNOWN_GOOD = (
    Problem(m=128, n=128, k=128, dtype="fp16"),
    Schedule(block_m=128, block_n=128, block_k=64, l1_k=64, cores=1),
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# The clock needs every launch to reach the device at once, and none to wait for it.
_DIRECT_LAUNCHES = dict.fromkeys(
    ("TASK_QUEUE_ENABLE", "ASCEND_LAUNCH_BLOCKING", "CUDA_LAUNCH_BLOCKING"), "0"
)


class EmulatorBackend:
    """`DeviceBackend` has the same methods, and the jobs below run on either."""

    def __init__(self, settings: Settings) -> None:
        self._chip = find_chip(settings.chip or DEFAULT_CHIP)
        self._constants = settings.constants or active_constants()
        self.target = Target(
            "emulator", self._chip.name, "emulator", settings.l2, constants=self._constants.id
        )
        with deadline(1800, "building the emulator"):
            build_library()

    def timeout_s(self, problem: Problem) -> float:
        """How long one run, or timing one kernel, may take before it counts as hung."""
        rows = problem.batch * round_up(problem.m, 16) + 16 * problem.groups
        return 15 + rows * round_up(problem.n, 16) * round_up(problem.k, 32) / _SLOWEST_MACS

    def load(self, problem: Problem, code: Code, binary: bytes | None = None) -> EmulatedKernel:
        return EmulatedKernel(_as_source(code), self._chip)

    def library(self, problem: Problem) -> LoadedKernel | None:
        """The vendor library's kernel, if it has one."""
        return None

    def time(
        self, problem: Problem, kernels: Sequence[Any], give_up_above_us: float | None
    ) -> list[Outcome]:
        traces = (kernel.trace(problem.m, outlines(kernel, problem)) for kernel in kernels)
        estimates = (each.estimate(self._chip, self.target.l2, self._constants) for each in traces)
        return [Outcome(time_us=each.time_us, busy_us=each.busy_us) for each in estimates]


# In a worker:
_backend: "EmulatorBackend | DeviceBackend"
_settings: Settings


def new_worker(settings: Settings, index: int = 0) -> Child:
    """On card `index`, unless it emulates."""
    # Each core has an emulator of its own, so NumPy must not spread over the others.
    env = _ONE_THREAD if settings.backend == "emulator" else _DIRECT_LAUNCHES
    return Child(partial(_start, settings, index), env)


def _start(settings: Settings, index: int) -> Target:
    global _backend, _settings
    _settings = settings
    is_emulated = settings.backend == "emulator"
    _backend = EmulatorBackend(settings) if is_emulated else _open_device(settings, index)
    # A fault can outlast its process, and the next variant must not be blamed for it.
    # Nor for a runtime that refuses every launch of ours.
    problem, source = KNOWN_GOOD[0], settings.known_good
    try:
        if theirs := _backend.library(problem):
            _prove(problem, theirs)
        if source:
            with _backend.load(problem, source, compile_binary(source, _backend.target)) as ours:
                _prove(problem, ours)
    except Failure as failure:
        raise MachineError(f"Device {index} fails a known-good kernel: {failure}") from None
    return _backend.target


def _prove(problem: Problem, kernel: LoadedKernel) -> None:
    for check in trial_checks(problem):
        check.run(kernel, _backend.timeout_s(problem))


def _open_device(settings: Settings, index: int) -> "DeviceBackend":
    try:
        import torch  # noqa: F401
    except (ImportError, RuntimeError) as error:
        raise MachineError(
            f"torch cannot be imported ({error}). Install torch, and for an Ascend card the "
            "torch-npu that matches it and CANN; then run `source set_env.sh` from CANN."
        ) from None
    from autotune.runner.device.backend import DeviceBackend

    return DeviceBackend(settings, index)


def _as_source(code: Code) -> Source:
    if isinstance(code, UserSource):
        root = code.headers.copied()
        folders = [Path(root + folder) for folder in code.headers.folders]
        return Source(code.text, code.name, folders, code.defines, is_strict=False)
    if not isinstance(code, str | Source):
        raise MachineError("The emulator runs Ascend C, and no Python kernel.")
    return Source(code) if isinstance(code, str) else code


@contextmanager
def _readable_failures() -> Iterator[None]:
    """A template library's errors can fill megabytes, and only the first ones help."""
    try:
        yield
    except Failure as failure:
        reason = with_own_paths(failure.reason)
        if len(reason) > _REASON_CHARS:
            start = max(reason.find(first_error(reason)) - _REASON_CHARS // 2, 0)
            reason = "..." * bool(start) + reason[start : start + _REASON_CHARS] + "..."
        raise Failure(failure.status, reason) from None


@_readable_failures()
def build(code: Code, checks: Sequence[Check], target: Target) -> bytes:
    """In an emulator's worker, ahead of the card: only what passes here may touch a card."""
    source = _as_source(code)
    with EmulatedKernel(source, find_chip(target.chip)) as kernel:
        _pass(kernel, [replace(check, has_values=False) for check in checks])
    options = [f"-I{folder}" for folder in source.include_dirs]
    options += [f"-D{macro}={value}" for macro, value in source.defines.items()]
    place = f"#line 1 {json.dumps(source.name, ensure_ascii=False)}\n" if options else ""
    return compile_binary(place + source.text + source.entry.launcher, target, options)


def estimate_us(problem: Problem, source: str, target: Target) -> float | None:
    """In an emulator's worker, ahead of the card. Nothing is validated, so it is no result."""
    chip = find_chip(target.chip)
    with suppress(Failure), EmulatedKernel(source, chip) as kernel, deadline(60, "estimating"):
        trace = kernel.trace(problem.m, outlines(kernel, problem))
        return trace.estimate(chip, target.l2, _settings.constants).time_us
    return None


def compile_binary(source: str, target: Target, options: Sequence[str] = ()) -> bytes:
    """Needs CANN but no card, so it runs ahead of the card on the CPUs."""
    if (version := bisheng.require_cann().version) != target.toolchain:
        raise MachineError(f"This machine has CANN {version}, and the card {target.toolchain}.")
    try:
        return bisheng.build(source, options).read_bytes()
    except Failure:
        bisheng.check_compiler()  # or a broken one would have every variant blamed
        raise


@_readable_failures()
def validate(problem: Problem, built: Built, checks: Sequence[Check]) -> Outcome:
    with _backend.load(problem, *built) as kernel:
        _pass(kernel, checks)
        return Outcome(binary_hash=kernel.binary_hash)


@_readable_failures()
def trial(
    problem: Problem, built: Built, checks: Sequence[Check], give_up_above_us: float | None = None
) -> Outcome:
    with _backend.load(problem, *built) as kernel:
        _pass(kernel, checks)
        return _time(problem, [kernel], give_up_above_us)[0]


def examine(problem: Problem, source: Source, checks: Sequence[Check]) -> tuple[Outcome, list[str]]:
    """A trial on the emulator, and the hazards that it went on after."""
    with EmulatedKernel(source, find_chip(_backend.target.chip)) as kernel:
        if kernel.has_fixed_m:
            checks = [check for check in checks if check.problem.m == problem.m]
        try:
            _pass(kernel, checks)
        except Failure as failure:
            if not source.keeps_going or failure.status != "wrong":
                raise
            outcome = Outcome.of(failure)
            with suppress(Failure):  # the fault may be one that no run gets past
                outcome = replace(
                    _time(problem, [kernel], None)[0], status="wrong", reason=str(failure)
                )
        else:
            outcome = _time(problem, [kernel], None)[0]
        return outcome, [*kernel.hazards.values()]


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


def _pass(kernel: LoadedKernel, checks: Sequence[Check]) -> None:
    for check in checks:
        try:
            check.run(kernel, _timeout_s(check.problem))
        except (MemoryError, OSError) as error:
            if getattr(error, "errno", errno.ENOMEM) != errno.ENOMEM:
                raise
            raise MachineError(
                f"A worker ran out of memory: checking {check.problem} takes about "
                f"{worker_bytes(check.problem) / 2**30:.1f} GiB. Free some, or use fewer --workers."
            ) from None


def _time(
    problem: Problem, kernels: list[LoadedKernel], give_up_above_us: float | None
) -> list[Outcome]:
    if not _backend.target.is_timed:
        return [Outcome(binary_hash=kernel.binary_hash) for kernel in kernels]
    with deadline(len(kernels) * _timeout_s(problem), "timing the kernel"):
        outcomes = _backend.time(problem, kernels, give_up_above_us)
    for outcome in outcomes:
        if outcome.ok and not 0 < (outcome.time_us or 0) < math.inf:
            raise Failure("timing_error", f"a time of {outcome.time_us} µs cannot be right")
    return outcomes


def _timeout_s(problem: Problem) -> float:
    return _settings.timeout_s or _backend.timeout_s(problem)
