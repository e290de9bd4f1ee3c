"""A tuned kernel with its key, and its stored form."""

import json
import math
import os
import re
from dataclasses import dataclass, fields
from types import NoneType
from typing import Any
from zlib import crc32

from autotune.errors import UserError
from autotune.space import Problem, Schedule, find_chip
from autotune.space.legality import check
from autotune.version import GENERATOR

FORMAT = 1
EMULATOR = "emulator"  # the toolchain of every estimate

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
    "source": (list,),
}


@dataclass(frozen=True, kw_only=True)
class Winner:
    """The first five fields are the key. One file holds one key."""

    problem: Problem
    chip: str  # for a user's kernel, the name of any torch device
    kernel: str | None = None  # a user's kernel, as `kernel_key` gives it
    toolchain: str = EMULATOR
    generator: int | str = GENERATOR  # for a user's kernel, as `kernel_key` gives it

    config: dict[str, Any]  # Schedule.to_dict(), or the keywords of a user's kernel
    origin: str  # measured | estimated
    l2: str = "cold"
    time_us: float
    spread: float | None = None
    baseline_us: float | None = None
    library_us: float | None = None
    source: str = ""  # as stored, so anyone may have edited it: run only `safe_source(winner)`

    def __post_init__(self) -> None:
        if self.origin not in ("measured", "estimated"):
            raise UserError(f"origin: {self.origin!r} is neither measured nor estimated")
        if self.l2 not in ("cold", "warm"):
            raise UserError(f"l2: {self.l2!r} is neither cold nor warm")
        for name in ("time_us", "baseline_us", "library_us"):
            time = getattr(self, name)
            if (time is not None or name == "time_us") and not 0 < time < math.inf:
                raise UserError(f"{name}: {time} is not a time")

    @property
    def schedule(self) -> Schedule:
        if self.kernel:
            raise UserError(f"{self.kernel} has keywords of its own, not a Schedule")
        return Schedule(**self.config)

    @property
    def is_measured(self) -> bool:
        return self.origin == "measured"

    @property
    def family(self) -> str:
        return family_tag(self.problem, self.chip, self.kernel)

    @property
    def file_name(self) -> str:
        # A user's kernel has a list of packages for a toolchain, which is too long for a name.
        toolchain = _checksum(self.toolchain) if self.kernel else _plain(self.toolchain)
        return f"{self.problem.m}{self.family}{toolchain}-g{_plain(self.generator)}.json"

    def to_dict(self) -> dict[str, Any]:
        stored = {field.name: getattr(self, field.name) for field in fields(self)}
        stored["problem"] = self.problem.to_dict()
        stored["source"] = self.source.split("\n")  # so that a diff shows the lines that changed
        return {"format": FORMAT} | {
            "schedule" if name == "config" else name: value for name, value in stored.items()
        }

    @staticmethod
    def from_dict(stored: Any) -> "Winner":
        """Raises ValueError unless `stored` is a winner that this version can use."""
        check_format(stored)
        for name, kinds in _STORED_TYPES.items():
            if type(stored.get(name)) not in kinds:
                raise UserError(
                    f"{name}: expected {kinds[0].__name__}, got {stored.get(name)!r:.40}"
                )
        values: dict[str, Any] = {name: stored.get(name) for name in _STORED_TYPES}
        try:
            values["problem"] = problem = Problem(**stored["problem"])
            values["source"] = "\n".join(stored["source"])
            values["config"] = values.pop("schedule")
            if not values["kernel"]:
                schedule = Schedule(**stored["schedule"])
                check(problem, schedule, find_chip(stored["chip"]))
                values["config"] = schedule.to_dict()
        except TypeError as error:  # a keyword is missing or unknown
            raise UserError(error) from None
        return Winner(**values)


def check_format(stored: Any) -> None:
    if not isinstance(stored, dict) or type(stored.get("format")) is not int:
        raise UserError("it is not a file of stored winners")
    if stored["format"] > FORMAT:
        raise UserError(f"it has format {stored['format']}; upgrade ascend-autotune to read it")


def kernel_key(file: os.PathLike[str], function: str) -> tuple[str, str]:
    """`kernel` and `generator` of a user's kernel. They survive moving the file, not edits."""
    with open(file, encoding="utf-8-sig") as text:
        return f"{os.path.basename(file)}:{function}", digest(text.read())[:8]


def family_tag(problem: Problem, chip: str, kernel: str | None) -> str:
    """The part of a file name shared by the winners that differ only in M and versions."""
    family = _checksum([problem.to_dict() | {"m": None}, chip, kernel])
    return f"x{problem.n}x{problem.k}-{problem.dtype}-{_plain(chip)}-{family}-"


def digest(value: object) -> str:
    from hashlib import sha256  # loading OpenSSL would be a tenth of a first hit

    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _checksum(value: object) -> str:
    return f"{crc32(json.dumps(value, sort_keys=True).encode()):08x}"


def _plain(text: object) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "_", str(text))[:60]
