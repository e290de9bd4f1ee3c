"""Lays out one statement over as many lines as it needs, breaking as far outside as fits."""

from collections.abc import Sequence
from itertools import takewhile

WIDTH = 100
INDENT = "    "
_MAX_HANG = 24  # a bracket further right than this would leave its arguments too little room

# A tuple is a group, whose later lines start under its first. GAP is a space or a new line, and
# SOFT_GAP is nothing or a new line.
Text = str | tuple["Text", ...]
GAP, SOFT_GAP = " ", ""


def call_of(name: str, arguments: Sequence[Text]) -> Text:
    separated = [part for argument in arguments for part in (",", GAP, argument)]
    return f"{name}(", (SOFT_GAP, *separated[2:]), ")"


def lay_out(text: Text, depth: int) -> list[str]:
    margin = len(INDENT) * depth
    lines = [" " * margin]

    def place(text: Text, after: int, outer: int) -> None:
        """`after` characters must follow on the line where it ends."""
        start, whole = len(lines[-1]), _flat(text)
        if isinstance(text, str) or start + len(whole) + after <= WIDTH:
            lines[-1] += whole
            return
        indent = start
        if not margin < start <= margin + _MAX_HANG:
            indent = outer + 2 * len(INDENT) * (GAP in text or SOFT_GAP in text)
        for index, part in enumerate(text):
            joined = tuple(takewhile(lambda each: each not in (GAP, SOFT_GAP), text[index + 1 :]))
            rest = len(_flat(joined)) + after * (index + 1 + len(joined) == len(text))
            if part not in (GAP, SOFT_GAP):
                place(part, rest, indent if GAP in text else outer)
            elif len(lines[-1]) + len(part) + rest > WIDTH and indent < len(lines[-1]):
                lines.append(" " * indent)
            else:
                lines[-1] += _flat(part)

    place(text, 0, margin)
    return lines


def _flat(text: Text) -> str:
    return text if isinstance(text, str) else "".join(map(_flat, text))
