"""What a node's text means, given its key."""

import math
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from autotune.config.document import Node
from autotune.errors import UserError
from autotune.space.rules import parse_mask
from autotune.space.schedule import parse_knob
from autotune.space.spelling import one_of, whole_number

MAX_NAME = 200

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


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


def name(node: Node) -> str:
    text = node.read(str)
    if not 0 < len(text) <= MAX_NAME or re.search(r"[\x00-\x1f\x7f-\x9f]", text):
        raise node.error(f"{node.key}: expected 1 to {MAX_NAME} characters, none a control code")
    return text


def number(node: Node, low: int, high: int) -> int:
    return node.read(lambda text: whole_number(node.key, without_float_form(text), low, high))


def each_number(node: Node) -> list[Node]:
    """The items of a list of numbers."""
    items = node.each()
    for item in items[1:]:
        if isinstance(item.value, str) and re.fullmatch(r"0\d\d", item.value):
            raise item.error(
                f"{node.key}: {item.value} looks like the end of a number split at its comma; "
                "write 4096 or 4_096, not 4,096"
            )
    return items


def choice(node: Node, choices: Iterable[str]) -> str:
    return node.read(lambda text: one_of(node.key, text, {word: word for word in choices}))


def seconds(node: Node) -> float:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if 0 < float(text) < math.inf:
                return float(text)
        raise UserError(f"{node.key}: expected a positive number, got {text!r}")

    return node.read(parse)


def knob(key: str, node: Node) -> int:
    """One value of a Schedule's knob. A list inside the list of masks is the rules of one mask."""
    if key == "rule_mask" and isinstance(node.value, list):
        return parse_mask([item.read(parse_mask) for item in node.value])
    if key == "stream_k":
        return node.read(lambda text: parse_knob(key, _BOOLEANS.get(text.lower(), text)))
    return node.read(lambda text: parse_knob(key, without_float_form(text)))


def keyword(node: Node) -> Any:
    """One value for a user's kernel, whose type only the text can tell."""
    if isinstance(node.value, list):
        return [keyword(item) for item in node.value]
    if isinstance(node.value, dict):
        return {item.key: keyword(item) for item in node.value.values()}
    if node.value is None:
        return None
    if not node.quoted and node.value.lower() in _BOOLEANS:
        return _BOOLEANS[node.value.lower()]
    with suppress(ValueError):
        return whole_number(node.key, node.value, -(2**64), 2**64)
    with suppress(ValueError):
        if math.isfinite(float(node.value)):
            return float(node.value)
    return node.value


def path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on an unknown ~user)
