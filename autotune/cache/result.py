"""The one record of what a search found, and its form in a winner's file."""

import json
import re
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from types import NoneType
from typing import Any
from zlib import crc32

from autotune.errors import UserError
from autotune.kernels import Kernel, kernel_named
from autotune.space import Problem
from autotune.space.chip import L2
from autotune.space.problem import LOAD
from autotune.space.schedule import Knobs
from autotune.version import GENERATOR

FORMAT = 1
EMULATOR = "emulator"  # the toolchain of every estimate
NOISE = 0.03  # on an H100 the library, timed in turns with itself, differed by up to 2%

_NUMBER_OR_NULL = (float, int, NoneType)
_STORED_TYPES: dict[str, tuple[type, ...]] = {
    "problem": (dict,),
    "chip": (str,),
    "kernel": (str, NoneType),
    "toolchain": (str,),
    "generator": (int, str),
    "schedule": (dict,),
    "origin": (str,),
    "l2": (str,),
    "time_us": (float, int),
    "spread": _NUMBER_OR_NULL,
    "baseline_us": _NUMBER_OR_NULL,
    "library_us": _NUMBER_OR_NULL,
    "library_estimate_us": _NUMBER_OR_NULL,
    "constants": (str, NoneType),  # absent from the first release's files
    "include": (list, NoneType),  # only for a user's Ascend C
    "source": (list,),
}
GAIN_KEYS = ("library_estimate_us", "estimated_gain")
_SEARCH_KEYS = (
    *("problem", "names", "chip", "schedule", "origin", "time_us", "spread", "baseline_us"),
    *("roofline_us", "library_us", "profiled_us", "trials", "new_trials", "notes"),
    *GAIN_KEYS,
)


