"""What a user should know about a problem's result besides its time."""

from collections import Counter, defaultdict
from concurrent.futures import CancelledError
from contextlib import suppress

from autotune.cache import Result
from autotune.home import digest
from autotune.space.schedule import Knobs, mask_knobs
from autotune.tuning.record import Trial
from autotune.tuning.task import Task

_Binaries = list[tuple[Knobs, str]]  # configs, each with the hash of what it compiled to


def notes_on(task: Task, result: Result) -> list[str]:
    trials = task.trials_in_space()
    nothing_fits = not trials and not task.stop.done()
    notes = ["No schedule in the space fits."] if nothing_fits else []
    if task.stop.done():
        notes.append("The search was stopped; run it again to go on.")
    notes += task.variants.ruled_out(nothing_fits)
    notes += _failures([trial for trial in trials if not trial.is_baseline])
    if (baseline := task.baseline()) and not baseline.outcome.ok:
        notes.append(f"The baseline failed: {baseline.outcome.reason}")
    if result.config is None:
        return notes
    if result.ratios.get("library", 1) < 1:
        notes.append("The vendor's library is faster than the winner.")
    if result.ratios.get("baseline", 1) < 1:
        notes.append("The baseline is faster, but lies outside the configured space.")
    if task.variants.has_opaque_knobs:
        notes += _inert_knobs(task, trials, result.config)
    if not result.is_measured:
        notes += task.variants.doubts(result.config)
    return notes


def _failures(trials: list[Trial]) -> list[str]:
    failed = [trial.outcome for trial in trials if not trial.outcome.ok]
    first = {outcome.status: outcome.reason for outcome in reversed(failed)}
    return [
        f"{count} of {len(trials)} trials ended as {status!r}. The first: {first[status]}"
        for status, count in Counter(outcome.status for outcome in failed).items()
    ]


def _inert_knobs(task: Task, trials: list[Trial], winner: Knobs) -> list[str]:
    binaries = [(t.config, t.outcome.binary_hash) for t in trials if t.outcome.binary_hash]
    if not binaries:
        return []
    with suppress(CancelledError):
        for knob in mask_knobs(winner):
            probe = _other_mask(task, winner, knob)
            if not _changes_binary(knob, binaries) and all(t.config != probe for t in trials):
                binaries += _compile(task, probe)
    return [
        f"{knob} never changed the compiled binary. If it is a compiler option, this release "
        "ignores it."
        for knob in task.variants.knobs
        if _changes_binary(knob, binaries) is False
    ]


def _changes_binary(knob: str, binaries: _Binaries) -> bool | None:
    """None unless two configs differ in this knob alone."""
    alike = defaultdict(list)
    for config, binary in binaries:
        alike[digest(config | {knob: None})].append(binary)
    compared = [len(set(group)) > 1 for group in alike.values() if len(group) > 1]
    return any(compared) if compared else None


def _other_mask(task: Task, winner: Knobs, knob: str) -> Knobs:
    """The winner under the most different mask: worth one compile, as compilers do ignore masks."""
    masks = [mask for mask in task.variants.knobs[knob] if type(mask) is int]
    return winner | {knob: max(masks, key=lambda mask: (mask ^ winner[knob]).bit_count())}


def _compile(task: Task, config: Knobs) -> _Binaries:
    variant = task.variants.build(config).code
    outcome = task.wait(task.pool.trial(task.study.problem, variant, give_up_above_us=0))
    return [(config, outcome.binary_hash)] if outcome.binary_hash else []
