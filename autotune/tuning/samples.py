"""What a calibration learns from: the record's measured trials."""

import itertools
import random

from autotune.api import trace_schedule
from autotune.errors import UserError
from autotune.model.calibration import Sample
from autotune.space import Schedule, find_chip
from autotune.tuning.record import read_record
from autotune.version import SAME_INSTRUCTIONS

FEWEST_TRIALS = 9
# A fit replays every kernel some hundred times; these keep it to minutes.
_MOST_TRIALS = 150
_MOST_INSTRUCTIONS = 20_000_000


def measured_samples() -> list[Sample]:
    """The trials that the user's own cards have timed, each with its kernel's instructions."""
    with read_record() as record:
        by_study = [
            [(study, trial) for trial in record.trials(study) if trial.outcome.time_us]
            for study in reversed(record.studies())
            if study.target.backend == "npu" and study.generator in map(str, SAME_INSTRUCTIONS)
        ]
    for trials in by_study:
        random.Random(0).shuffle(trials)
    # The studies take turns, newest first, so that any first part covers many problems.
    mixed = [pair for turn in itertools.zip_longest(*by_study) for pair in turn if pair]
    if len(mixed) < FEWEST_TRIALS:
        raise UserError(
            f"Calibration needs {FEWEST_TRIALS} trials of generated kernels measured on a card "
            f"with this release's generator, and the record has {len(mixed)}. "
            "Run `autotune search` with `backend: npu` first."
        )
    samples: list[Sample] = []
    instructions = 0
    for study, trial in mixed[:_MOST_TRIALS]:
        if instructions > _MOST_INSTRUCTIONS and len(samples) >= FEWEST_TRIALS:
            break
        chip, problem = find_chip(study.target.chip), study.problem
        trace = trace_schedule(problem, Schedule(**trial.config), chip)
        instructions += trace.estimate(chip).instructions
        samples.append(Sample(trace, chip, study.target.l2, trial.time_us, problem=problem))
    return samples
