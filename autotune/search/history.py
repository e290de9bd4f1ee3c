"""Picks from earlier searches those most like this one."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from autotune.search.lattice import is_number

History = Iterable[tuple[Any, Mapping[str, Any], float | None]]

_MOST_CONTEXTS = 6
_LABEL_GAP = 0.2  # small, since one shape's estimates differ from its measurements in many labels


class Past(NamedTuple):
    """The trials of one context, which share a time scale."""

    distance: float
    trials: list[tuple[Mapping[str, Any], float]]


def nearest_pasts(history: History, context: Any) -> list[Past]:
    groups = defaultdict(list)
    for other, config, time in history:
        groups[frozenset(_fields(other).items())].append((config, as_time(time)))
    here = _fields(context)
    pasts = [Past(_distance(here, dict(there)), trials) for there, trials in groups.items()]
    return sorted(pasts, key=lambda past: past.distance)[:_MOST_CONTEXTS]


def as_time(time: float | None) -> float:
    """A failure is infinitely slow, since Optuna's samplers learn nothing from a failed trial."""
    return float(time) if time is not None and time > 0 else math.inf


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


def _distance(here: dict[str, float | str], there: dict[str, float | str]) -> float:
    """Sizes differ by the log of their ratio, and anything else by a fixed gap."""
    gaps = []
    for name in here.keys() | there.keys():
        a, b = here.get(name), there.get(name)
        if isinstance(a, float) and isinstance(b, float) and a * b > 0:
            gaps.append(abs(math.log(a / b)))
        else:
            gaps.append(_LABEL_GAP * (a != b))
    return math.fsum(gaps)