@dataclass(frozen=True)
class Result:
    """The first five fields are the key, and a winner is a result in the cache.

    `schedule` and `time_us` are None if no valid kernel was found; `notes` then say why.
    """

    problem: Problem
    chip: str  # for a user's kernel, the name of any torch device
    kernel: str | None = None  # with `generator`, a Kernel's name and version
    toolchain: str = EMULATOR
    generator: int | str = GENERATOR

    _: KW_ONLY
    config: Knobs | None = field(default=None, hash=False)
    origin: str  # measured | estimated | untimed; untuned for the analytic pick
    l2: str = "cold"
    constants: str | None = None  # the id of the timing model's constants, in an estimate
    time_us: float | None = None  # on a card, it and the next three come from the re-timing
    spread: float | None = None
    baseline_us: float | None = None
    library_us: float | None = None
    library_estimate_us: float | None = None  # beside an estimate, from the same model
    source: str = ""  # anyone may have edited a stored one: run only `safe_source(winner)`
    include: tuple[str, ...] = ()  # where the headers of a user's Ascend C were looked for

    # The cache does not keep the rest.
    roofline_us: float | None = None
    names: tuple[str, ...] = ()  # what the config calls the problem
    profiled_us: float | None = None  # the library's time in the profile that the config came from
    notes: tuple[str, ...] = ()
    trials: int = 0  # in the configured space, from this run and earlier ones
    new_trials: int = 0
    winner: int | None = None  # its trial's id in the record
    finalists: tuple[int, ...] = ()

    @property
    def kind(self) -> Kernel:
        return kernel_named(self.kernel)

    @property
    def schedule(self) -> Any:
        """A Schedule, or the keywords of a user's kernel."""
        return None if self.config is None else self.kind.schedule(self.config)

    @property
    def description(self) -> str:
        return "no valid kernel" if self.config is None else self.kind.describe(self.config)

    @property
    def is_measured(self) -> bool:
        return self.origin == "measured"

    @property
    def baselines(self) -> dict[str, float]:
        """The times, where known, that it is compared with."""
        times = {name: vars(self)[f"{name}_us"] for name in ("baseline", "library", "roofline")}
        times["library estimate"] = self.library_estimate_us
        return {name: time_us for name, time_us in times.items() if time_us}

    @property
    def ratios(self) -> dict[str, float]:
        """Each of those over its own time. A tie with the library, within the noise, is 1."""
        own = self.time_us
        found = {name: time_us / own for name, time_us in self.baselines.items()} if own else {}
        if "library" in found and abs(found["library"] - 1) <= max(NOISE, (self.spread or 0) / 2):
            found["library"] = 1
        return found

    @property
    def estimated_gain(self) -> float | None:
        """Over the vendor's library. It is no reason to run our kernel in the library's place."""
        return self.ratios.get("library estimate")

    @property
    def family(self) -> str:
        """What the file names share of winners that differ only in M, load and versions."""
        problem = self.problem
        fields = {name: value for name, value in problem.to_dict().items() if name not in LOAD}
        rest = _checksum([fields | {"m": None}, self.chip, self.kernel])
        return f"x{problem.n}x{problem.k}-{problem.dtype}-{_plain(self.chip)}-{rest}-"

    @property
    def file_name(self) -> str:
        # A user's kernel has a list of packages for a toolchain, which is too long for a name.
        toolchain = (_plain if self.kind.is_generated else _checksum)(self.toolchain)
        load = f"{_checksum(self.problem.load)}-" if self.problem.load else ""
        return f"{self.problem.m}{self.family}{load}{toolchain}-g{_plain(self.generator)}.json"

    def to_dict(self) -> dict[str, Any]:
        """As `autotune search --json` prints it; for a winner from the cache, as its file does."""
        return self.to_file() if self.time_us and self.winner is None else self.pick(_SEARCH_KEYS)

    def pick(self, keys: Iterable[str]) -> dict[str, Any]:
        values = vars(self) | {"problem": self.problem.to_dict(), "schedule": self.config}
        values["estimated_gain"] = self.estimated_gain
        return {key: values[key] for key in keys}

    def to_file(self) -> dict[str, Any]:
        lines = self.source.split("\n")  # so that a diff shows the lines that changed
        stored = self.pick(name for name in _STORED_TYPES if name != "include")
        include = {"include": list(self.include)} if self.include else {}
        return {"format": FORMAT} | stored | {"source": lines} | include

    @staticmethod
    def from_file(stored: Any) -> "Result":
        """Raises a UserError unless `stored` is a winner that this version can use."""
        check_format(stored)
        values: dict[str, Any] = {name: stored.get(name) for name in _STORED_TYPES}
        _check_values(values)
        try:
            values["problem"] = problem = Problem(**stored["problem"])
            values["source"] = "\n".join(stored["source"])
            values["include"] = tuple(map(str, values["include"] or ()))
            kind = kernel_named(values["kernel"])
            values["config"] = kind.checked(problem, values.pop("schedule"), values["chip"])
        except TypeError as error:  # a keyword is missing or unknown
            raise UserError(error) from None
        return Result(**values)


def _check_values(values: dict[str, Any]) -> None:
    for name, value in values.items():
        if type(value) not in (kinds := _STORED_TYPES[name]):
            raise UserError(f"{name}: expected {kinds[0].__name__}, got {value!r:.40}")
        if name.endswith("_us") and value is not None and not 0 < value < 1e15:
            raise UserError(f"{name}: {value} is not a time")
    for name, known in (("origin", ("measured", "estimated")), ("l2", L2.spellings)):
        if values[name] not in known:
            raise UserError(f"{name}: {values[name]!r} is neither {' nor '.join(known)}")


def check_format(stored: Any) -> None:
    if not isinstance(stored, dict) or type(stored.get("format")) is not int:
        raise UserError("it is not a file of stored winners")
    if stored["format"] > FORMAT:
        raise UserError(f"it has format {stored['format']}; upgrade ascend-autotune to read it")


def _checksum(value: object) -> str:
    return f"{crc32(json.dumps(value, sort_keys=True).encode()):08x}"


def _plain(text: object) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "_", str(text))[:60]
