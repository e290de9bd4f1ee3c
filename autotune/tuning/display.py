"""A search's progress on stderr, and the table of results that ends it."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from threading import Lock

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.table import Table

from autotune.cache import Result
from autotune.errors import kind_of_fault
from autotune.runner.job import Outcome, Target
from autotune.tuning.record import Study, Trial
from autotune.tuning.totals import TIMES, Step

_FIRST_USE = "(first use compiles the emulator)"

MAX_NAMED_PROBLEMS = 3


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
        self._errors: dict[str, str] = {}  # where each fault was shown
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
        if not target.is_timed:
            return self.say(f"Checking on {target}, in Triton's interpreter; nothing is timed.")
        is_emulated = target.backend == "emulator"
        where = f"for {target.chip} on the emulator" if is_emulated else f"on {target}"
        self.say(f"Tuning {where}; times are {target.origin}.")

    def begin(self, study: Study, budget: int | None, known: Sequence[Trial]) -> None:
        done = sum(not trial.is_baseline for trial in known)
        best = min(filter(None, (trial.outcome.time_us for trial in known)), default=None)
        bar = self._bars.add_task(study.problem.shape, total=budget, completed=done, state="")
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
            place = f"{study.problem.shape}, {which}"
            line = f"{study.problem}, {which}: {study.kind.describe(trial.config)}"
            if not outcome.ok:
                self.say(f"{line}: {outcome.status}. {self._said_once(outcome, place)}")
            elif not self._console.is_interactive:
                self.say(f"{line}: {_took(outcome.time_us, study.target.origin)}")

    def _said_once(self, outcome: Outcome, place: str) -> str:
        """A mistake in a user's file gives every variant the same long reason."""
        if shown := self._errors.get(error := kind_of_fault(outcome.reason)):
            return f"The same error as at {shown}."
        self._errors[error] = place
        return outcome.reason

    def end(self, study: Study, result: Result) -> None:
        with self._lock:
            self._bars.remove_task(self._rows.pop(study.id).bar)
            self._ended += 1
            is_found = result.config is not None
            found = _took(result.time_us, result.origin) if is_found else "no valid kernel"
            self.say(
                f"[{self._ended}/{self._problems}] {study.problem}: {found}, "
                f"after {result.trials} trials ({result.new_trials} new)"
            )
            if not (is_found or result.trials):  # the table comes only after the last problem
                self.say(" ".join(result.notes))


def _took(time_us: float | None, origin: str) -> str:
    return f"{time_us:.2f} us {origin}" if time_us else "right"


def print_results(results: Sequence[Result], totals: Sequence[Step], console: Console) -> None:
    if not results:
        return
    # Types and layouts that all problems share are said once, in the heading.
    shared = len({result.problem.signature for result in results}) == 1
    labels = [" ".join([*r.names, r.problem.shape if shared else str(r.problem)]) for r in results]
    console.print(_table(results, labels, results[0].problem.signature if shared else None))
    if totals:
        console.print("", _steps(totals, results[0].origin), sep="")
    chip = results[0].chip
    if results[0].origin == "estimated":
        console.print(f"Times are estimates from a model of the {chip}, not measurements.")
        if any(result.profiled_us for result in results):
            console.print("Only the library's times in the profile were measured.")
    elif results[0].origin == "untimed":
        console.print("Triton's interpreter ran these: nothing was compiled, timed or cached.")
    else:
        console.print(f"Times were measured on {chip}.")

    concerned = defaultdict(list)
    for result, label in zip(results, labels, strict=True):
        for note in result.notes:
            concerned[note].append(label)
    for note, names in concerned.items():
        more = len(names) - MAX_NAMED_PROBLEMS
        where = ", ".join(names[:MAX_NAMED_PROBLEMS]) + (f" and {more} more" if more > 0 else "")
        console.print(f"- {where}: {note}", soft_wrap=True)


def _table(results: Sequence[Result], labels: list[str], heading: str | None) -> Table:
    over_library = [result.ratios.get("library") for result in results]
    figures = {
        f"{results[0].origin} us": [_figure("{:.2f}", r.time_us) for r in results],
        "spread": [_figure("{:.1%}", r.spread) for r in results],
        "library in profile us": [_figure("{:.2f}", r.profiled_us) for r in results],
        "vs library": ["tie" if x == 1 else _figure("{:.2f}x", x) for x in over_library],
        "vs library estimate": [_figure("{:.2f}x", r.estimated_gain) for r in results],
        "vs baseline": [_figure("{:.2f}x", r.ratios.get("baseline")) for r in results],
        "of roofline": [_figure("{:.0%}", r.ratios.get("roofline")) for r in results],
    }
    winner = "right variant" if results[0].origin == "untimed" else "winner"
    words = {"problem": labels, winner: [result.description for result in results]}
    return _laid_out(heading, words | figures, words)


def _steps(totals: Sequence[Step], origin: str) -> Table:
    titles = [f"{origin} us", "library us", "library estimate us", "library in profile us"]
    columns = {"tokens": [str(step.tokens) for step in totals]}
    if any(step.tuned < step.problems for step in totals):
        columns["problems"] = [f"{step.tuned} of {step.problems}" for step in totals]
    for title, key in zip([*titles, "roofline us"], TIMES, strict=True):
        columns[title] = [_figure("{:,.0f}", step.times[key]) for step in totals]
    columns["vs library"] = [_figure("{:.2f}x", step.over("library_us")) for step in totals]
    estimated = [step.over("library_estimate_us") for step in totals]
    columns["vs library estimate"] = [_figure("{:.2f}x", gain) for gain in estimated]
    columns[last := "most above the roofline"] = [
        ", ".join(f"{name} {us:,.0f} us" for name, us in step.most_to_gain) for step in totals
    ]
    return _laid_out("Totals by step size: each GEMM times its count", columns, [last])


def _laid_out(heading: str | None, columns: dict[str, list[str]], words: Container[str]) -> Table:
    """Empty columns are left out."""
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.title, table.title_justify = heading, "left"
    for title in columns:
        if title in words:
            table.add_column(title, overflow="fold")
        else:
            table.add_column(title, justify="right", no_wrap=True)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    return table


def _figure(form: str, value: float | None) -> str:
    return "" if value is None else form.format(value)
