"""Every variant as a row of CSV."""

import csv
from datetime import datetime, timezone
from pathlib import Path
from typing import TextIO

from autotune.report.tuned import Tuned, spell
from autotune.space.problem import FIELDS
from autotune.tuning.record import Trial

_COLUMNS = (
    *("config", "names", "chip", "toolchain", "l2", "kernel", "generator", "constants"),
    *FIELDS,
    *("trial", "is_baseline", "is_winner", "status", "origin", "time_us", "spread", "tflops"),
    *("roofline_share", "started", "seconds", "reason"),
)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(everything: list[Tuned], file: TextIO) -> None:
    knobs = dict.fromkeys(_column(knob) for tuned in everything for knob in tuned.knobs)
    outcomes = (trial.outcome for tuned in everything for trial in tuned.passed)
    pipes = dict.fromkeys(f"busy_us.{pipe}" for outcome in outcomes for pipe in outcome.busy_us)
    columns = [*_COLUMNS, *knobs, *pipes]
    writer = csv.writer(file)
    writer.writerow(map(_cell, columns))
    for tuned in everything:
        for trial in tuned.variants:
            row = _row(tuned, trial)
            writer.writerow(_cell(row.get(column)) for column in columns)


def is_trials_table(path: Path) -> bool:
    """Whether `write_csv` of any release wrote this file, or it is empty."""
    header = ",".join(_COLUMNS[: _COLUMNS.index("k")]).encode()
    with path.open("rb") as file:
        return file.read(len(header)) in (header, b"")


def _row(tuned: Tuned, trial: Trial) -> dict[str, object]:
    study, outcome = tuned.study, trial.outcome
    return {
        "config": study.name,
        "names": " ".join(tuned.result.names),
        "kernel": study.kernel,
        "generator": study.generator,
        **vars(study.target),
        **vars(study.problem),
        "trial": tuned.numbers[trial.id],
        "is_baseline": trial.is_baseline,
        "is_winner": trial.id == tuned.result.winner,
        "status": outcome.status,
        "origin": study.target.origin,
        **study.speeds(outcome.time_us, tuned.result.roofline_us),
        "spread": outcome.spread,
        "started": datetime.fromtimestamp(trial.started, timezone.utc).isoformat("T", "seconds"),
        "seconds": round(trial.seconds, 3),
        "reason": outcome.reason,
        **{f"busy_us.{pipe}": us for pipe, us in outcome.busy_us.items()},
        **{_column(knob): value for knob, value in trial.config.items()},
    }


def _column(knob: str) -> str:
    """A user's knob may be called `m` or `status`."""
    is_taken = knob in _COLUMNS or knob.startswith(("knob.", "busy_us."))
    return f"knob.{knob}" if is_taken else knob


def _cell(value: object) -> str:
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"  # or a spreadsheet would run it
    return "" if value is None else spell(value)
