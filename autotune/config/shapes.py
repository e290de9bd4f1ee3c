"""Problems from a CSV file with M, N and K columns."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from autotune.config.document import MAX_TEXT, ConfigError, Node, fold, read_text

_TITLE_ROWS = 20  # how far down the header may be
# A comment, which a spreadsheet's #N/A is not, or a row of sums.
_NOT_A_SHAPE = re.compile(r"#(?![A-Z]+[/!?])|(?i:(grand )?totals?|sum|合计|总计):?\s*$")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,'\s]\d{3})+")


def read_rows(path: Path, columns: Collection[str]) -> Iterator[tuple[Node, dict[str, Node]]]:
    """Each row's place and cells. Other columns than these are ignored."""
    text = read_text(path)
    try:
        delimiter, header_row, header = _find_header(path, text)
        _check_header(Node.of_text("", path, header_row + 1), header, columns)
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for cells in islice(reader, header_row + 1, None):
            if "".join(cells).strip() and not _NOT_A_SHAPE.match(cells[0]):
                row = Node.of_text("", path, reader.line_num)
                yield row, _cells(row, header, cells, columns)
    except csv.Error as error:
        raise ConfigError(f"{path}: not valid CSV: {error}") from None


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for index, cells in enumerate(islice(rows, _TITLE_ROWS)):
            header = [fold(cell.lstrip("#")) for cell in cells]
            if {"m", "n", "k"} <= set(header):
                return delimiter, index, header
    raise ConfigError(f"{path}: found no header row with the columns M, N and K")


def _check_header(place: Node, header: list[str], columns: Collection[str]) -> None:
    for name in columns:
        if header.count(name) > 1:
            raise place.error(f"duplicate column {name!r}")
    if ignored := [name for name in header if name and name not in columns]:
        warnings.warn(f"{place.file}: ignoring the columns {', '.join(ignored):.200}", stacklevel=2)


def _cells(
    row: Node, header: list[str], cells: list[str], columns: Collection[str]
) -> dict[str, Node]:
    if "".join(cells[len(header) :]).strip():
        raise row.error(f"{len(cells)} cells under a header of {len(header)}")
    found = {}
    for name, cell in zip(header, map(str.strip, cells), strict=False):
        if name not in columns or not cell:
            continue
        if len(cell) > MAX_TEXT:
            raise row.error(f"{name}: the text is over the limit of {MAX_TEXT} characters")
        text = re.sub(r"\D", "", cell) if _GROUPED_DIGITS.fullmatch(cell) else cell
        found[name] = Node.of_text(text, row.file, row.line, name)
    return found
