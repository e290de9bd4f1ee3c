"""Where everything is stored, and how."""

import json
import os
from typing import TYPE_CHECKING

from autotune.errors import UserError

if TYPE_CHECKING:
    from pathlib import Path

# os.environ's own dict: its public `get` takes 1 us for a variable that is not set.
ENVIRON: dict[bytes, bytes] = os.environ._data  # type: ignore[attr-defined]

_KNOWN_SUFFIXES = (
    *(".yaml", ".yml", ".json", ".html", ".htm", ".csv", ".tsv", ".md", ".xls", ".xlsx"),
    *(".py", ".cpp", ".cc", ".asc", ".h", ".hpp", ".db", ".pdf", ".png", ".svg", ".gz", ".zip"),
    *(".xml", ".toml", ".ini", ".jsonl", ".parquet", ".pkl", ".npy", ".pt", ".safetensors"),
)


def home_name() -> str:
    """For look-up, which keeps to os.path: importing pathlib would be a tenth of a first hit."""
    return os.path.abspath(os.path.expanduser(os.environ.get("AUTOTUNE_HOME") or "~/.autotune"))


def best_name() -> str:
    return os.path.join(home_name(), "best")


def calibration_name() -> str:
    return os.path.join(home_name(), "calibration.json")


def home_dir() -> "Path":
    from pathlib import Path

    return Path(home_name())


def build_dir() -> "Path":
    """For what can be compiled again."""
    own = os.environ.get("AUTOTUNE_BUILD_DIR")
    return home_dir() / (os.path.abspath(own) if own else "build")


def check_output(path: "Path", suffixes: tuple[str, ...], *inputs: "Path") -> None:
    """Refuses a file that is read from, or whose name promises another format."""
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"{path} is also an input, and would be lost; name another file")
    stored = map(os.path.realpath, (best_name(), calibration_name()))
    if any(map(path.resolve().is_relative_to, stored)):
        raise UserError(f"{path} is part of what the home stores; name another file")
    if (suffix := path.suffix.lower()) in _KNOWN_SUFFIXES and suffix not in suffixes:
        raise UserError(f"{path}: this writes no {suffix} file; end the name in {suffixes[0]}")


def write_atomically(path: str | os.PathLike[str], data: bytes, is_locked: bool = False) -> None:
    """Readers see the old file or the new one, even if this process is killed.

    Writers that share a lock also share a draft, so that killed ones leave at most one behind.
    """
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, ".draft" if is_locked else f".{name}.{os.getpid()}")
    with open(draft, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def digest(value: object) -> str:
    """Of bytes, or of what JSON can hold."""
    from hashlib import sha256  # loading OpenSSL would be a tenth of a first hit

    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return sha256(data).hexdigest()
