"""Reads a list of cards such as `0-3,6`."""

from autotune.space.spelling import whole_number

_HIGHEST = 255


def parse_devices(text: str) -> list[int]:
    """Each card once, in ascending order."""
    devices: set[int] = set()
    for part in text.split(","):
        ends = [whole_number("devices", end.strip(), 0, _HIGHEST) for end in part.split("-", 1)]
        if ends[0] > ends[-1]:
            raise ValueError(f"devices: {part.strip()} runs backwards; write it like 0-3,6")
        devices.update(range(ends[0], ends[-1] + 1))
    return sorted(devices)
