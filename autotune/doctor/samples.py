"""What a calibration learns from: the record's measured trials, and reports of `doctor`."""

import itertools
import json
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from autotune.api import trace_schedule
from autotune.doctor import REPORT_VERSION
from autotune.doctor.probes import probes
from autotune.errors import UserError
from autotune.model.calibration import Sample
from autotune.runtime.emulated import trace_source
from autotune.space import Chip, Problem, Schedule, find_chip
from autotune.tuning.record import read_record
from autotune.version import SAME_INSTRUCTIONS

FEWEST_TRIALS = 9
# A fit replays every kernel some hundred times; these keep it to minutes.
_MOST_TRIALS = 150
_MOST_INSTRUCTIONS = 20_000_000


def measured_samples(reports: Sequence[Path]) -> list[Sample]:
    """Each measured kernel with its instructions."""
    samples = [sample for path in reports for sample in _reported(path)] + _recorded()
    if len(samples) < FEWEST_TRIALS:
        raise UserError(
            f"Calibration needs {FEWEST_TRIALS} times of generated kernels measured on a card "
            f"with this release's generator, and there are {len(samples)}. Run `autotune "
            "search` with `backend: npu` first, or name a report of `autotune doctor`."
        )
    return samples


def _recorded() -> list[Sample]:
    with read_record() as record:
        by_study = [
            [(study, t) for t in record.trials(study) if t.outcome.time_us and not t.outcome.reason]
            for study in reversed(record.studies())
            if study.target.backend == "npu" and study.generator in map(str, SAME_INSTRUCTIONS)
        ]
    for trials in by_study:
        random.Random(0).shuffle(trials)
    # The studies take turns, newest first, so that any first part covers many problems.
    mixed = [pair for turn in itertools.zip_longest(*by_study) for pair in turn if pair]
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


def _reported(path: Path) -> list[Sample]:
    """The kernels are made again from their names and schedules: a file's text is never built."""
    try:
        report = json.loads(path.read_bytes())
        if report["version"] > REPORT_VERSION or report.get("generator") not in SAME_INSTRUCTIONS:
            raise ValueError("another release wrote it")
        rows = [*report["conformance"], *report["probes"]]
        if not (timed := [row for row in rows if row["measured_us"] and not row["reason"]]):
            raise ValueError("it holds no time from a card")
        return [_sample(row, find_chip(report["chip"])) for row in timed[:_MOST_TRIALS]]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        why = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is no usable report of `autotune doctor`: {why}") from None


def _sample(row: dict[str, Any], chip: Chip) -> Sample:
    if not 0 < (time_us := float(row["measured_us"])) < math.inf:
        raise ValueError(f"{row['name']} took {time_us} us")
    if "schedule" not in row:
        probe = {each.name: each for each in probes(chip)}[row["name"]]
        return Sample(trace_source(probe.problem, probe.source, chip), chip, "cold", time_us)
    problem = Problem(**row["problem"])
    trace = trace_schedule(problem, Schedule(**row["schedule"]), chip)
    return Sample(trace, chip, "cold", time_us, problem=problem)
