"""The kernel that a problem runs on a device, loaded when it is first needed or ahead of that."""

import os
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch

from autotune.cache import Result
from autotune.cache.sharing import all_winners
from autotune.errors import UserError
from autotune.ops import loading
from autotune.ops.choice import best_known, measured_faster, parse_use
from autotune.ops.loading import Launch
from autotune.runtime.library import has_library_call
from autotune.space import DEFAULT_CHIP, Problem, find_chip

Problems = Iterable[Problem] | Problem | str | os.PathLike[str] | None

_COMPILERS = 8  # at once, in each rank


class NotPrepared(RuntimeError):
    """A graph is being captured, and the kernel is not loaded yet."""

    def __init__(self, choice: Result, has_library: bool) -> None:
        super().__init__(
            f"the kernel for {choice.problem} cannot be loaded while a graph is being captured; "
            "call autotune.prepare() before"
        )
        self.has_library = has_library


def chip_of(device: torch.device, named: str | None) -> str:
    if device.type != "npu":
        return find_chip(named or DEFAULT_CHIP).name
    from autotune.runtime.launch import card_chip

    found = card_chip(device.index).name
    if named and find_chip(named).name != found:
        raise UserError(f"chip: {named} was asked for, but {device} is an {found}")
    return found


def kernel_for(problem: Problem, device: torch.device, use: str, chip: str) -> Launch | None:
    """None stands for the library."""
    choice = _choose(problem, device, use, chip)
    if choice is None:
        return None
    if device.type == "cpu":
        return loading.load_in_emulator(choice)
    has_library = _may_use_library(problem, device, use)
    if (
        choice not in loading.on_card
        and torch.get_device_module("npu").is_current_stream_capturing()
    ):
        raise NotPrepared(choice, has_library)
    found = loading.load_on_card(choice, device)
    if not isinstance(found, str):
        return found
    message = f"the kernel for {choice.problem} cannot run: {found}"
    if not has_library:
        raise RuntimeError(message)
    warnings.warn(f"using the library, because {message}", stacklevel=1)
    return None


def _may_use_library(problem: Problem, device: torch.device, use: str) -> bool:
    return use != "kernel" and has_library_call(problem, device.type)


def _choose(problem: Problem, device: torch.device, use: str, chip: str) -> Result | None:
    if _may_use_library(problem, device, use) and (device.type, use) != ("cpu", "auto"):
        return measured_faster(problem, chip) if (device.type, use) == ("npu", "auto") else None
    if device.type not in ("npu", "cpu"):
        raise UserError(f"{problem} needs our kernel, which runs on npu and cpu, not {device}")
    return best_known(problem, chip)


def prepare(
    problems: Problems = None,
    *,
    device: torch.device | str | int | None = None,
    use: str | None = None,
    chip: str | None = None,
) -> list[Problem]:
    """Compiles, validates and loads the kernels that `matmul` would launch, before it does.

    `problems` may be a config's path, and defaults to all that are tuned for the chip. `device`
    defaults to the current card, else the CPU. Returns the problems that got a kernel.
    """
    device, use = _device(device), parse_use(use)
    chip = chip_of(device, chip)
    wanted = list(dict.fromkeys(_problems(problems, chip)))
    if device.type == "npu":
        choices = {_choose(problem, device, use, chip) for problem in wanted}
        with ThreadPoolExecutor(_COMPILERS) as threads:
            for choice in filter(None, choices - loading.on_card.keys()):
                threads.submit(
                    loading.build, choice
                )  # loading meets any fault again, and reports it
    return [problem for problem in wanted if kernel_for(problem, device, use, chip)]


def _device(given: torch.device | str | int | None) -> torch.device:
    npu = getattr(torch, "npu", None)
    if given is None:
        given = "npu" if npu and npu.is_available() else "cpu"
    device = torch.device("npu", given) if isinstance(given, int) else torch.device(given)
    if npu and device == torch.device("npu"):
        return torch.device("npu", npu.current_device())
    return device


def _problems(given: Problems, chip: str) -> Iterable[Problem]:
    if isinstance(given, Problem):
        given = [given]
    elif isinstance(given, (str, os.PathLike)):
        from autotune.config import load

        given = [entry.problem for entry in load(given).problems]
    elif given is None:
        given = [w.problem for w in all_winners() if w.chip == chip and w.kind.is_generated]
    # No call of `matmul` is one of the others.
    return (p for p in given if not (p.accumulate or p.triangle or p.ldc or p.layout_c != "row"))
