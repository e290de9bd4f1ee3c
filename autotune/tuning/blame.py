"""Finds the smallest set of mask bits that makes a variant wrong."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

from autotune.runner.job import Outcome
from autotune.tuning.record import Knobs, Trial
from autotune.tuning.reproduce import save_failure
from autotune.tuning.task import Task
from autotune.tuning.variants import mask_knobs

MAX_EXHAUSTIVE_BITS = 2  # all triples of a 32-bit mask would be 4,960 compiles


def smallest_mask(mask: int, is_wrong: Callable[[int], bool], suspects: list[int]) -> int:
    """The fewest bits of `mask`, which is wrong, that are wrong too; 0 if no bit is to blame.

    `suspects` were to blame before. One broken rule spoils many variants, so they go first.
    """
    if is_wrong(0):
        return 0
    bits = [1 << bit for bit in range(mask.bit_length()) if mask >> bit & 1]
    found = next((s for s in suspects if s & mask == s and is_wrong(s)), mask)
    for bit in bits:
        if found & bit and is_wrong(found & ~bit):
            found &= ~bit
    # No bit can leave `found` now, but a smaller set may lie elsewhere in the mask.
    sizes = range(1, min(found.bit_count() - 1, MAX_EXHAUSTIVE_BITS) + 1)
    smaller = (sum(some) for size in sizes for some in combinations(bits, size))
    return next(filter(is_wrong, smaller), found)


class Blame:
    """Its probes are not trials: they cost no budget, are not recorded and cannot win."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._suspects: list[int] = []

    def explain(self, trial: Trial, certifying: bool) -> tuple[Trial, Knobs | None]:
        """Adds to a wrong trial's reason what is to blame, and how to reproduce it.

        Also returns the trial's config without the guilty bits, if there are any.
        """
        task, variants = self._task, self._task.variants
        outcomes = {trial.digest: trial.outcome}

        def probe(config: Knobs) -> Outcome:
            built, problem = variants.build(config), task.study.problem
            if built.digest not in outcomes:
                outcomes[built.digest] = task.wait(
                    task.pool.certify(problem, built.variant, config)
                    if certifying
                    else task.pool.trial(problem, built.variant, give_up_above_us=0)
                )
            return outcomes[built.digest]

        smallest, cured, verdict = trial.config, None, ""
        for knob in mask_knobs(trial.config):
            if bits := self._guilty_bits(trial.config, knob, probe):
                smallest = trial.config | {knob: bits}
                cured = trial.config | {knob: trial.config[knob] & ~bits}
                verdict = f"To blame: {variants.name_bits(bits)} ({knob}={bits}). "
                break
            verdict = f"No rule is to blame: it is wrong with {knob}=0 too. "
        reason = verdict + probe(smallest).reason.rstrip(".") + "."
        command = save_failure(task.study, variants.build(smallest), smallest, reason, certifying)
        outcome = replace(trial.outcome, reason=f"{reason} Reproduce with: {command}")
        return task.record.amend(trial, outcome), cured

    def _guilty_bits(self, config: Knobs, knob: str, probe: Callable[[Knobs], Outcome]) -> int:
        def is_wrong(mask: int) -> bool:
            return probe(config | {knob: mask}).status == "wrong"

        bits = smallest_mask(config[knob], is_wrong, self._suspects)
        if bits and bits not in self._suspects:
            self._suspects.append(bits)
        return bits
