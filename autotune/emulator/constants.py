"""The timing model's constants. Standard library only."""

import hashlib
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Constants:
    launch_us: float = 2.0

    @property
    def id(self) -> str:
        """Estimates may be compared only if made with constants of the same id."""
        return hashlib.sha256(repr(astuple(self)).encode()).hexdigest()[:8]


def active_constants() -> Constants:
    return Constants()
