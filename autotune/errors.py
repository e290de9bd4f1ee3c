"""Who is to blame: the user's input, the machine, or a variant.

Any other exception is a bug of ours. Nothing may catch it to blame one of these three.
"""

import os
from typing import Literal

Status = Literal["ok", "wrong", "compile_error", "crash", "timeout", "timing_error"]


class UserError(ValueError):
    """The user can mend it, and the message says how. Commands print it without a traceback."""


class MachineError(UserError, OSError):
    """The machine lacks something, such as a compiler, a working card or room on the disk."""


class WorkerLost(MachineError):
    """This process cannot be started again, so its job goes to another."""


class Failure(Exception):
    """The variant is to blame. After a "crash" or a "timeout" its process is replaced."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason

    def __str__(self) -> str:
        return self.reason


class InternalError(Exception):
    """A bug of ours in a child process. The message holds that process's traceback."""


def first_error(output: str) -> str:
    """The line of a compiler's output that names its first error; any other text whole."""
    return next((line for line in output.splitlines() if " error: " in line), output)


def kind_of_fault(reason: str) -> str:
    """Equal for reasons that differ only in their figures, or in where they were saved."""
    import re  # look-up does without it

    cause = first_error(reason).partition(" Reproduce with: ")[0]
    return cause if " error: " in cause else re.sub(r"-?\d[\d.e+-]*( to \S+)?|nan|-?inf", "", cause)


def is_our_bug(error: BaseException) -> bool:
    """For code that calls a library or a user's function, which may raise anything."""
    from traceback import extract_tb  # look-up does without it

    package = os.path.dirname(__file__) + os.sep
    is_inside = all(frame.filename.startswith(package) for frame in extract_tb(error.__traceback__))
    # Native code has no frames. torch's raises RuntimeError, and the system's OSError.
    others = UserError | RuntimeError | OSError | MemoryError | ImportError
    return is_inside and not isinstance(error, others)
