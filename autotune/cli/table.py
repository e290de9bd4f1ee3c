"""Tables of winners on the terminal."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 1000  # one line a row, for grep
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def show_config(config: dict[str, Any], kernel: str | None) -> str:
    from autotune.space import Schedule

    if kernel:
        return " ".join([kernel, *(f"{name}={value}" for name, value in config.items())])
    return str(Schedule(**config))


def show_time(time_us: float | None) -> str:
    return f"{time_us:,.{1 if time_us >= 1 else 2}f} us" if time_us else "-"
