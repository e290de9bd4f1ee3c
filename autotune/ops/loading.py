"""A result's kernel, ready to launch on torch tensors: on a card, or in the emulator on the CPU."""

import ctypes
import fcntl
import functools
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from autotune.cache import Result, safe_source
from autotune.emulator.kernel import Buffer, EmulatedKernel
from autotune.errors import Failure, InternalError, UserError
from autotune.home import digest
from autotune.ops.proof import prove
from autotune.runtime import bisheng
from autotune.runtime.emulated import outlines
from autotune.runtime.toolchain import machine_identity
from autotune.space import find_chip
from autotune.space.plan import Plan

# Takes M and the tensors of `Problem.tensors()`, and returns whether it has launched.
Launch = Callable[..., bool]

_NO_MEMORY = re.compile("out of memory|(can't|cannot) allocate memory", re.IGNORECASE)

on_card: dict[Result, Launch | str] = {}  # or why it cannot run
_retries: dict[Result, tuple[float, float]] = {}  # after a lack of memory: when, and the next pause


def load_on_card(result: Result, device: torch.device) -> Launch | str | None:
    """It is compiled and checked once on a machine, and loaded once in a process.

    None while memory is too short for the check. A later call tries again, ever more seldom.
    """
    due, pause = _retries.get(result, (0, 0))
    if result not in on_card and time.monotonic() >= due:
        try:
            on_card[result] = _proved(result, build(result), device)
        except (UserError, OSError, RuntimeError, MemoryError, Failure, InternalError) as error:
            if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
                _retries[result] = time.monotonic() + pause, 2 * pause + 1
            else:
                on_card[result] = str(error)
    return on_card.get(result)


def build(result: Result) -> Path:
    source = safe_source(result)
    if source != result.source:  # no search has seen it, and one missing flag would hang the card
        with EmulatedKernel(source, find_chip(result.chip)) as kernel:
            kernel.check(result.problem.m, outlines(kernel, result.problem))
    return bisheng.build(source)


def _proved(result: Result, binary: Path, device: torch.device) -> Launch:
    from autotune.runtime.launch import Launcher  # imports torch_npu

    plan = Plan(result.problem, result.schedule, find_chip(result.chip))
    launcher = Launcher(binary, len(result.problem.tensors()), plan.has_barrier)
    # The winners of several M may be one binary.
    proof = digest([result.chip, result.problem.m, *machine_identity()])
    passed = binary.with_suffix(f".{proof[:16]}.passed")
    with binary.open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # the other ranks wait here, and then find the mark
        if not passed.exists():
            prove(result.problem, launcher, device)
            with suppress(OSError):  # a read-only folder only costs proving it again
                passed.touch()
    return launcher


@functools.lru_cache(maxsize=256)
def load_in_emulator(result: Result) -> Launch:
    kernel = EmulatedKernel(safe_source(result), find_chip(result.chip))

    def launch(m: int, *operands: torch.Tensor) -> bool:
        buffers, storages = [], set()
        for tensor, x in zip(result.problem.tensors(m), operands, strict=True):
            buffers.append(Buffer(tensor.name, tensor.nbytes, x.data_ptr()))
            # The emulator knows a buffer by its addresses, so two must not share any.
            if (storage := x.untyped_storage().data_ptr()) in storages:
                buffers[-1] = _new(tensor.name, tensor.nbytes)
                ctypes.memmove(buffers[-1].data.data_ptr(), x.data_ptr(), tensor.nbytes)
            storages.add(storage)
        if (nbytes := kernel.workspace_bytes(m)) is not None:
            buffers.append(_new("workspace", nbytes))
        kernel.run(m, buffers)
        return True

    return launch


def _new(name: str, nbytes: int) -> Buffer:
    data = torch.empty(max(nbytes, 1), dtype=torch.uint8, device="cpu")
    return Buffer(name, nbytes, data.data_ptr(), data)
