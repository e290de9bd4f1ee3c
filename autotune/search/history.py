"""Picks from earlier searches those most like this one."""

import dataclasses
import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from autotune.search.knob import is_number

History = Iterable[tuple[Any, Mapping[str, Any], float | None]]

CONTEXTS = 6  # that a search learns from
_LABEL_GAP = 0.2  # small, since one shape's estimates differ from its measurements in many labels


class Past(NamedTuple):
    """The trials of one context, which share a time scale."""

    context: Any
    distance: float
    trials: list[tuple[Mapping[str, Any], float]]


def nearest_pasts(history: History, context: Any) -> list[Past]:
    pasts: dict[Hashable, Past] = {}
    for entry in history:
        if len(entry) != 3 or not isinstance(entry[1], Mapping):
            raise ValueError(f"history holds (context, {{knob: value}}, time), not {entry!r}.")
        other, config, time = entry
        if (key := frozenset(_fields(other).items())) not in pasts:
            pasts[key] = Past(other, distance(context, other), [])
        pasts[key].trials.append((config, as_time(time)))
    return sorted(pasts.values(), key=lambda past: past.distance)[:CONTEXTS]


def as_time(result: Any) -> float:
    """A failure is infinitely slow, since Optuna's samplers learn nothing from a failed trial."""
    try:
        time = float(result)
    except (TypeError, ValueError, OverflowError):
        return math.inf
    return time if time > 0 else math.inf


def _fields(context: Any, path: str = "") -> dict[str, float | str]:
    """Any context as flat numbers and labels."""
    if dataclasses.is_dataclass(context):
        context = {each.name: getattr(context, each.name) for each in dataclasses.fields(context)}
    if isinstance(context, Iterable) and not isinstance(context, str | bytes | Mapping):
        context = dict(enumerate(context))
    if not isinstance(context, Mapping):
        return {path: float(context) if is_number(context) else repr(context)}
    parts = (_fields(value, f"{path}/{name}") for name, value in context.items())
    return {name: value for part in parts for name, value in part.items()}


def distance(one: Any, other: Any) -> float:
    """Sizes differ by the log of their ratio, and anything else by a fixed gap."""
    here, there = _fields(one), _fields(other)
    gaps = []
    for name in here.keys() | there.keys():
        a, b = here.get(name), there.get(name)
        if isinstance(a, float) and isinstance(b, float) and a * b > 0:
            gaps.append(abs(math.log(abs(a)) - math.log(abs(b))))
        else:
            gaps.append(_LABEL_GAP * (a != b))
    return math.fsum(gaps)
