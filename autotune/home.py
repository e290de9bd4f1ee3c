"""Where everything is stored."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path


def home_name() -> str:
    """For look-up, which keeps to os.path: importing pathlib would be a tenth of a first hit."""
    return os.path.abspath(os.path.expanduser(os.environ.get("AUTOTUNE_HOME") or "~/.autotune"))


def home_dir() -> "Path":
    from pathlib import Path

    return Path(home_name())
