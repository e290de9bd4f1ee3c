"""The variants of one problem: generated kernels, or a user's kernel under each of its configs."""

import os
from dataclasses import dataclass
from threading import Semaphore
from typing import Any, Protocol

from autotune import codegen
from autotune.cache import kernel_key
from autotune.cache.winner import digest
from autotune.config import Config, KernelFile
from autotune.runner.job import UserKernel, Variant
from autotune.space import Problem, Schedule, find_chip, rule_names
from autotune.space.knobs import Space
from autotune.space.legality import Illegal, check
from autotune.space.ranking import analytic_us, shortlist
from autotune.tuning.record import Knobs, Study
from autotune.version import GENERATOR

SHORTLIST = 32

_generators = Semaphore(min(8, os.cpu_count() or 1))  # each call under way takes a TVM process


@dataclass(frozen=True)
class Built:
    variant: Variant
    digest: str  # equal for configs that are one variant
    source: str


class Variants(Protocol):
    kernel: str | None  # with `generator`, the part of a winner's key that names the code
    generator: int | str
    knobs: dict[str, list[Any]]
    baseline: Knobs | None

    def contains(self, config: Knobs) -> bool:
        """Whether the configured space holds this config, and it is legal."""

    def build(self, config: Knobs) -> Built: ...

    def for_sampler(self, config: Knobs) -> Knobs:
        """The same variant, in the values that `knobs` uses for it."""

    def guidance(self) -> dict[str, Any]:
        """What is known before any trial, as keywords of `Search`."""

    def name_bits(self, mask: int) -> str: ...

    def ruled_out(self, nothing_fits: bool) -> list[str]:
        """Sentences on the parts of the configured space that can never run."""


def variants_of(config: Config, problem: Problem, chip: str) -> Variants:
    if config.kernel:
        return UserVariants(config.kernel, config.space)
    return GeneratedVariants(problem, chip, config.space)


def mask_knobs(config: Knobs) -> list[str]:
    return [
        name
        for name, value in config.items()
        if "mask" in name.lower() and type(value) is int and value >= 0
    ]


def _analytic_us(study: Study, config: Knobs) -> float:
    return analytic_us(study.problem, Schedule(**config), study.target.chip)


class GeneratedVariants:
    def __init__(self, problem: Problem, chip: str, listed: dict[str, list[Any]]) -> None:
        self.kernel: str | None = None
        self.generator: int | str = GENERATOR
        self._problem, self._chip, self._listed = problem, find_chip(chip), listed
        self.space = Space(problem, self._chip, listed)
        self.knobs = self.space.knobs
        self.baseline = self._vendor_default()

    def _vendor_default(self) -> Knobs | None:
        schedule = Schedule.vendor_default(self._problem)
        try:
            check(self._problem, schedule, self._chip)
        except Illegal:
            return None
        return schedule.to_dict()

    def contains(self, config: Knobs) -> bool:
        return self.space.contains(Schedule(**config))

    def build(self, config: Knobs) -> Built:
        with _generators:
            text = codegen.generate(self._problem, Schedule(**config), self._chip)
        return Built(text, digest(text), text)

    def for_sampler(self, config: Knobs) -> Knobs:
        is_listed = config["cores"] or 0 in self.knobs["cores"]
        return config if is_listed else config | {"cores": self._chip.cores}

    def guidance(self) -> dict[str, Any]:
        return {
            "legal": self.space.legal,
            "key": self.space.key,
            "prior": _analytic_us,
            "starts": [schedule.to_dict() for schedule in shortlist(self.space, SHORTLIST)],
        }

    def name_bits(self, mask: int) -> str:
        return " + ".join(rule_names(mask))

    def ruled_out(self, nothing_fits: bool) -> list[str]:
        if not self._listed:
            return []
        survey = self.space.survey()
        if nothing_fits:
            return [
                f"{count} rejected for {kind}, as in: {example}"
                for kind, (count, example) in survey.rejections.items()
            ]
        return [
            f"{knob}={value} never fits and was dropped: {reason}"
            for knob, reasons in survey.dropped.items()
            for value, reason in reasons.items()
            if knob in self._listed
        ]


class UserVariants:
    def __init__(self, kernel: KernelFile, knobs: dict[str, list[Any]]) -> None:
        self.kernel: str | None
        self.generator: int | str
        self.kernel, self.generator = kernel_key(kernel.file, kernel.function)
        self.knobs = knobs
        self.baseline: Knobs | None = None
        self._file, self._function = kernel.file, kernel.function
        self._source = kernel.file.read_text(encoding="utf-8-sig")

    def contains(self, config: Knobs) -> bool:
        return config.keys() == self.knobs.keys() and all(
            value in self.knobs[name] for name, value in config.items()
        )

    def build(self, config: Knobs) -> Built:
        return Built(UserKernel(self._file, self._function, config), digest(config), self._source)

    def for_sampler(self, config: Knobs) -> Knobs:
        return config

    def guidance(self) -> dict[str, Any]:
        return {}

    def name_bits(self, mask: int) -> str:
        return " + ".join(f"bit {1 << bit}" for bit in range(mask.bit_length()) if mask >> bit & 1)

    def ruled_out(self, nothing_fits: bool) -> list[str]:
        return []
