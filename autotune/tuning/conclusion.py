"""Ends one problem's search: checks the winner once more, stores it, and notes what to know."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace

from autotune.cache import Result, store
from autotune.errors import first_error, kind_of_fault
from autotune.home import digest
from autotune.library import library_estimate_us
from autotune.runner.job import NO_LIBRARY, Outcome
from autotune.space.listing import Entry
from autotune.space.schedule import Knobs, mask_knobs
from autotune.tuning.blame import blame
from autotune.tuning.record import Trial
from autotune.tuning.task import Task

FINALISTS = 4
FINALIST_MARGIN = 1.15  # a first timing is never this far off

_Binaries = list[tuple[Knobs, str]]  # configs, each with the hash of what it compiled to


def conclude(task: Task, entry: Entry, new_trials: int) -> Result:
    result, trials = _decide(task), task.trials_in_space()
    if result.time_us:
        source = result.source * result.kind.is_generated  # a user's file stays the user's
        winner = replace(result, source=source, include=task.variants.include)
        kept = store(winner, retimed=[trial.config for trial in trials])
        if kept is not winner:
            task.notes.append(
                f"The cache keeps an earlier, faster winner that this search did not try: "
                f"{kept.description} at {kept.time_us:.2f} us, {kept.origin}."
            )
    counted = sum(not trial.is_baseline for trial in trials)
    notes = (*notes_on(task, result), *task.notes)
    result = replace(result, names=entry.names, profiled_us=entry.profiled_us)
    result = replace(result, notes=notes, trials=counted, new_trials=new_trials)
    task.record.set_result(task.study, result)
    return result


def _decide(task: Task) -> Result:
    """A finalist that fails is disqualified in the record, and the next best moves up."""
    earlier = task.record.result(task.study)
    while finalists := _finalists(task):
        ids, baseline = tuple(trial.id for trial in finalists), task.baseline(must_pass=True)
        if earlier and earlier.finalists == ids and bool(earlier.baseline_us) == bool(baseline):
            [winner] = [trial for trial in finalists if trial.id == earlier.winner]
            return replace(earlier, config=winner.config)
        entrants = {trial.id: trial for trial in [*filter(None, [baseline]), *finalists]}
        outcomes, library_us = _retime(task, entrants)
        if failed := [id for id, outcome in outcomes.items() if not outcome.ok]:
            for id in failed:
                _disqualify(task, entrants[id], outcomes[id], certifying=False)
            continue
        winner = min(finalists, key=lambda trial: outcomes[trial.id].time_us or 0)
        variant, problem = task.variants.build(winner.config), task.study.problem
        final = outcomes[winner.id]
        if variant.digest != winner.digest:  # the generator was edited, and kept its version
            final = task.pool.trial(problem, variant.code).result()
        proof = final
        if final.ok:
            proof = task.pool.certify(problem, variant.code, winner.config).result()
        if not proof.ok:
            _disqualify(task, winner, proof, certifying=final.ok)
            continue
        task.notes += [final.reason] * bool(final.reason)
        return task.study.result(
            winner=winner.id,
            config=winner.config,
            source=variant.source,
            time_us=final.time_us,
            spread=final.spread,
            baseline_us=outcomes[baseline.id].time_us if baseline else None,
            library_us=library_us,
            library_estimate_us=_library_estimate_us(task),
            finalists=ids,
        )
    baseline = task.baseline()
    return task.study.result(baseline_us=baseline and baseline.outcome.time_us)


def _finalists(task: Task) -> list[Trial]:
    """Fastest first. Estimates have no noise, so there the fastest is the only one."""
    if not task.study.target.is_timed:  # none is faster, but one is checked as a winner would be
        return [trial for trial in task.trials_in_space() if trial.outcome.ok][:1]
    kind = task.study.kind
    # Estimates tie where the model does not see a knob, so the plainest schedule goes first. Then
    # the text decides, since ids follow the order in which workers happened to finish.
    ranked = sorted(
        (trial.time_us, kind.describe(trial.config).count("="), trial.digest, trial)
        for trial in task.trials_in_space()
        if trial.outcome.time_us
    )
    count = FINALISTS if task.study.target.origin == "measured" else 1
    return [trial for us, *_, trial in ranked[:count] if us <= ranked[0][0] * FINALIST_MARGIN]


def _retime(task: Task, trials: dict[int, Trial]) -> tuple[dict[int, Outcome], float | None]:
    """Their times side by side on one card, and the vendor library's if it has a kernel."""
    if task.study.target.origin != "measured":
        return {id: trial.outcome for id, trial in trials.items()}, None
    variants = [task.variants.build(trial.config).code for trial in trials.values()]
    *outcomes, library = task.pool.compare(task.study.problem, [*variants, None]).result()
    if not library.ok and library != NO_LIBRARY:
        task.notes.append(f"The vendor's library could not be timed: {library.reason}")
    return dict(zip(trials, outcomes, strict=True)), library.time_us


def _library_estimate_us(task: Task) -> float | None:
    """Only an estimate is compared with it."""
    target = task.study.target
    if target.origin != "estimated":
        return None
    return library_estimate_us(task.study.problem, target.chip, target.l2)


def _disqualify(task: Task, trial: Trial, outcome: Outcome, certifying: bool) -> None:
    trial = task.record.amend(trial, outcome)
    if outcome.status == "wrong":
        with suppress(CancelledError):  # after Ctrl-C a winner matters more than the blame
            trial, _ = blame(task, trial, certifying)
    task.disqualified.append(trial)


def notes_on(task: Task, result: Result) -> list[str]:
    trials = task.trials_in_space()
    nothing_fits = not trials and not task.stop.done()
    notes = ["The search found no schedule that fits."] if nothing_fits else []
    if task.stop.done():
        notes.append("The search was stopped; run it again to go on.")
    notes += task.variants.ruled_out(nothing_fits)
    late = {trial.id for trial in task.disqualified}
    notes += _failures([t for t in trials if not t.is_baseline], late)
    notes += _late_failures(task)
    if (baseline := task.baseline()) and not baseline.outcome.ok:
        notes.append(f"The baseline failed: {baseline.outcome.reason}")
    if result.config is None:
        return notes
    if result.ratios.get("library", 1) < 1:
        notes.append("The vendor's library is faster than the winner.")
    if result.ratios.get("library") == 1:
        notes.append("The winner ties with the vendor's library, within the noise.")
    notes += {t.outcome.reason for t in trials if t.id in result.finalists} - {"", *task.notes}
    if result.ratios.get("baseline", 1) < 1:
        notes.append("The baseline is faster, but lies outside the configured space.")
    if task.variants.has_opaque_knobs:
        notes += _inert_knobs(task, trials, result.config)
    if not result.is_measured:
        notes += task.variants.doubts(result.config)
    return notes


def _late_failures(task: Task) -> Iterator[str]:
    alike = defaultdict(list)
    for trial in task.disqualified:
        alike[kind_of_fault(trial.outcome.reason)].append(trial)
    for first, *others in alike.values():
        who = task.study.kind.describe(first.config) + f", and {len(others)} more," * bool(others)
        yield f"{who} passed as a trial but failed as a finalist. {first.outcome.reason}"


def _failures(trials: list[Trial], told: set[int]) -> list[str]:
    failed = [trial.outcome for trial in trials if not (trial.outcome.ok or trial.id in told)]
    errors = {first_error(each.reason) for each in failed if each.status == "compile_error"}
    if len(trials) > 1 == len(errors) and all(t.outcome.status == "compile_error" for t in trials):
        return [f"All {len(trials)} trials fail to compile with the same error: {errors.pop()}"]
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
