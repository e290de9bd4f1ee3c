"""A config's values as text, each with its place in the file, within limits.

Scalars stay text until the key that holds them says what they are, because YAML 1.1 would read
`010` as 8, `no` as false and `1e3` as a string.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TextIO, TypeVar

import yaml

from autotune.errors import UserError
from autotune.space.options import Number, Option, did_you_mean

T = TypeVar("T")

MAX_FILE_BYTES = 2 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # an alias counts as all that it stands for
MAX_TEXT = 4096

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".md")  # the last two may also hold YAML
FULL_WIDTH = "it has full-width punctuation, so type , and : as in English"
WIDE_COMMA = re.compile("[\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}]")
_CSV_HINT = "a file of shapes is given as `problems: [{csv: shapes.csv}]`"
_CODE_FENCE = re.compile(r"^```\w*", re.MULTILINE)
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = re.compile(r"(?a)([\w |+-]|\.\d)*")  # numbers and options, and no file's suffix
_PLAIN_TAG = re.compile(r"tag:yaml.org,2002:(str|int|float|bool|seq|map)")


class ConfigError(UserError):
    """Its message already says where."""


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES) -> str:
    with path.open("rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise ConfigError(f"{path}: the file is over the limit of {most_bytes // 2**20} MiB")
    text = _decoded(data).unicode_markup or ""
    return _CODE_FENCE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")  # pasted from the web


def open_text(path: Path) -> TextIO:
    """For a file of any size, whose first lines tell its encoding."""
    with path.open("rb") as file:
        encoding = _decoded(file.read(2**16)).original_encoding
    return path.open(encoding=encoding or "utf-8", errors="replace", newline="")


def _decoded(data: bytes) -> Any:
    """By its BOM; else as UTF-8; else as Chinese Windows saves it."""
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "gb18030"])


def fold(key: str) -> str:
    return re.sub(r"[- ]", "_", unicodedata.normalize("NFKC", key).lstrip("\ufeff").strip().lower())


def without_float_form(text: str) -> str:
    """`4096.0`, `1e3` and `4.096e3` as digits. Left to be refused are `1.000`, which may mean a
    thousand, and `4.10E+03`, which a spreadsheet may have rounded."""
    if match := re.fullmatch(r"(\d+)\.00?", text):
        return match[1]
    if match := re.fullmatch(r"(\d+)(?:\.(\d+))?[eE]\+?(\d\d?)", text):
        shift = int(match[3])
        decimals = match[2] or "0" * shift
        if len(decimals) >= shift and not decimals[shift:].strip("0"):
            return match[1] + decimals[:shift]
    return text


class Node(NamedTuple):
    """One of PyYAML's nodes, or a CSV's cell, with what a message about it needs."""

    raw: Any
    file: Path
    line: int
    key: str = ""  # as typed

    @staticmethod
    def of_text(text: str, file: Path, line: int, key: str = "") -> "Node":
        return Node(yaml.ScalarNode("", text, style='"'), file, line, key)

    @property
    def kind(self) -> str:
        """scalar, sequence or mapping, or null for no value."""
        is_plain = self.raw.id == "scalar" and not self.raw.style
        return "null" if is_plain and self.raw.value.lower() in ("", "~", "null") else self.raw.id

    @property
    def text(self) -> str:
        """Empty unless it is a scalar."""
        return self.raw.value.strip() if self.kind == "scalar" else ""

    @property
    def names_table(self) -> bool:
        return self.text.lower().endswith(TABLE_SUFFIXES)

    def error(self, message: object) -> ConfigError:
        return ConfigError(f"{self.file}:{self.line}: {message}")

    def read(self, parse: Callable[[str], T]) -> T:
        """`parse` of this node's text. It names the key in its errors, and we add the place."""
        if self.kind != "scalar":
            raise self.error(f"{self.key}: expected one value, got {self._shown()}")
        try:
            return parse(self.text)
        except UserError as error:
            raise self.error(f"{error}{_width_hint(self.text)}") from None

    def value_of(self, option: Option, name: str = "") -> Any:
        tidy = without_float_form if isinstance(option, Number) else str
        return self.read(lambda text: option.parse(name or self.key, tidy(text)))

    def items(self) -> list["Node"]:
        return [Node(raw, self.file, raw.start_mark.line + 1, self.key) for raw in self.raw.value]

    def each(self) -> list["Node"]:
        """The items of a list. Anything else is a list of one."""
        if self.kind == "sequence" and not self.raw.value:
            raise self.error(f"{self.key}: the list is empty")
        return self.items() if self.kind == "sequence" else [self]

    def entries(self) -> dict[str, "Node"]:
        """A mapping's nodes by their folded keys, with what `<<` merges in."""
        if self.kind != "mapping":
            raise self.error(
                f"{self.key or 'config'}: expected keys and values, got {self._shown()}"
            )
        found: dict[str, Node] = {}
        for key, raw in self.raw.value:
            node = Node(raw, self.file, key.start_mark.line + 1, str(key.value).strip())
            if key.id != "scalar":
                raise node.error("a key must be a name")
            if (first := found.setdefault(fold(node.key), node)) is not node:
                raise node.error(f"duplicate key {node.key!r}: line {first.line} has {first.key!r}")
        for source in found.pop("<<").each() if "<<" in found else ():
            found |= {name: node for name, node in source.entries().items() if name not in found}
        return found

    def mapping(
        self, valid: Collection[str] | None = None, entries: dict[str, "Node"] | None = None
    ) -> dict[str, "Node"]:
        """The entries that have a value. With `valid`, any other key is an error."""
        entries = self.entries() if entries is None else entries
        for name, node in entries.items():
            if valid is not None and name not in valid:
                inside = f" in {self.key}" if self.key else ""
                hint = _CSV_HINT if node.names_table else did_you_mean(name, valid)
                hint = "write a number without a comma" if name.isdecimal() else hint
                raise node.error(f"unknown key {node.key!r}{inside}{_width_hint(node.key)}; {hint}")
        for key, value in self.raw.value:
            if value.end_mark.index == key.end_mark.index:  # no colon, as in {relu}
                raise self.error(f"{key.value}: it has no value; a switch is `{key.value}: true`")
        return {name: node for name, node in entries.items() if node.kind != "null"}

    def _shown(self) -> str:
        kinds = {"sequence": "a list", "mapping": "keys and values", "null": "nothing"}
        return kinds.get(self.kind, f"{self.text!r:.60}{_width_hint(self.text)}")


