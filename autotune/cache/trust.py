"""Which stored source may run.

Files in `best/` travel and get edited. `trusted/` stays in the home, and holds a digest of each
text that was validated or generated here.
"""

import os
from contextlib import suppress

from autotune.cache.result import Result
from autotune.errors import UserError
from autotune.home import digest, home_name, write_atomically
from autotune.kernels import GENERATED
from autotune.version import SAME_INSTRUCTIONS


def receipt(winner: Result) -> str:
    # The key and schedule are digested too, or one winner's text could be pasted into another.
    key = [winner.problem.to_dict(), winner.chip, winner.generator, winner.description]
    return os.path.join(home_name(), "trusted", f"v1-{digest([*key, winner.source])}")


def is_trusted(winner: Result) -> bool:
    return winner.generator in SAME_INSTRUCTIONS and os.path.exists(receipt(winner))


def mark_trusted(winner: Result) -> None:
    if winner.kind.is_generated:
        write_atomically(receipt(winner), b"")


def safe_source(winner: Result) -> str:
    """The winner's Ascend C: the stored text if it was made in this home, else generated anew."""
    if is_trusted(winner):
        return winner.source
    from importlib.metadata import distributions

    if winner.time_us and not any(distributions(name="apache-tvm")):  # CANN has a `tvm` of its own
        raise UserError(
            f"the source in {winner.file_name} was not made in this home by this version, and "
            "generating it anew needs apache-tvm. Run `autotune cache import` on a full install, "
            "then copy that whole AUTOTUNE_HOME here."
        )
    source = GENERATED.source(winner.problem, winner.schedule, winner.chip)
    if source == winner.source:
        with suppress(OSError):  # a read-only home only costs generating it again
            mark_trusted(winner)
    return source
