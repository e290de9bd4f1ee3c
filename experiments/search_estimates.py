"""Estimates in place of trials, so that a search experiment validates only its winners."""

import json
import random
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path

from autotune.emulator.build import build_library
from autotune.home import digest
from autotune.model.constants import Constants
from autotune.runner.job import Outcome, Target
from autotune.runtime.emulated import trace_source
from autotune.space import DEFAULT_CHIP, Problem, find_chip

CHIP = find_chip(DEFAULT_CHIP)
LAPTOP = Target("emulator", CHIP.name, "emulator", constants=Constants().id)
CARD = Target("npu", CHIP.name, "simulated", device="npu")


def mistaken(constants: Constants) -> Constants:
    """What a card might turn out to be: each constant off by a factor of up to 1.5 either way."""
    rng = random.Random(0)
    moved = {name: value * 1.5 ** rng.uniform(-1, 1) for name, value in asdict(constants).items()}
    return replace(
        constants, **{name: value for name, value in moved.items() if not name.endswith("_share")}
    )


class Estimates:
    """Each text's time on both targets. The file lets a run that was stopped go on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._constants = {LAPTOP: Constants(), CARD: mistaken(Constants())}
        self._model = f"{build_library().stem} {LAPTOP.constants}"
        path.touch()
        self._known = dict(map(json.loads, path.read_text().splitlines()))

    def __call__(self, problem: Problem, text: str, target: Target) -> float:
        key = f"{self._model} {problem.m} {digest(text)}"
        if key not in self._known:
            trace = trace_source(problem, text, CHIP)
            self._known[key] = {
                each.backend: trace.estimate(CHIP, constants=constants).time_us
                for each, constants in self._constants.items()
            }
            with self._path.open("a") as file:
                file.write(json.dumps([key, self._known[key]]) + "\n")
        return float(self._known[key][target.backend])


class EstimatingPool:
    """As much of a Pool as exploring needs."""

    def __init__(self, estimates: Estimates, target: Target) -> None:
        self._estimates, self._target = estimates, target

    def trial(self, problem: Problem, text: str, _give_up_above_us: float) -> Future[Outcome]:
        done: Future[Outcome] = Future()
        done.set_result(Outcome(time_us=self._estimates(problem, text, self._target)))
        return done
