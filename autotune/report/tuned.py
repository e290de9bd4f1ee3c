"""What the record holds on each problem, and which problems a report covers."""

import json
from dataclasses import dataclass, replace
from functools import cached_property

from autotune.cache import Result
from autotune.config import Config, Entry, select
from autotune.errors import UserError
from autotune.home import home_dir
from autotune.space import CHIPS
from autotune.tuning.record import Study, Trial, read_record


@dataclass(frozen=True)
class Tuned:
    study: Study
    baseline: Trial | None
    trials: list[Trial]  # in the order in which they ended, without the baseline
    result: Result
    has_ended: bool  # if not, the result has no winner

    @property
    def variants(self) -> list[Trial]:
        return [self.baseline, *self.trials] if self.baseline else self.trials

    @cached_property
    def passed(self) -> list[Trial]:
        """The variants that have a time, fastest first."""
        return sorted(
            (each for each in self.variants if each.outcome.time_us), key=lambda each: each.time_us
        )

    @property
    def failed(self) -> list[Trial]:
        return [each for each in self.variants if not each.outcome.ok]

    @cached_property
    def numbers(self) -> dict[int, int]:
        """By id. Trials count from 1, and the baseline is 0."""
        return {each.id: n for n, each in enumerate(self.variants, 0 if self.baseline else 1)}

    @property
    def winner(self) -> Trial | None:
        return next((each for each in self.passed if each.id == self.result.winner), None)

    @cached_property
    def knobs(self) -> list[str]:
        """Of any variant: a user's space may have gained or lost some between searches."""
        return list(dict.fromkeys(knob for each in self.variants for knob in each.config))


def spell(value: object) -> str:
    """A knob's value as a config would have it. A user's knob may hold any JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_tuned(config: Config | None, filters: list[str]) -> list[Tuned]:
    """The config's problems, or all, narrowed by filters as `autotune search --only` takes them."""
    with read_record() as record:
        results = {study: record.result(study) for study in _studies(record.studies(), config)}
        entries = tuple(
            Entry(study.problem, names=ended.names if ended else ())
            for study, ended in results.items()
        )
        record_as_config = Config(name="the trial record", problems=entries)
        chosen = {entry.problem for entry in select(record_as_config, filters).problems}
        found = []
        for study, ended in results.items():
            if study.problem in chosen:
                variants = record.trials(study)
                baseline = next((each for each in variants if each.is_baseline), None)
                trials = [each for each in variants if not each.is_baseline]
                result = ended or study.result()
                if baseline and not result.baseline_us:  # its first timing will do
                    result = replace(result, baseline_us=baseline.outcome.time_us)
                found.append(Tuned(study, baseline, trials, result, bool(ended)))
    return found


def _studies(studies: list[Study], config: Config | None) -> list[Study]:
    if config:
        problems = {entry.problem for entry in config.problems}
        studies = [
            study
            for study in studies
            if study.problem in problems
            and study.kernel == config.kernel.name
            and (config.chip in (None, study.target.chip) or study.target.chip not in CHIPS)
        ]
    if not studies:
        what = f"no search of {config.name}" if config else "no search"
        raise UserError(f"{home_dir()} holds {what} yet; run `autotune search` first.")
    return studies
