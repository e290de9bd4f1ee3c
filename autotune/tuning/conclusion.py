"""Ends one problem's search: re-times the finalists, checks the winner once more, and stores it."""

from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import replace

from autotune.cache import Result, store
from autotune.runner.job import NO_LIBRARY, Outcome
from autotune.tuning.blame import Blame
from autotune.tuning.notes import notes_on
from autotune.tuning.record import Trial
from autotune.tuning.task import Task

FINALISTS = 4
FINALIST_MARGIN = 1.15  # a first timing is never this far off


def conclude(task: Task, blame: Blame, names: tuple[str, ...], new_trials: int) -> Result:
    result, trials = _decide(task, blame), task.trials_in_space()
    if result.time_us:
        source = result.source * result.kind.is_generated  # a user's file stays the user's
        winner = replace(result, source=source)
        kept = store(winner, retimed=[trial.config for trial in trials])
        if kept is not winner:
            task.notes.append(
                f"The cache keeps an earlier, faster winner that this search did not try: "
                f"{kept.description} at {kept.time_us:.2f} us, {kept.origin}."
            )
    counted = sum(not trial.is_baseline for trial in trials)
    notes = (*notes_on(task, result), *task.notes)
    result = replace(result, names=names, notes=notes, trials=counted, new_trials=new_trials)
    task.record.set_result(task.study, result)
    return result


def _decide(task: Task, blame: Blame) -> Result:
    """A finalist that fails is disqualified in the record, and the next best moves up."""
    earlier = task.record.result(task.study)
    while finalists := _finalists(task):
        ids, baseline = tuple(trial.id for trial in finalists), _passing_baseline(task)
        if earlier and earlier.finalists == ids and bool(earlier.baseline_us) == bool(baseline):
            [winner] = [trial for trial in finalists if trial.id == earlier.winner]
            return replace(earlier, config=winner.config)
        entrants = {trial.id: trial for trial in [*filter(None, [baseline]), *finalists]}
        outcomes, library_us = _retime(task, entrants)
        if failed := [id for id, outcome in outcomes.items() if not outcome.ok]:
            for id in failed:
                _disqualify(task, blame, entrants[id], outcomes[id], certifying=False)
            continue
        winner = min(finalists, key=lambda trial: outcomes[trial.id].time_us or 0)
        variant, problem = task.variants.build(winner.config), task.study.problem
        final = outcomes[winner.id]
        if variant.digest != winner.digest:  # the generator was edited, and kept its version
            final = task.pool.trial(problem, variant.code).result()
        proof = (
            task.pool.certify(problem, variant.code, winner.config).result() if final.ok else final
        )
        if not proof.ok:
            _disqualify(task, blame, winner, proof, certifying=final.ok)
            continue
        return task.study.result(
            winner=winner.id,
            config=winner.config,
            source=variant.source,
            time_us=final.time_us,
            spread=final.spread,
            baseline_us=outcomes[baseline.id].time_us if baseline else None,
            library_us=library_us,
            finalists=ids,
        )
    baseline = _passing_baseline(task)
    return task.study.result(
        baseline_us=baseline.outcome.time_us if baseline else None,
    )


def _finalists(task: Task) -> list[Trial]:
    """Fastest first. Estimates have no noise, so there the fastest is the only one."""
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


def _passing_baseline(task: Task) -> Trial | None:
    baseline = task.baseline()
    return baseline if baseline and baseline.outcome.ok else None


def _retime(task: Task, trials: dict[int, Trial]) -> tuple[dict[int, Outcome], float | None]:
    """Their times side by side on one card, and the vendor library's if it has a kernel."""
    if task.study.target.origin == "estimated":
        return {id: trial.outcome for id, trial in trials.items()}, None
    variants = [task.variants.build(trial.config).code for trial in trials.values()]
    *outcomes, library = task.pool.compare(task.study.problem, [*variants, None]).result()
    if not library.ok and library != NO_LIBRARY:
        task.notes.append(f"The vendor's library could not be timed: {library.reason}")
    return dict(zip(trials, outcomes, strict=True)), library.time_us


def _disqualify(task: Task, blame: Blame, trial: Trial, outcome: Outcome, certifying: bool) -> None:
    trial = task.record.amend(trial, outcome)
    if outcome.status == "wrong":
        with suppress(CancelledError):  # after Ctrl-C a winner matters more than the blame
            trial, _ = blame.explain(trial, certifying)
    name = task.study.kind.describe(trial.config)
    task.notes.append(f"{name} passed as a trial but failed as a finalist. {trial.outcome.reason}")
