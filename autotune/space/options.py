"""A value that users set, declared once: its range, its help, and the ways that people type it.

Constructors, flags, config keys and the JSON Schema all follow from these declarations.
"""

import operator
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, cast

from autotune.errors import UserError

T = TypeVar("T")

SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True)
SWITCHES |= dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass
class Option:
    """Text, unless a subclass says more."""

    help: str
    default = cast(Any, MISSING)

    def field(self, default: Any = MISSING) -> Any:
        """A dataclass's field, which `options_of` finds again."""
        self.default = default
        return field(default=default, metadata={"option": self})

    def parse(self, name: str, value: Any) -> Any:
        """Raises a UserError that starts with `name`."""
        return value

    def describe(self) -> str:
        is_told = self.default in (MISSING, None, "") or self.default is False
        return self.help if is_told else f"{self.help} Default: {self.default}."


@dataclass
class Number(Option):
    low: int
    high: int

    def parse(self, name: str, value: Any) -> int:
        return whole_number(name, value, self.low, self.high)


@dataclass
class Real(Option):
    low: float
    high: float

    def parse(self, name: str, value: Any) -> float:
        try:
            number = float(str(value))
        except ValueError:
            raise UserError(f"{name}: expected a number, got {value!r}") from None
        if not self.low <= number <= self.high:
            raise UserError(f"{name}: {number:g} is outside {self.low:g}..{self.high:g}")
        return number


@dataclass
class Choice(Option):
    spellings: Mapping[str, Any]  # the meaning of each accepted word
    hint: str = ""  # follows a refusal

    def parse(self, name: str, value: Any) -> Any:
        return one_of(name, value, self.spellings, self.hint)

    def describe(self) -> str:
        names = dict.fromkeys(each for each in self.spellings.values() if isinstance(each, str))
        return super().describe() + (f" Values: {', '.join(names)}." if names else "")


def options_of(record: Any) -> dict[str, Any]:
    """A dataclass's declared fields, in order."""
    return {each.name: each.metadata["option"] for each in fields(record) if each.metadata}


def spelt(*plain: str, **others: str) -> dict[str, str]:
    """Spellings for a Choice: each name stands for itself, and so do the words given for it."""
    words = dict.fromkeys(plain, "") | others
    return {word: name for name, more in words.items() for word in (name, *more.split())}


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid spelling, and all of them."""
    from difflib import get_close_matches  # only errors pay for the import

    by_folded = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word[:100].lower(), by_folded, n=1, cutoff=0.4)
    hint = f"did you mean {by_folded[nearest[0]]!r}? " if nearest else ""
    return f"{hint}Valid: {', '.join(by_folded.values())}"


def one_of(name: str, value: object, spellings: Mapping[str, T], hint: str = "") -> T:
    """The meaning of `value`, ignoring letter case and a `torch.` prefix."""
    # NumPy's scalar types are classes, so their str() is not their name.
    word = str(getattr(value, "__name__", value)).strip().lower().removeprefix("torch.")
    word = unicodedata.normalize("NFKC", word).replace("-", "_")  # as a Chinese keyboard types it
    if word not in spellings:
        names = dict.fromkeys(str(meaning).lower() for meaning in spellings.values())
        raise UserError(f"{name}: unknown value {value!r}; {did_you_mean(word, names)}{hint}")
    return spellings[word]


def expect(name: str, value: object, kind: type) -> None:
    """For the arguments of public functions."""
    if not isinstance(value, kind):
        wanted = f"autotune.{kind.__name__}"
        cure = f"; pass {wanted}(**{name})" if isinstance(value, Mapping) else ""
        cure = f"; pass its .{name}" if hasattr(value, name) else cure
        raise UserError(f"{name}: expected an {wanted}, got {type(value).__name__}{cure}")


def whole_number(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an int in [low, high]. Text may be decimal, hex or binary, with underscores."""
    try:
        if isinstance(value, bool):
            raise TypeError
        if isinstance(value, str):
            number = int(value, 10 if value.strip().isdigit() else 0)
        else:
            number = operator.index(value)
    except (TypeError, ValueError):
        raise UserError(f"{name}: expected a whole number, got {value!r}") from None
    if not low <= number <= high:
        raise UserError(f"{name}: {number} is outside {low}..{high}")
    return number


def parse_devices(given: Iterable[int] | str | int) -> list[int]:
    """Each card once, in ascending order. An empty list leaves the choice open."""
    devices: set[int] = set()
    parts = (
        given
        if isinstance(given, Iterable) and not isinstance(given, str)
        else str(given).split(",")
    )
    for part in parts:
        ends = re.fullmatch(r"\s*([0-9]{1,3})\s*(?:-\s*([0-9]{1,3})\s*)?", str(part))
        if not ends or not (cards := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise UserError(f"devices: expected card numbers such as 0-3,6, got {given!r}")
        devices.update(cards)
    return sorted(devices)
