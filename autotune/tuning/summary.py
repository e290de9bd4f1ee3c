"""The table of results that ends a search."""

from collections import defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from autotune.space import Schedule
from autotune.tuning.result import Result, describe

MAX_NAMED_PROBLEMS = 3


def print_results(results: Sequence[Result], console: Console) -> None:
    if not results:
        return
    # Types and layouts that all problems share are said once, in the heading.
    shapes, kinds = zip(*(str(result.problem).split(" ", 1) for result in results), strict=True)
    shared = len(set(kinds)) == 1
    labels = [
        " ".join([*result.names, shape if shared else str(result.problem)])
        for result, shape in zip(results, shapes, strict=True)
    ]
    console.print(_table(results, labels, kinds[0] if shared else None))
    if results[0].origin == "estimated":
        console.print(
            f"Times are estimates from a model of the {results[0].chip}, not measurements."
        )
    else:
        console.print(f"Times were measured on {results[0].chip}.")
    concerned = defaultdict(list)
    for result, label in zip(results, labels, strict=True):
        for note in result.notes:
            concerned[note].append(label)
    for note, names in concerned.items():
        more = len(names) - MAX_NAMED_PROBLEMS
        where = ", ".join(names[:MAX_NAMED_PROBLEMS]) + (f" and {more} more" if more > 0 else "")
        console.print(f"- {where}: {note}", soft_wrap=True)


def _table(results: Sequence[Result], labels: list[str], heading: str | None) -> Table:
    figures = {
        f"{results[0].origin} us": [_figure("{:.2f}", r.time_us) for r in results],
        "spread": [_figure("{:.1%}", r.spread) for r in results],
        "vs library": [_figure("{:.2f}x", _ratio(r.library_us, r.time_us)) for r in results],
        "vs baseline": [_figure("{:.2f}x", _ratio(r.baseline_us, r.time_us)) for r in results],
        "of roofline": [_figure("{:.0%}", _ratio(r.roofline_us, r.time_us)) for r in results],
    }
    figures = {title: cells for title, cells in figures.items() if any(cells)}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.title, table.title_justify = heading, "left"
    for title in ("problem", "winner"):
        table.add_column(title, overflow="fold")
    for title in figures:
        table.add_column(title, justify="right", no_wrap=True)
    for row in zip(labels, map(_winner, results), *figures.values(), strict=True):
        table.add_row(*row)
    return table


def _winner(result: Result) -> str:
    if result.schedule is None:
        return "no valid kernel"
    if isinstance(result.schedule, Schedule):
        return str(result.schedule)
    return describe(result.schedule, "no knobs")


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def _figure(form: str, value: float | None) -> str:
    return "" if value is None else form.format(value)
