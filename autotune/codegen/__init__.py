"""Problem and schedule in, Ascend C out.

CANN and TileLang each ship their own `tvm`, so apache-tvm is only ever imported by generator
processes. This module is their client; every other module of the package runs inside them.
"""

import atexit
import json
import os
import queue
import subprocess
import sys
from pathlib import Path

from autotune.space import DEFAULT_CHIP, Chip, Problem, Schedule
from autotune.space.legality import check

_idle: queue.LifoQueue["subprocess.Popen[str]"] = queue.LifoQueue()


class GeneratorError(OSError):
    """The generator process could not start, died, or hit a bug of its own."""


def generate(problem: Problem, schedule: Schedule, chip: Chip | str = DEFAULT_CHIP) -> str:
    """The kernel and its launcher as one Ascend C file. Threads may call this at once."""
    plan = check(problem, schedule, chip)
    request = json.dumps([problem.to_dict(), schedule.to_dict(), plan.chip.name])
    process = _take()
    assert process.stdin and process.stdout
    try:
        print(request, file=process.stdin, flush=True)
        line = process.stdout.readline()
        if not line:
            raise GeneratorError(f"the generator process ended with status {process.wait()}")
    except BaseException:
        _stop(process)  # its answer would reach the next caller
        raise
    _idle.put(process)
    reply = json.loads(line)
    if "error" in reply:
        raise GeneratorError(f"cannot generate {problem} with {schedule}: {reply['error']}")
    return str(reply["source"])


def _take() -> "subprocess.Popen[str]":
    try:
        while (process := _idle.get_nowait()).poll() is not None:
            _stop(process)
        return process
    except queue.Empty:
        return subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("server.py")), json.dumps(sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ
            | {"PYTHONPATH": "", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "OMP_NUM_THREADS": "1"}
            | {"AUTOTUNE_RECORD": ""},
            start_new_session=True,  # Ctrl-C is the caller's; the end of its stdin stops it
        )


def _stop(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.communicate()


@atexit.register
def _stop_idle() -> None:
    while not _idle.empty():
        _stop(_idle.get())


def _forget_idle() -> None:
    global _idle
    _idle = queue.LifoQueue()


os.register_at_fork(after_in_child=_forget_idle)  # they answer to the parent
