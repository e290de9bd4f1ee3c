"""A search's progress, on stderr."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from autotune.runner.job import Target
from autotune.tuning.record import Study, Trial
from autotune.tuning.result import Result, describe

_FIRST_USE = "(first use compiles the emulator)"


def open_console(stderr: bool = False) -> Console:
    """Users' text is never markup, and lines in a pipe are never folded."""
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 1000
    return console


@dataclass
class _Row:
    bar: TaskID
    budget: int | None
    trials: int
    best_us: float | None

    @property
    def count(self) -> str:
        return f"{self.trials}/{self.budget}" if self.budget else str(self.trials)


class Display:
    """A terminal gets a bar for each problem under way; a log gets a line for each trial."""

    def __init__(self, problems: int) -> None:
        self._console = open_console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[state]}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
        )
        self._starting = self._bars.add_task("Starting the workers", total=None, state=_FIRST_USE)
        self._problems, self._ended = problems, 0
        self._rows: dict[str, _Row] = {}
        self._lock = Lock()

    def __enter__(self) -> "Display":
        if self._console.is_interactive:
            self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def ready(self, target: Target) -> None:
        self._bars.remove_task(self._starting)
        where = (
            f"for {target.chip} on the emulator" if target.backend == "emulator" else f"on {target}"
        )
        self.say(f"Tuning {where}; times are {target.origin}.")

    def begin(self, study: Study, budget: int | None, known: Sequence[Trial]) -> None:
        done = sum(not trial.is_baseline for trial in known)
        best = min(filter(None, (trial.outcome.time_us for trial in known)), default=None)
        shape = str(study.problem).split()[0]
        bar = self._bars.add_task(shape, total=budget, completed=done, state="")
        self._rows[study.id] = _Row(bar, budget, done, best)

    def trial(self, study: Study, trial: Trial) -> None:
        row, outcome = self._rows[study.id], trial.outcome
        with self._lock:
            if not trial.is_baseline:
                row.trials += 1
                row.best_us = min(filter(None, (row.best_us, outcome.time_us)), default=None)
            best = f", best {_took(row.best_us, study.target.origin)}" if row.best_us else ""
            self._bars.update(row.bar, completed=row.trials, state=row.count + best)
            which = "baseline" if trial.is_baseline else f"trial {row.count}"
            line = f"{study.problem}, {which}: {describe(trial.config, study.kernel)}"
            if outcome.time_us is None:
                self.say(f"{line}: {outcome.status}. {outcome.reason}")
            elif not self._console.is_interactive:
                self.say(f"{line}: {_took(outcome.time_us, study.target.origin)}")

    def end(self, study: Study, result: Result) -> None:
        with self._lock:
            self._bars.remove_task(self._rows.pop(study.id).bar)
            self._ended += 1
            found = _took(result.time_us, result.origin) if result.time_us else "no valid kernel"
            self.say(
                f"[{self._ended}/{self._problems}] {study.problem}: {found}, "
                f"after {result.trials} trials ({result.new_trials} new)"
            )


def _took(time_us: float, origin: str) -> str:
    return f"{time_us:.2f} us {origin}"
