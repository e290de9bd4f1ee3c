"""A table of shapes, as a spreadsheet, a script or a wiki leaves it."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

from autotune.config.document import MAX_TEXT, TABLE_SUFFIXES, ConfigError, Node, fold, read_text
from autotune.config.model import USE_KEYS
from autotune.space.options import SWITCHES
from autotune.space.problem import FIELDS, MATRIX_DTYPES, SIZES

COLUMNS = (*FIELDS, *USE_KEYS)

_BY_LETTERS = {name.replace("_", ""): name for name in COLUMNS}
_DELIMITERS = ",;\t| "
_WIDE_DELIMITER = re.compile("[\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}]")
_TITLE_ROWS = 20  # how far down the header may be
# A comment, which a spreadsheet's #N/A is not, or a row of sums.
_NOT_A_SHAPE = re.compile(r"#(?![A-Z]+[/!?])|(?i:(grand )?totals?|sum|合计|总计):?\s*$")
_NUMBER = re.compile(r"\"?\d[\d,._'\s]*([eE]\+?\d+)?\"?|0x\w+")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}([,'\s]\d{3})+")

# What other tools call the things that make a problem another one.
_COUNTS = re.compile(r"^(b|bs|l|g|e)$|batch|group|expert|^alpha$|批|专家|分组")
_FEATURES = re.compile(
    r"dtype|data_?type|precision|quant|trans(?!fer|form|lat)|^t_?[ab]$|layout|format|major|stride"
    r"|^ld|bias|scale|[rg]elu|silu|swiglu|^act($|_|ivation)|epilog|^beta$|accum|^[ab]_?t$"
    r"|^op_?[ab]$|^adj|^[a-d]_?type$|bits|^[a-dw]_?order$|^w_?type$|uplo"
    r"|转置|精度|布局|格式|量化|偏置|激活"
)
_FEATURE_VALUES = re.compile(
    r"(torch\.|dt_)?(u?int\d+|b?f(p|loat)?\d+\w*|w\d+a\d+.*)|[nt]{2}|(fractal_)?nz|(row|col)\w*major"
    r"|t|[rg]elu|silu|double|e\dm\d|[isu]\d+_r|\w+:(row|column)|col(umn)?|i[48]"
)
# As a switch's name, and not as that of a time or a rate.
_FEATURE_SWITCHES = re.compile(r"(^|_)(nz|u?int\d|b?fp?(8|16|32)|[th]f32|w\da\d)")
_NO_FEATURE = ("0", "false", "no", "n", "none", "off", "-", "n/a", "nd", "nn", "否", "无")


def is_table(path: Path) -> bool:
    if (suffix := path.suffix.lower()) in (".xls", ".xlsx", ".ods"):
        raise ConfigError(f"{path}: save this workbook as CSV")
    is_text = suffix in TABLE_SUFFIXES[2:] and path.is_file()
    return suffix in TABLE_SUFFIXES[:2] or (
        is_text and bool(_delimiter_of(read_text(path), {*SIZES}))
    )


def read_rows(path: Path, sizes: set[str]) -> Iterator[tuple[Node, dict[str, Node]]]:
    """Each row's place, and its filled cells by their keys. The header must name those sizes."""
    text, sizes = read_text(path), sizes or {*SIZES}
    if "\0" in text:
        raise ConfigError(f"{path}: it holds null characters, as UTF-16 does; save it as UTF-8")
    if not (delimiter := _delimiter_of(text, sizes)):
        named = ", ".join(size.upper() for size in SIZES if size in sizes)
        raise ConfigError(f"{path}: found no header row with the columns {named}")
    header: list[str] = []
    reader, line, has_ended = _reader(text, delimiter), 1, False
    try:
        for cells in reader:
            row, line = Node.of_text("", path, line), reader.line_num + 1
            _refuse_swallowed_rows(row, cells, delimiter, len(sizes))
            cells = _tidied(cells, delimiter, len(header))
            if found := _as_header(cells, sizes):
                header, has_ended = _checked(row, found), False
            elif delimiter == "|" and header[:1] == [""] and len(cells) < 2:
                header, has_ended = [], True  # Markdown's next table may be about something else
            elif header and _is_shape(row, header, cells, delimiter):
                yield row, _cells(row, header, cells, delimiter)
            elif has_ended and _numbers(cells) >= len(sizes):
                warnings.warn(str(row.error("skipping this row: it has no header")), stacklevel=2)
    except csv.Error as error:
        raise ConfigError(f"{path}:{line}: not valid CSV: {error}") from None


