"""Which knobs mattered: stepwise regression of log time on yes-or-no questions about knobs.

A search makes tens of trials over some twenty knobs, and moves several at once. So a question gets
credit only for what the earlier ones left unexplained, and is marked if chance might do as well.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autotune.report.tuned import spell
from autotune.space.schedule import Knobs

FEWEST_TRIALS = 8

_MOST_QUESTIONS = 6
_FILL_UP_TO = 3  # questions, with those that may be chance
_FEWEST_ON_A_SIDE = 3  # trials; fewer say more about themselves than about the knob
_MOST_CUTS = 32  # of one knob's values
_LEAST_SHARE = 0.02
_LEAST_SPREAD = 0.001  # of log times; below it they are all the same


@dataclass
class _Question:
    knob: str
    yes: str
    no: str
    answers: NDArray[np.bool_]
    twins: list[str] = field(default_factory=list)  # other knobs that part the trials alike


class Effect(NamedTuple):
    condition: str  # the faster side, such as "≥ 64"
    saving: float  # share of the time, with the other effects held fixed
    trials: int  # on that side
    is_clear: bool  # if not, it may be chance


@dataclass
class Importance:
    knob: str
    share: float = 0  # of the variance of log time
    effects: list[Effect] = field(default_factory=list)
    twins: list[str] = field(default_factory=list)  # may be the true cause instead

    @property
    def is_clear(self) -> bool:
        return any(effect.is_clear for effect in self.effects)


def rank_knobs(
    configs: Sequence[Knobs], times: Sequence[float], bits: dict[str, dict[int, str]]
) -> list[Importance]:
    """Largest share first. `bits` names the bits of each knob that is a mask."""
    logs = np.log(times)
    if len(logs) < FEWEST_TRIALS:
        return []
    # A few hopeless trials would otherwise be nearly all of the variance.
    low, high = np.quantile(logs, [0.25, 0.75])
    is_hopeless = logs > (limit := high + max(2 * (high - low), math.log(2)))
    if is_hopeless.sum() < _FEWEST_ON_A_SIDE:
        configs, logs = list(compress(configs, ~is_hopeless)), logs[~is_hopeless]
    if (logs := logs.clip(max=limit)).std() < _LEAST_SPREAD:
        return []
    questions = _questions(configs, bits)
    taken = list(_stepwise(questions, logs))
    clear = _count_clear([share for _, share in taken], len(logs), len(questions))
    taken = taken[: max(clear, _FILL_UP_TO)]
    design = np.column_stack([*(question.answers for question, _ in taken), np.ones(len(logs))])
    slopes, are_firm = _slopes(design, logs)
    found: dict[str, Importance] = {}
    for step, (question, share) in enumerate(taken):
        knob = found.setdefault(question.knob, Importance(question.knob))
        knob.share += share
        side = bool(slopes[step] < 0)
        saving, count = 1 - math.exp(-abs(slopes[step])), int((question.answers == side).sum())
        is_clear = step < clear and bool(are_firm[step])
        knob.effects.append(Effect(question.yes if side else question.no, saving, count, is_clear))
        knob.twins = list(dict.fromkeys(knob.twins + question.twins))
    return sorted(found.values(), key=lambda knob: -knob.share)


def _slopes(design: NDArray[Any], logs: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """And whether each keeps half of its size whichever single trial is left out."""
    inverse = np.linalg.pinv(design)
    slopes, slack = inverse @ logs, 1 - (design * inverse.T).sum(axis=1)
    shifts = inverse * (logs - design @ slopes) / slack.clip(1e-9)
    rests_on_one = (np.abs(inverse[:, slack < 1e-6]) > 1e-6).any(axis=1)
    return slopes, (np.abs(shifts).max(axis=1) < np.abs(slopes) / 2) & ~rests_on_one


def _stepwise(
    questions: list[_Question], logs: NDArray[np.float64]
) -> Iterator[tuple[_Question, float]]:
    """The most telling question at each step, with the share of the variance that it adds."""
    if not questions:
        return
    columns = np.array([question.answers for question in questions], float)
    columns -= columns.mean(axis=1, keepdims=True)
    rest = logs - logs.mean()
    rest /= np.linalg.norm(rest)
    for _ in range(min(_MOST_QUESTIONS, len(logs) // 4)):
        norms = (columns**2).sum(axis=1).clip(1e-9)
        shares = (columns @ rest) ** 2 / norms
        best = int(shares.argmax())
        if shares[best] < _LEAST_SHARE:
            return
        yield questions[best], float(shares[best])
        direction = columns[best] / math.sqrt(norms[best])
        rest -= direction * (direction @ rest)
        columns -= np.outer(columns @ direction, direction)


def _count_clear(shares: list[float], trials: int, questions: int) -> int:
    """How many steps beat chance, by the extended Bayesian information criterion, which charges
    each step for the number of questions that it had to pick from."""
    unexplained = (1 - np.cumsum([0, *shares])).clip(1e-9)
    steps = np.arange(len(unexplained))
    charge = math.log(trials) + 2 * math.log(max(questions, 1))
    return int(((trials - 1 - steps) * np.log(unexplained) + steps * charge).argmin())


def _questions(configs: Sequence[Knobs], bits: dict[str, dict[int, str]]) -> list[_Question]:
    """One for each way in which the knobs part the trials."""
    distinct: dict[bytes, _Question] = {}
    knobs = dict.fromkeys(knob for config in configs for knob in config)
    values = {knob: [config.get(knob) for config in configs] for knob in knobs}
    # Of twins, the knob with the fewest values gets the credit: it is least likely to fit by luck.
    for knob in sorted(knobs, key=lambda knob: len(set(map(repr, values[knob])))):
        for question in _about(knob, values[knob], bits.get(knob)):
            answers = question.answers
            if _FEWEST_ON_A_SIDE <= answers.sum() <= len(answers) - _FEWEST_ON_A_SIDE:
                first = distinct.setdefault((answers ^ answers[0]).tobytes(), question)
                if first.knob != knob:
                    first.twins.append(knob)
    return list(distinct.values())


def _about(knob: str, values: list[Any], bits: dict[int, str] | None) -> Iterator[_Question]:
    if bits:
        for bit, name in bits.items():
            is_set = np.array([bool(value & bit) for value in values])
            yield _Question(knob, f"with {name}", f"without {name}", is_set)
    elif all(type(value) in (int, float) for value in values):
        levels, numbers = sorted(set(values)), np.array(values, float)
        for cut in range(1, len(levels), math.ceil(len(levels) / _MOST_CUTS)):
            above = f"{'=' if cut == len(levels) - 1 else '≥'} {levels[cut]}"
            below = f"{'=' if cut == 1 else '≤'} {levels[cut - 1]}"
            yield _Question(knob, above, below, numbers >= float(levels[cut]))
    else:
        texts = np.array([spell(value) for value in values], object)
        words = list(dict.fromkeys(texts))
        for word in words:
            other = f"= {words[word == words[0]]}" if len(words) == 2 else f"≠ {word}"
            yield _Question(knob, f"= {word}", other, texts == word)
