"""What the record holds on each problem, and which problems a report covers."""

import json
from dataclasses import dataclass
from functools import cached_property

from autotune.cache import kernel_key
from autotune.config import Config, Entry, select
from autotune.errors import UserError
from autotune.home import home_dir
from autotune.tuning.record import Study, Trial, Verdict, read_record
from autotune.tuning.result import roofline_for


@dataclass(frozen=True)
class Tuned:
    study: Study
    baseline: Trial | None
    trials: list[Trial]  # in the order in which they ended, without the baseline
    verdict: Verdict
    has_ended: bool  # if not, the verdict is empty

    @property
    def variants(self) -> list[Trial]:
        return [self.baseline, *self.trials] if self.baseline else self.trials

    @cached_property
    def passed(self) -> list[Trial]:
        """The variants that have a time, fastest first."""
        return sorted((each for each in self.variants if each.outcome.time_us), key=time_of)

    @property
    def failed(self) -> list[Trial]:
        return [each for each in self.variants if not each.outcome.ok]

    @cached_property
    def numbers(self) -> dict[int, int]:
        """By id. Trials count from 1, and the baseline is 0."""
        return {each.id: n for n, each in enumerate(self.variants, 0 if self.baseline else 1)}

    @property
    def winner(self) -> Trial | None:
        return next((each for each in self.passed if each.id == self.verdict.winner), None)

    @cached_property
    def knobs(self) -> list[str]:
        """Of any variant: a user's space may have gained or lost some between searches."""
        return list(dict.fromkeys(knob for each in self.variants for knob in each.config))

    @cached_property
    def roofline_us(self) -> float | None:
        return self.verdict.roofline_us or roofline_for(self.study)

    @property
    def yardsticks(self) -> dict[str, float]:
        """The times, where known, that a winner is compared with."""
        first_timing = self.baseline.outcome.time_us if self.baseline else None
        times = {
            "baseline": self.verdict.baseline_us or first_timing,
            "library": self.verdict.library_us,
            "roofline": self.roofline_us,
        }
        return {name: time_us for name, time_us in times.items() if time_us}

    @property
    def ratios(self) -> dict[str, float]:
        """Each yardstick's time over the winner's."""
        won = self.verdict.time_us
        return {name: time_us / won for name, time_us in self.yardsticks.items()} if won else {}


def time_of(passed: Trial) -> float:
    assert passed.outcome.time_us
    return passed.outcome.time_us


def spell(value: object) -> str:
    """A knob's value as a config would have it. A user's knob may hold any JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_tuned(config: Config | None, filters: list[str]) -> list[Tuned]:
    """The config's problems, or all, narrowed by filters as `autotune search --only` takes them."""
    with read_record() as record:
        verdicts = {study: record.verdict(study) for study in _studies(record.studies(), config)}
        entries = tuple(
            Entry(study.problem, names=verdict.names if verdict else ())
            for study, verdict in verdicts.items()
        )
        record_as_config = Config(name="the trial record", problems=entries)
        chosen = {entry.problem for entry in select(record_as_config, filters).problems}
        found = []
        for study, verdict in verdicts.items():
            if study.problem in chosen:
                variants = record.trials(study)
                baseline = next((each for each in variants if each.is_baseline), None)
                trials = [each for each in variants if not each.is_baseline]
                found.append(Tuned(study, baseline, trials, verdict or Verdict(), bool(verdict)))
    return found


def _studies(studies: list[Study], config: Config | None) -> list[Study]:
    if config:
        problems = {entry.problem for entry in config.problems}
        kernel = config.kernel and kernel_key(config.kernel.file, config.kernel.function)[0]
        studies = [
            study
            for study in studies
            if study.problem in problems
            and study.kernel == kernel
            and (kernel or config.chip in (None, study.target.chip))
        ]
    if not studies:
        what = f"no search of {config.name}" if config else "no search"
        raise UserError(f"{home_dir()} holds {what} yet; run `autotune search` first.")
    return studies
