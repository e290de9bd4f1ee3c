"""The best time at each pair of values of two knobs."""

from bisect import bisect
from dataclasses import dataclass
from typing import NamedTuple

from autotune.report.tuned import Tuned, spell
from autotune.space.schedule import tile_knob
from autotune.tuning.record import Trial

MOST_VALUES = 9  # on one axis
SHADES = (1.02, 1.1, 1.25, 1.5, 2)  # times the fastest; past each, a cell is a shade paler


class Cell(NamedTuple):
    ratio: float | None  # to the fastest variant; None if every variant here failed
    has_winner: bool

    @property
    def shade(self) -> int:
        return bisect(SHADES, self.ratio or 0)


@dataclass(frozen=True)
class KnobAxis:
    knob: str
    values: list[str]
    left_out: int  # values that did worse than these


@dataclass(frozen=True)
class HeatMap:
    rows: KnobAxis
    columns: KnobAxis
    cells: dict[tuple[str, str], Cell]


def heat_map(tuned: Tuned, important: list[str]) -> HeatMap | None:
    """Over block_m and block_n. A user's kernel without those gets its most important knobs."""
    varied = [k for k in tuned.knobs if len({_value(each, k) for each in tuned.variants}) > 1]
    blocks = [knob for axis in "mn" if (knob := tile_knob(tuned.knobs, axis))]
    knobs = list(dict.fromkeys(blocks + important + varied))[:2]
    if len(knobs) < 2 or not tuned.passed:
        return None
    best_first, winner = tuned.passed + tuned.failed, tuned.winner
    fastest = best_first[0].time_us
    cells: dict[tuple[str, str], Cell] = {}
    for each in best_first:
        place = (_value(each, knobs[0]), _value(each, knobs[1]))
        cell = cells.setdefault(
            place, Cell(each.time_us / fastest if each.outcome.ok else None, False)
        )
        if each is winner:
            cells[place] = cell._replace(has_winner=True)
    return HeatMap(_side(knobs[0], best_first), _side(knobs[1], best_first), cells)


def _side(knob: str, best_first: list[Trial]) -> KnobAxis:
    values = {_value(each, knob): each.config.get(knob) for each in best_first}

    def numbers_first(text: str) -> tuple[bool, float, str]:
        value = values[text]
        return (False, value, text) if isinstance(value, int | float) else (True, 0, text)

    shown = sorted(list(values)[:MOST_VALUES], key=numbers_first)
    return KnobAxis(knob, shown, len(values) - len(shown))


def _value(trial: Trial, knob: str) -> str:
    return spell(trial.config[knob]) if knob in trial.config else "unset"
