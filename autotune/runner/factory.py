"""Calls a user's function that returns Ascend C, in processes of its own.

TileLang brings another `tvm`, takes seconds to import, and may crash or hang.
"""

import inspect
import os
import traceback
from functools import partial
from pathlib import Path
from threading import Semaphore

from autotune.child import Child, Children, deadline
from autotune.errors import Failure, MachineError, WorkerLost
from autotune.runner.importing import find_function
from autotune.space import Problem
from autotune.space.problem import FIELDS
from autotune.space.schedule import Knobs

IMPORT_SECONDS = 300
CALL_SECONDS = 120
_CORES_PER_PROCESS = 8  # lowering a variant is much quicker than compiling and checking it


class Factory:
    """Its processes end with it."""

    def __init__(self, file: str, function: str) -> None:
        self._place = Path(file), function
        self._children = Children(partial(Child, partial(_start, *self._place), {}))
        self._turns = Semaphore(1 + min((os.cpu_count() or 1) // _CORES_PER_PROCESS, 7))

    def text(self, problem: Problem, config: Knobs) -> str:
        """Raises a Failure if the function raises, crashes or hangs."""
        job = partial(_call, *self._place, problem, config, CALL_SECONDS)
        try:
            with self._turns:
                return self._children.call(job)
        except WorkerLost as error:
            file = str(self._place[0])
            cause = error if file in str(error) else f"{file} cannot be imported: {error}"
            raise MachineError(str(cause)) from None


def _start(file: Path, name: str) -> None:
    with deadline(IMPORT_SECONDS, f"importing {file}"):
        find_function(file, name)


def _call(file: Path, name: str, problem: Problem, config: Knobs, limit_s: float) -> str:
    function = find_function(file, name)
    signature = inspect.signature(function)
    sizes = dict(
        zip(signature.parameters.values(), (problem.m, problem.n, problem.k), strict=False)
    )
    first = [size for each, size in sizes.items() if each.kind is not each.KEYWORD_ONLY]
    keywords = {each.name: size for each, size in sizes.items() if each.kind is each.KEYWORD_ONLY}
    named = [each for each in list(signature.parameters)[3:] if each in FIELDS]
    keywords |= {field: getattr(problem, field) for field in named} | config
    try:
        signature.bind(*first, **keywords)
    except TypeError as error:
        call = ", ".join(["m, n, k", *(f"{knob}=..." for knob in config)])
        raise MachineError(f"{file}: cannot call {name}({call}): {error}.") from None
    try:
        with deadline(limit_s, f"calling {name}"):
            text = function(*first, **keywords)
    except (Exception, SystemExit) as error:
        reason = "".join(traceback.format_exception_only(error)).strip()[-4000:]
        frames = traceback.extract_tb(error.__traceback__)
        place = next((each for each in frames[::-1] if each.filename == str(file)), frames[-1])
        reason += f" ({Path(place.filename).name}:{place.lineno})"
        raise Failure("compile_error", reason) from None
    if not isinstance(text, str):
        kind = type(text).__name__
        raise Failure("compile_error", f"{name} has to return Ascend C as a str, not {kind}")
    # Plain text: a subclass would be pickled by the name of a module that only we have imported.
    return text.encode(errors="replace").decode("utf-8-sig")