def _reader(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _delimiter_of(text: str, sizes: set[str]) -> str | None:
    lines = [line[:MAX_TEXT] for line in islice(io.StringIO(text, newline=None), _TITLE_ROWS)]
    for delimiter in _DELIMITERS:
        for line in lines:
            cells: list[str] = next(_reader(line.replace("\0", ""), delimiter), [])
            if _as_header(_tidied(cells, delimiter, 0), sizes):
                return delimiter
    return None


def _tidied(cells: list[str], delimiter: str, width: int) -> list[str]:
    """A full-width comma is text in a row that has all of its cells without it."""
    if not width or len(cells) < width:
        cells = [part for cell in cells for part in _WIDE_DELIMITER.split(cell)]
    return [cell.strip().strip("*`" if delimiter == "|" else "") for cell in cells]


def _as_header(cells: list[str], sizes: set[str]) -> list[str] | None:
    names = [fold(cell.lstrip("#")) for cell in cells]
    if not sizes <= set(names) or len(names) < 2:
        return None
    while not names[-1]:
        names.pop()
    return [_BY_LETTERS.get(name.replace("_", ""), name) for name in names]


def _checked(place: Node, header: list[str]) -> list[str]:
    for name in COLUMNS:
        if header.count(name) > 1:
            raise place.error(f"duplicate column {name!r}")
    if ignored := [name for name in header if name and name not in COLUMNS and name[:2] != "x_"]:
        warnings.warn(f"{place.file}: ignoring the columns {', '.join(ignored):.200}", stacklevel=2)
    return header


def _numbers(cells: Iterable[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip(" *`"))) for cell in cells)


def _refuse_swallowed_rows(row: Node, cells: list[str], delimiter: str, sizes: int) -> None:
    for cell in cells:
        for line in cell.splitlines()[1:]:
            if _numbers(_tidied(line.split(delimiter), delimiter, 0)) >= sizes:
                raise row.error("a quote is not closed here, so the rows below are part of a cell")


def _is_shape(row: Node, header: list[str], cells: list[str], delimiter: str) -> bool:
    if not "".join(cells).strip("-:" if delimiter == "|" else ""):
        return False
    first = int(delimiter == "|" and not header[0] and len(cells) > 1)
    is_numbered = header[first] not in SIZES and re.match(r"#\d", cells[first])
    if is_numbered or not _NOT_A_SHAPE.match(cells[first]):
        return True
    sizes = (cell for name, cell in zip(header, cells, strict=False) if name in SIZES)
    if _numbers(sizes) == len({*header} & {*SIZES}):
        message = f"skipping the row {cells[first]!r:.60}, as a comment or a total"
        warnings.warn(str(row.error(message)), stacklevel=2)
    return False


def _cells(row: Node, header: list[str], cells: list[str], delimiter: str) -> dict[str, Node]:
    if "".join(cells[len(header) :]):
        raise row.error(f"{len(cells)} cells under a header of {len(header)}")
    if delimiter == ",":
        _refuse_split_numbers(row, header, cells)
    found = {}
    for name, cell in zip(header, cells, strict=False):
        if len(cell) > MAX_TEXT and name in COLUMNS:
            raise row.error(f"{name}: the text is over the limit of {MAX_TEXT} characters")
        parts = re.split(r"\D", cell) if name == "m" and _GROUPED_DIGITS.fullmatch(cell) else []
        if parts and all(int(part).bit_count() == 1 and part[0] != "0" for part in parts):
            raise row.error(f"m: {cell} may be one number or several; give each M a row")
        if cell and name in COLUMNS:
            text = re.sub(r"\D", "", cell) if _GROUPED_DIGITS.fullmatch(cell) else cell
            found[name] = Node.of_text(text, row.file, row.line, name)
        elif cell and _changes_the_problem(name, cell.lower()):
            raise row.error(
                f"the column {name!r:.60} holds {cell!r:.60}, which seems to describe the problem. "
                f"Rename it to one of {', '.join(list(FIELDS)[3:])}; "
                "or start its name with x- to have it ignored"
            )
    return found


def _refuse_split_numbers(row: Node, header: list[str], cells: list[str]) -> None:
    """A spare column after the sizes can take up the second half of `4,096` or `14,336`."""
    last = max(index for index, name in enumerate(header) if name in SIZES)
    has_spare = _numbers(cells[last + 1 : last + 2])
    for (name, left), (after, right) in pairwise(zip(header, cells, strict=False)):
        pair = f"{left},{right}"
        if after != "name" and re.fullmatch(r"\d{1,3},0\d\d", pair):
            raise row.error(f"{pair} looks like one number; write it without its comma")
        is_pair = has_spare and name in ("n", "k") and re.fullmatch(r"\d{1,3},[1-9]\d\d", pair)
        if is_pair and int(left) % 16 and int(left + right) % 256 == 0:
            raise row.error(
                f"{name}: {pair} may be one number or two; write {left}{right}, "
                "or part the cells with tabs"
            )


def _changes_the_problem(name: str, cell: str) -> bool:
    """Whether ignoring this cell could tune another problem than the row describes."""
    if name.startswith("x_") or (cell in _NO_FEATURE and "row_major" not in name):
        return False
    if _FEATURE_SWITCHES.search(name) and SWITCHES.get(cell):
        return True
    if _COUNTS.search(name):
        return cell not in ("1", "1.0")
    is_misspelt = len(name) > 4 and get_close_matches(name[:50], FIELDS, 1, 0.85)
    is_value = cell in MATRIX_DTYPES or _FEATURE_VALUES.fullmatch(cell)
    return bool(is_misspelt or is_value or _FEATURES.search(name))
