"""What the record holds on each problem, and which problems a report covers."""

import json
from dataclasses import replace

from autotune.cache import Result
from autotune.config import Config, Entry, select
from autotune.errors import UserError
from autotune.home import home_dir
from autotune.space.chip import known_chip
from autotune.space.listing import Use
from autotune.tuning.record import Listing, Study, Trial, read_record


class Tuned:
    def __init__(self, study: Study, recorded: list[Trial], ended: Result | None) -> None:
        self.study, self.has_ended = study, bool(ended)
        # By name, all problems of each config that lists this one.
        self.configs: dict[str, tuple[Entry, ...]] = {study.name: ()}
        baseline = next((each for each in recorded if each.is_baseline), None)
        self.trials = [each for each in recorded if not each.is_baseline]  # as they ended
        self.variants = [baseline, *self.trials] if baseline else self.trials
        # By id. Trials count from 1, and the baseline is 0.
        self.numbers = {each.id: n for n, each in enumerate(self.variants, 0 if baseline else 1)}
        # Of any variant: a user's space may have gained or lost some between searches.
        self.knobs = list(dict.fromkeys(knob for each in self.variants for knob in each.config))

        timed = (each for each in self.variants if each.outcome.time_us)
        self.passed = sorted(timed, key=lambda each: each.time_us)
        self.failed = [each for each in self.variants if not each.outcome.ok]
        self.result = ended or study.result()  # which has no winner
        if baseline and not self.result.baseline_us:  # its first timing will do
            self.result = replace(self.result, baseline_us=baseline.outcome.time_us)
        self.winner = next((each for each in self.passed if each.id == self.result.winner), None)

    def by_winner(self, results: dict[str, Result]) -> list["Tuned"]:
        """Itself, and a copy for each config whose own search ended with another winner."""
        copies = []
        for name, own in results.items():
            still_passes = own.winner in (None, *(each.id for each in self.passed))
            if name in self.configs and own.winner != self.result.winner and still_passes:
                copies.append(copy := Tuned(replace(self.study, name=name), self.variants, own))
                copy.configs = {name: self.configs.pop(name)}
        return [self] * bool(self.configs) + copies


def spell(value: object) -> str:
    """A knob's value as a config would have it. A user's knob may hold any JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_tuned(config: Config | None, filters: list[str]) -> list[Tuned]:
    """The config's problems, or all, narrowed by filters as `autotune search --only` takes them."""
    with read_record() as record:
        found = [
            Tuned(study, record.trials(study), record.result(study))
            for study in _studies(record.studies(), config)
        ]
        listings = record.listings()
        results = {tuned: record.results(tuned.study) for tuned in found}
    if config:
        targets = {tuned.study.target for tuned in found}
        listings = [Listing(config.name, x, config.kernel.name, config.problems) for x in targets]
    entries = []
    for listing in listings:
        by_problem = {entry.problem: entry for entry in listing.entries}
        for tuned in found:
            study = tuned.study
            if study.problem in by_problem and (study.target, study.kernel) == listing[1:3]:
                tuned.configs = ({} if config else tuned.configs) | {listing.name: listing.entries}
                entries.append(by_problem[study.problem])
    entries += [Entry(x.study.problem, tuple(map(Use, x.result.names))) for x in found]
    record_as_config = Config(name="the trial record", problems=tuple(entries))
    chosen = {entry.problem for entry in select(record_as_config, filters).problems}
    kept = (tuned for tuned in found if tuned.study.problem in chosen)
    return [each for tuned in kept for each in tuned.by_winner(results[tuned])]


def _is_for(config: Config, device: str) -> bool:
    chip = known_chip(device)
    return not chip or config.chip in (None, chip.name, chip.whole_name)


def _studies(studies: list[Study], config: Config | None) -> list[Study]:
    if config:
        problems = {entry.problem for entry in config.problems}
        studies = [
            study
            for study in studies
            if study.problem in problems
            and study.kernel == config.kernel.name
            and _is_for(config, study.target.chip)
        ]
    if not studies:
        what = f"no search of {config.name}" if config else "no search"
        raise UserError(f"{home_dir()} holds {what} yet; run `autotune search` first.")
    return studies
