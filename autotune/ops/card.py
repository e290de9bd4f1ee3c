"""Kernels for NPU tensors: compiled and proved once on a machine, and loaded once in a process."""

import fcntl
from contextlib import suppress
from pathlib import Path

import torch

from autotune.errors import Failure, UserError
from autotune.ops.choice import Choice
from autotune.ops.proof import prove
from autotune.runner.device import bisheng
from autotune.runner.device.launch import Launcher
from autotune.runner.job import Settings

loaded: dict[Choice, Launcher | str] = {}  # or why it cannot run


def load(choice: Choice, device: torch.device) -> Launcher | str:
    if choice not in loaded:
        try:
            loaded[choice] = _proved(choice, build(choice), device)
        except (UserError, OSError, RuntimeError, Failure, bisheng.BuildError) as error:
            loaded[choice] = str(error)
    return loaded[choice]


def build(choice: Choice) -> Path:
    source = choice.source()
    if not choice.winner or source != choice.winner.source:
        _check_flags(choice, source)
    return bisheng.build(source)


def _check_flags(choice: Choice, source: str) -> None:
    """No search has seen this text, and one missing flag would hang the card for minutes."""
    from autotune.runner.emulated import EmulatorBackend

    with EmulatorBackend(Settings("emulator", choice.chip)).load(choice.problem, source) as kernel:
        kernel.check(choice.problem)


def _proved(choice: Choice, binary: Path, device: torch.device) -> Launcher:
    launcher = Launcher(binary, len(choice.problem.tensors()))
    # The winners of several M may be one binary.
    passed = binary.with_suffix(f".{choice.chip}-{choice.problem.m}.passed")
    with binary.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the other ranks wait here, and then find the mark
        if not passed.exists():
            prove(choice.problem, launcher, device)
            with suppress(OSError):  # a read-only folder only costs proving it again
                passed.touch()
    return launcher
