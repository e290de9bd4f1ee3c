"""Where everything is stored."""

import os
from pathlib import Path


def home_dir() -> Path:
    return Path(os.environ.get("AUTOTUNE_HOME") or "~/.autotune").expanduser().absolute()
