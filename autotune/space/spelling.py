"""Reads names and numbers the way people type them."""

import operator
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from autotune.errors import UserError

T = TypeVar("T")

SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True)
SWITCHES |= dict.fromkeys(("false", "no", "off", "0"), False)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest valid spelling, and all of them."""
    from difflib import get_close_matches  # only errors pay for the import

    by_folded = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word[:100].lower(), by_folded, n=1, cutoff=0.4)
    hint = f"did you mean {by_folded[nearest[0]]!r}? " if nearest else ""
    return f"{hint}Valid: {', '.join(by_folded.values())}"


def one_of(field: str, value: object, spellings: Mapping[str, T]) -> T:
    """The meaning of `value`, ignoring letter case and a `torch.` prefix."""
    # NumPy's scalar types are classes, so their str() is not their name.
    word = str(getattr(value, "__name__", value)).strip().lower().removeprefix("torch.")
    word = unicodedata.normalize("NFKC", word).replace("-", "_")  # as a Chinese keyboard types it
    if word not in spellings:
        names = dict.fromkeys(str(meaning).lower() for meaning in spellings.values())
        raise UserError(f"{field}: unknown value {value!r}; {did_you_mean(word, names)}")
    return spellings[word]


def whole_number(field: str, value: Any, low: int, high: int) -> int:
    """`value` as an int in [low, high]. Text may be decimal, hex or binary, with underscores."""
    try:
        if isinstance(value, bool):
            raise TypeError
        if isinstance(value, str):
            number = int(value, 10 if value.strip().isdigit() else 0)
        else:
            number = operator.index(value)
    except (TypeError, ValueError):
        raise UserError(f"{field}: expected a whole number, got {value!r}") from None
    if not low <= number <= high:
        raise UserError(f"{field}: {number} is outside {low}..{high}")
    return number


def switch(field: str, value: object) -> bool:
    return one_of(field, value, SWITCHES)
