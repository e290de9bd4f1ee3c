"""Reads a list of cards such as `0-3,6`."""

import re

from autotune.errors import UserError

_RANGE = re.compile(r"\s*([0-9]{1,3})\s*(?:-\s*([0-9]{1,3})\s*)?")


def parse_devices(text: str) -> list[int]:
    """Each card once, in ascending order."""
    devices: set[int] = set()
    for part in text.split(","):
        ends = _RANGE.fullmatch(part)
        if not ends or not (cards := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise UserError(f"devices: expected card numbers such as 0-3,6, got {text!r}")
        devices.update(cards)
    return sorted(devices)
