"""Which stored source may run.

Files in `best/` travel and get edited. `trusted/` stays in the home, and holds a digest of each
text that was validated or generated here.
"""

from contextlib import suppress
from typing import TYPE_CHECKING

from autotune.cache.winner import Winner, digest
from autotune.errors import UserError
from autotune.home import home_dir
from autotune.version import GENERATOR

if TYPE_CHECKING:
    from pathlib import Path


def receipt(winner: Winner) -> "Path":
    # The key and schedule are digested too, or one winner's text could be pasted into another.
    vouched = [winner.problem.to_dict(), winner.chip, winner.generator, str(winner.schedule)]
    return home_dir() / "trusted" / f"v1-{digest([*vouched, winner.source])}"


def vouch_for(winner: Winner) -> None:
    if not winner.kernel:
        path = receipt(winner)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def safe_source(winner: Winner) -> str:
    """The winner's Ascend C: the stored text if it was made in this home, else generated anew."""
    if winner.generator == GENERATOR and receipt(winner).exists():
        return winner.source
    from importlib.metadata import distributions

    if not any(distributions(name="apache-tvm")):  # CANN has a `tvm` of its own
        raise UserError(
            f"the source in {winner.file_name} was not made in this home by this version, and "
            "generating it anew needs apache-tvm. Run `autotune cache import` on a full install, "
            "then copy that whole AUTOTUNE_HOME here."
        )
    from autotune.codegen import generate

    source: str = generate(winner.problem, winner.schedule, winner.chip)
    if source == winner.source:
        with suppress(OSError):  # a read-only home only costs generating it again
            vouch_for(winner)
    return source
