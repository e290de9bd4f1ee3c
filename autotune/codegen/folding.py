"""Breaks long lines of C++, as far outside their brackets as fits."""

from dataclasses import dataclass

WIDTH = 100
MAX_HANG = 24  # a bracket further right than this would leave its arguments too little room
OPERATORS = (" +", " -", " ?", " :", "&&", " =")


@dataclass(frozen=True)
class Gap:
    """A space at which the line may break."""

    index: int
    brackets: tuple[int, ...]  # where the text inside each enclosing bracket starts
    follows_comma: bool


def fold(line: str) -> str:
    if len(line) <= WIDTH or "//" in line:
        return line
    margin = len(line) - len(line.lstrip())
    gaps, lines = _gaps(line), []
    columns: dict[int, int] = {}
    start, indent = margin, margin
    while indent + len(line) - start > WIDTH:
        fitting = [gap for gap in gaps if start < gap.index <= start + WIDTH - indent]
        if not fitting:
            break
        gap = max(fitting, key=lambda gap: (-len(gap.brackets), gap.follows_comma, gap.index))
        lines.append(" " * indent + line[start : gap.index])
        columns |= {at: indent + at - start for at in gap.brackets if at > start}
        start, indent = gap.index + 1, columns[gap.brackets[-1]] if gap.brackets else WIDTH
        if indent > margin + MAX_HANG:
            indent = margin + 8 * max(len(gap.brackets), 1)
    return "\n".join([*lines, " " * indent + line[start:]])


def _gaps(line: str) -> list[Gap]:
    gaps: list[Gap] = []
    brackets: list[int] = []
    for index, character in enumerate(line):
        before = line[max(index - 2, 0) : index]
        if character in "([":
            brackets.append(index + 1)
        elif character in ")]":
            brackets.pop()
        elif character == " " and (before in OPERATORS or (brackets and before.endswith(","))):
            gaps.append(Gap(index, tuple(brackets), before.endswith(",")))
    return gaps