def _width_hint(text: str) -> str:
    is_wide = re.search("[\u3001\uff0c\uff1a\uff1b\u3010\u3011]", text)
    return f"; {FULL_WIDTH}" if is_wide else ""


def parse_yaml(path: Path) -> tuple[Node, set[int]]:
    """The root, and where in the text each anchor lies that an alias uses."""
    text = read_text(path)
    try:
        composer: Any = _Composer
        text = _with_plain_commas(text) if WIDE_COMMA.search(text) else text
        used = _check_limits(path, yaml.parse(text, _LOADER))
        roots = [
            Node(raw, path, raw.start_mark.line + 1) for raw in yaml.compose_all(text, composer)
        ]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = f", from line {error.context_mark.line + 1}" if error.context_mark else ""
        context = f" ({error.context}{start})" if error.context else ""
        raise ConfigError(
            f"{path}:{line}: not valid YAML: {error.problem}{context}{_likely_cause(text)}"
        ) from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    filled = [root for root in roots if root.kind != "null"]
    if not filled:
        raise ConfigError(f"{path}: the file is empty; `autotune init` writes a starter")
    if filled[1:]:
        raise filled[1].error("a config is one YAML document, and a second starts here")
    return filled[0], used


def _with_plain_commas(text: str) -> str:
    """Inside brackets a full-width comma parts values, unless it may belong to a name or a path."""
    typed, depth, before = list(text), 0, ""
    tokens: Iterator[Any] = yaml.scan(text, _LOADER)
    for token, after in pairwise(tokens):
        depth += (token.id in ("[", "{")) - (token.id in ("]", "}"))
        if depth > MAX_DEPTH:
            break
        if depth and token.id == "<scalar>" and token.plain and before != "?":
            found = WIDE_COMMA.finditer(text, token.start_mark.index, token.end_mark.index)
            places = [each.start() for each in found]
            if after.id == ":":  # a value has run into the next key
                places = places[-1:]
            elif before == ":" or not _WORDS.fullmatch(WIDE_COMMA.sub("", token.value)):
                places = []
            for place in places:
                typed[place] = ","
        before = token.id
    return "".join(typed)


def _likely_cause(text: str) -> str:
    """A character that looks right on the screen."""
    if re.search(r"(?m)^ *\t", text):
        return "; indent with spaces, not tabs"
    if found := re.search(r"(?m)^[^#\n]*?([\u3000\uff01-\uff5e])", text):
        line = text.count("\n", 0, found.start()) + 1
        return f"; line {line} has a {unicodedata.name(found[1])}"
    return ""


class _Composer(yaml.composer.Composer, yaml.resolver.BaseResolver):
    """PyYAML's own over its fast parser, but an anchor may be defined again, as YAML allows."""

    def __init__(self, text: str) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.BaseResolver.__init__(self)
        parser = _LOADER(text)
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event, self.dispose = parser.get_event, parser.dispose

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):
            self.anchors.pop(self.peek_event().anchor, None)
        return super().compose_node(parent, index)


def _check_limits(path: Path, events: Iterator[Any]) -> set[int]:
    """Stops where a limit is passed, before anything is built. Returns the used anchors' places."""
    anchors: dict[str, tuple[int, int, int]] = {}  # each one's place, values and levels
    used, values, key = set(), 0, ""

    def walk(event: Any, depth: int, is_key: bool = False) -> int:
        """Returns the node's levels."""
        nonlocal values, key
        before, levels, fault = values, 1, ""
        if isinstance(event, yaml.AliasEvent):
            place, size, levels = anchors.get(str(event.anchor), (0, 0, 0))
            used.add(place)
            values += size
            fault = "" if size else f"*{event.anchor} comes before the end of any &{event.anchor}"
        else:
            values += not is_key
            anchors.pop(event.anchor, None)
            if event.tag and not _PLAIN_TAG.fullmatch(event.tag):
                fault = f"{key}: the tag {event.tag!r:.80} is not supported"
            elif len(getattr(event, "value", "")) > MAX_TEXT:
                fault = f"{key}: the text is over the limit of {MAX_TEXT} characters"
            elif "\0" in getattr(event, "value", ""):
                fault = f"{key}: the text holds a null character"
            key = getattr(event, "value", key) if is_key else key
        if depth + levels > MAX_DEPTH:
            fault = f"nesting is over the limit of {MAX_DEPTH} levels"
        if values > MAX_VALUES:
            fault = f"over the limit of {MAX_VALUES:,} values, with aliases expanded"
        if fault:
            raise ConfigError(f"{path}:{event.start_mark.line + 1}: {fault}")
        if isinstance(event, yaml.CollectionStartEvent):
            keys = cycle((isinstance(event, yaml.MappingStartEvent), False))
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                levels = max(levels, 1 + walk(inner, depth + 1, next(keys)))
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            anchors[event.anchor] = event.start_mark.index, max(values - before, 1), levels
        return levels

    for event in events:
        if isinstance(event, yaml.NodeEvent):
            walk(event, 0)
    return used
