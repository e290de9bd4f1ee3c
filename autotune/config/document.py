"""YAML as a tree of text with line numbers, within limits.

Scalars stay text until the key that holds them says what they are, because YAML 1.1 would read
`010` as 8, `no` as false and `1e3` as a string.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from autotune.errors import UserError
from autotune.space.spelling import did_you_mean

T = TypeVar("T")

MAX_FILE_BYTES = 2 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000  # an alias counts as all that it stands for
MAX_TEXT = 4096

_CSV_HINT = "a file of shapes is given as `problems: [{csv: shapes.csv}]`"
_CODE_FENCE = re.compile(r"^```\w*", re.MULTILINE)
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class ConfigError(UserError):
    """Its message already says where."""


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: the file is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from None
    return _CODE_FENCE.sub("", text).replace("\N{NO-BREAK SPACE}", " ")  # pasted from the web


def fold(key: str) -> str:
    return re.sub(r"[- ]", "_", unicodedata.normalize("NFKC", key).strip().lower())


@dataclass(slots=True)
class Node:
    value: Any  # text, None, list[Node], or dict[str, Node] by folded key
    file: Path
    line: int
    key: str = ""  # as typed
    quoted: bool = False
    aliased: bool = False

    @property
    def names_csv(self) -> bool:
        return isinstance(self.value, str) and self.value.lower().endswith(".csv")

    def error(self, message: object) -> ConfigError:
        return ConfigError(f"{self.file}:{self.line}: {message}")

    def read(self, parse: Callable[[str], T]) -> T:
        """`parse` of this node's text. It names the key in its errors, and we add the place."""
        if not isinstance(self.value, str):
            raise self.error(f"{self.key}: expected one value, got {self._kind()}")
        try:
            return parse(self.value)
        except ConfigError:
            raise
        except UserError as error:
            raise self.error(error) from None

    def each(self) -> list["Node"]:
        """The items of a list. Anything else is a list of one."""
        if self.value == []:
            raise self.error(f"{self.key}: the list is empty")
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, valid: Collection[str] | None = None) -> dict[str, "Node"]:
        """The keys that have a value. With `valid`, any other key is an error."""
        if not isinstance(self.value, dict):
            raise self.error(
                f"{self.key or 'config'}: expected keys and values, got {self._kind()}"
            )
        for name, node in self.value.items():
            if valid is not None and name not in valid:
                inside = f" in {self.key}" if self.key else ""
                hint = _CSV_HINT if node.names_csv else did_you_mean(name, valid)
                raise node.error(f"unknown key {node.key!r}{inside}; {hint}")
        return {name: node for name, node in self.value.items() if node.value is not None}

    def holds_used_anchor(self) -> bool:
        inner = self.value.values() if isinstance(self.value, dict) else self.value
        is_leaf = not isinstance(self.value, dict | list)
        return self.aliased or (not is_leaf and any(node.holds_used_anchor() for node in inner))

    def _kind(self) -> str:
        kinds = {list: "a list", dict: "keys and values", type(None): "nothing"}
        return kinds.get(type(self.value), f"{self.value!r:.60}")


def parse_yaml(path: Path) -> Node:
    text = read_text(path)
    try:
        return _Builder(path, yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = f", from line {error.context_mark.line + 1}" if error.context_mark else ""
        context = f" ({error.context}{start})" if error.context else ""
        raise ConfigError(
            f"{path}:{line}: not valid YAML: {error.problem}{context}{_likely_cause(text)}"
        ) from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None


def _likely_cause(text: str) -> str:
    """A character that looks right on the screen."""
    if re.search(r"(?m)^ *\t", text):
        return "; indent with spaces, not tabs"
    if found := re.search(r"(?m)^[^#\n]*?([\u3000\uff01-\uff5e])", text):
        line = text.count("\n", 0, found.start()) + 1
        return f"; line {line} has a {unicodedata.name(found[1])}"
    return ""


class _Builder:
    """Builds nodes from parser events, so that a limit stops the parse where it is passed."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str, tuple[Node, int, int]] = {}  # with its values and its levels
        self.values = 0
        self.deepest = 0

    def document(self) -> Node:
        starts = (e for e in self.events if isinstance(e, yaml.DocumentStartEvent))
        roots = (self.node(next(self.events), "", 1) for _ in starts)
        filled = (root for root in roots if root.value is not None)
        if not (root := next(filled, None)):
            raise ConfigError(f"{self.path}: the file is empty; `autotune init` writes a starter")
        if second := next(filled, None):
            raise second.error("a config is one YAML document, and a second starts here")
        return root

    def node(self, event: Any, key: str, depth: int) -> Node:
        node = Node(None, self.path, event.start_mark.line + 1, key)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(node, str(event.anchor), depth)
        if event.tag and not re.fullmatch(
            r"tag:yaml.org,2002:(str|int|float|bool|seq|map)", event.tag
        ):
            raise node.error(f"{key}: the tag {event.tag!r:.80} is not supported")
        values_before, deepest_before, self.deepest = self.values, self.deepest, depth
        self.count(node, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            self.scalar(node, event)
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = [self.node(item, key, depth + 1) for item in self.children()]
        else:
            node.value = self.mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = (node, self.values - values_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return node

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def count(self, node: Node, values: int, depth: int) -> None:
        self.values += values
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise node.error(f"nesting is over the limit of {MAX_DEPTH} levels")
        if self.values > MAX_VALUES:
            raise node.error(f"over the limit of {MAX_VALUES:,} values, with aliases expanded")

    def scalar(self, node: Node, event: Any) -> None:
        if len(event.value) > MAX_TEXT:
            raise node.error(f"{node.key}: the text is over the limit of {MAX_TEXT} characters")
        node.quoted = bool(event.style)
        if node.quoted or event.value.lower() not in ("", "~", "null"):
            node.value = event.value.strip()

    def alias(self, node: Node, anchor: str, depth: int) -> Node:
        if anchor not in self.anchors:
            raise node.error(f"*{anchor} comes before the end of any &{anchor}")
        target, values, levels = self.anchors[anchor]
        self.count(node, values, depth + levels)
        target.aliased = True
        node.value, node.quoted = target.value, target.quoted
        return node

    def mapping(self, depth: int) -> dict[str, Node]:
        found: dict[str, Node] = {}
        for event in self.children():
            here = Node(None, self.path, event.start_mark.line + 1)
            if not isinstance(event, yaml.ScalarEvent) or len(event.value) > MAX_TEXT:
                raise here.error("a key must be a name")
            name = fold(event.value)
            if first := found.get(name):
                raise here.error(
                    f"duplicate key {event.value!r}: line {first.line} has {first.key!r}"
                )
            found[name] = self.node(next(self.events), event.value.strip(), depth)
            found[name].line = here.line
        if merge := found.pop("<<", None):
            for source in merge.each():
                source.mapping()
                found |= {name: node for name, node in source.value.items() if name not in found}
        return found
