"""Ends one problem's search: its winner goes to the cache, the record and the user."""

from dataclasses import replace

from autotune.cache import Winner, store
from autotune.space import Schedule
from autotune.tuning.blame import Blame
from autotune.tuning.finals import decide
from autotune.tuning.notes import notes_on
from autotune.tuning.record import Verdict
from autotune.tuning.result import Result, describe
from autotune.tuning.task import Task


def conclude(task: Task, blame: Blame, names: tuple[str, ...], new_trials: int) -> Result:
    study, verdict = task.study, decide(task, blame)
    _cache(task, verdict)
    verdict = replace(verdict, names=names, notes=(*notes_on(task, verdict), *task.notes))
    task.record.set_verdict(study, verdict)
    config = verdict.config
    return Result(
        problem=study.problem,
        names=names,
        chip=study.target.chip,
        schedule=config if config is None or study.kernel else Schedule(**config),
        origin=study.target.origin,
        time_us=verdict.time_us,
        spread=verdict.spread,
        baseline_us=verdict.baseline_us,
        roofline_us=verdict.roofline_us,
        library_us=verdict.library_us,
        trials=sum(not trial.is_baseline for trial in task.trials_in_space()),
        new_trials=new_trials,
        notes=verdict.notes,
    )


def _cache(task: Task, verdict: Verdict) -> None:
    if verdict.config is None or verdict.time_us is None:
        return
    study, target = task.study, task.study.target
    winner = Winner(
        problem=study.problem,
        chip=target.chip,
        kernel=study.kernel,
        toolchain=target.toolchain,
        generator=task.variants.generator,
        config=verdict.config,
        origin=target.origin,
        l2=target.l2,
        time_us=verdict.time_us,
        spread=verdict.spread,
        baseline_us=verdict.baseline_us,
        library_us=verdict.library_us,
        source="" if study.kernel else verdict.source,
    )
    kept = store(winner, beaten=[trial.config for trial in task.trials_in_space()])
    if kept is not winner:
        task.notes.append(
            f"The cache keeps an earlier, faster winner that this search did not try: "
            f"{describe(kept.config, study.kernel)} at {kept.time_us:.2f} us, {kept.origin}."
        )
