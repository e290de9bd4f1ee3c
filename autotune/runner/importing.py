"""Imports a function from a user's file, in a child process."""

import functools
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from autotune.errors import MachineError
from autotune.home import digest
from autotune.space.options import did_you_mean


def find_function(file: Path, name: str) -> Callable[..., object]:
    names = vars(_import(file))
    functions = {key: value for key, value in names.items() if callable(value)}
    if name not in functions:
        hint = did_you_mean(name, functions) if functions else "it defines none"
        raise MachineError(f"{file} has no function {name!r}; {hint}")
    found: Callable[..., object] = functions[name]
    return found


@functools.cache
def _import(file: Path) -> ModuleType:
    """As if run as a script, but under a name of its own, which can hide no installed module."""
    module = ModuleType(f"user_kernel_{digest(bytes(file))[:16]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    sys.path.append(str(file.parent))
    try:
        exec(compile(file.read_bytes(), file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        reason = "".join(traceback.format_exception_only(error)).strip()
        raise MachineError(f"{file} cannot be imported: {reason}") from None
    return module
