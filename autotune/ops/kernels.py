"""Which kernel serves a problem on a device, or whether the library does; and `prepare`."""

import os
import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import torch

from autotune.cache import Result
from autotune.cache.files import memo
from autotune.cache.lookup import best_config, candidates, outdated, wanted_here
from autotune.cache.sharing import all_winners
from autotune.errors import UserError
from autotune.ops import loading
from autotune.ops.loading import Launch
from autotune.runtime.library import has_library_call
from autotune.space import DEFAULT_CHIP, Problem, find_chip
from autotune.space.options import Choice, expect, spelt
from autotune.space.tensor import FRACTAL_ROWS

USE = Choice("What runs a call.", spelt("auto", "kernel", "library"))

Problems = Iterable[Problem] | Problem | str | os.PathLike[str] | None

IN_CAPTURE = "while a graph is being captured"
_COMPILERS = 8  # at once, in each rank


def parse_use(use: str | None) -> str:
    name, value = ("use", use) if use else ("AUTOTUNE_USE", os.environ.get("AUTOTUNE_USE"))
    return str(USE.parse(name, value or "auto"))


def bucket(problem: Problem) -> Problem:
    """The problem whose winner would serve this one: M is 1, 16 or a higher power of two."""
    m = problem.m if problem.m == 1 else max(FRACTAL_ROWS, 1 << (problem.m - 1).bit_length())
    return problem.at(min(m, problem.max_m))


def measured_faster(problem: Problem, chip: str) -> Result | None:
    """The kernel for this M, if it beat the library on a card with this software."""
    winner = _covering(problem, chip)
    return winner if winner and not why_not_faster(winner) else None


def why_not_faster(winner: Result) -> str | None:
    if not winner.is_measured:
        return "the winner is only estimated; run `autotune search` on this card"
    if changed := outdated(winner):
        return f"the winner was measured with another {changed[0]}; search again"
    if not winner.library_us:
        return "the library could not be timed beside the winner"
    return None if winner.ratios["library"] > 1 else "the library was at least as fast"


def best_known(problem: Problem, chip: str) -> Result:
    """The kernel for this M; else that of the nearest tuned M; else the analytic pick."""
    return _covering(problem, chip) or best_config(bucket(problem), chip).result


def is_tuned(problem: Problem, chip: str) -> bool:
    """At any M."""
    return bool(winners_by_m(problem, chip))


def winners_by_m(problem: Problem, chip: str) -> list[Result]:
    """Read once for all M, since a server sees thousands. Of one M, the best comes first."""
    answers, wanted = memo.answers(), problem.at(1)
    if (wanted, chip) not in answers:
        answers[wanted, chip] = list(candidates(wanted_here(wanted, chip)))
    found: list[Result] = answers[wanted, chip]
    return found


def covers(tuned_m: int, m: int) -> bool:
    """Fewer rows cannot slow a kernel, but one more may double its tiles. So a winner serves
    the M at and below its own, down to half of it; the cube pads all up to 16 alike."""
    return m <= tuned_m <= max(FRACTAL_ROWS, 2 * m - 1)


def is_capturing() -> bool:
    return bool(torch.get_device_module("npu").is_current_stream_capturing())


def _covering(problem: Problem, chip: str) -> Result | None:
    """A call's load is known only on the device, so a winner that states one is taken as right."""
    found = [w for w in winners_by_m(problem, chip) if covers(w.problem.m, problem.m)]
    return min(found, key=lambda w: (not _is_current(w), not w.problem.load), default=None)


def _is_current(winner: Result) -> bool:
    return winner.is_measured and not outdated(winner)


class NotPrepared(RuntimeError):
    """The kernel cannot be loaded now, though a later call may have it."""

    def __init__(self, problem: Problem, has_library: bool, why: str) -> None:
        super().__init__(f"the kernel for {problem} cannot be loaded {why}")
        self.has_library = has_library

    def give_way(self) -> None:
        """To the library, or else to the caller."""
        if not self.has_library:
            raise self
        warnings.warn(f"{self}. The library runs instead.", stacklevel=1)


def chip_of(device: torch.device, named: str | None) -> str:
    if device.type != "npu":
        return find_chip(named or DEFAULT_CHIP).name
    from autotune.runtime.launch import card_chip

    return card_chip(device.index, named)


def kernel_for(
    problem: Problem, device: torch.device, use: str, chip: str, has_library: bool | None = None
) -> Launch | None:
    """None stands for the library. A caller that holds the library's own call says so."""
    has_library = _may_use_library(problem, device, use, has_library)
    choice = _choose(problem, device, use, chip, has_library)
    if choice is None:
        return None
    if device.type == "cpu":
        return loading.load_in_emulator(choice)
    is_new = choice not in loading.on_card
    if is_new and is_capturing():
        raise NotPrepared(
            choice.problem, has_library, f"{IN_CAPTURE}; call autotune.prepare() before"
        )
    if (found := loading.load_on_card(choice, device)) is None:
        raise NotPrepared(choice.problem, has_library, "until there is memory to check it")
    if not isinstance(found, str):
        return found
    message = f"the kernel for {choice.problem} cannot run: {found}"
    if not has_library:
        raise RuntimeError(message)
    warnings.warn(f"using the library, because {message}", stacklevel=1)
    return None


def _may_use_library(
    problem: Problem, device: torch.device, use: str, has_call: bool | None = None
) -> bool:
    """The library picks its tiling by M, so a row's bits change with the batch."""
    if use == "kernel" or problem.batch_invariant:
        return False
    return has_library_call(problem, device.type) if has_call is None else has_call


def _choose(
    problem: Problem, device: torch.device, use: str, chip: str, has_library: bool
) -> Result | None:
    if has_library and (device.type, use) != ("cpu", "auto"):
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
    device, use = device_of(device), parse_use(use)
    chip = chip_of(device, chip)
    return load_all(list(dict.fromkeys(_problems(problems, chip))), device, use, chip)


def load_all(
    wanted: list[Problem], device: torch.device, use: str, chip: str, has_call: bool | None = None
) -> list[Problem]:
    if device.type == "npu":
        choices = {
            _choose(p, device, use, chip, _may_use_library(p, device, use, has_call))
            for p in wanted
        }
        with ThreadPoolExecutor(_COMPILERS) as threads:
            # Loading meets any fault again, and reports it.
            for choice in filter(None, choices - loading.on_card.keys()):
                threads.submit(loading.build, choice)
    loaded = []
    for problem in wanted:
        try:
            loaded += [problem] * bool(kernel_for(problem, device, use, chip, has_call))
        except NotPrepared as error:
            error.give_way()
    return loaded


def device_of(given: torch.device | str | int | None) -> torch.device:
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
    is_list = isinstance(given, Iterable) and not isinstance(given, Mapping)
    given = list(given) if is_list else [given]  # type: ignore[list-item]
    for problem in given:
        expect("problem", problem, Problem)
    # No call of `matmul` is one of the others.
    tight = (
        p for p in given if p.layout_c == "row" and p.ldc in (None, p.batch * (p.interleave_c or 0))
    )
    return (p for p in tight if not (p.accumulate or p.triangle))
