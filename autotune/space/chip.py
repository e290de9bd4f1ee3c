"""The Atlas A2 and A3 chips, from the vendor's platform_config/Ascend910*.ini.

The HBM rates and the 910B4's clock are not from there; docs/estimates.md gives their sources.
"""

from dataclasses import dataclass
from typing import ClassVar

from autotune.errors import UserError
from autotune.space.options import Choice, did_you_mean, spelt

KIB = 1024
DEFAULT_CHIP = "Ascend910B3"

L2 = Choice(
    "What L2 holds when the timing starts: nothing, all operands, or the activations alone.",
    spelt("cold", "warm", "served"),
)
# Inside a model the op before has just written these, so `served` finds them in L2.
ACTIVATIONS = ("a", "token_scale", "group_ends", "group_counts")


@dataclass(frozen=True)
class Chip:
    name: str
    cores: int  # cube cores; each has two vector cores
    mhz: int
    l2_mib: int
    hbm_gib: int
    hbm_bytes_per_us: float = 1.49e6  # measured over hundreds of MB
    best_bytes_per_us: float = 0  # where some call was faster still, perhaps by a prefetch

    # All of it, as CATLASS claims: the SDK's top 128 bytes serve only its Matmul message queue.
    l1_bytes: ClassVar[int] = 512 * KIB
    l0a_bytes: ClassVar[int] = 64 * KIB
    l0b_bytes: ClassVar[int] = 64 * KIB
    l0c_bytes: ClassVar[int] = 128 * KIB
    bias_table_bytes: ClassVar[int] = 1 * KIB
    fixpipe_buffer_bytes: ClassVar[int] = 7 * KIB
    scale_buffer_bytes: ClassVar[int] = 2 * KIB  # the part of that which holds scales
    ub_bytes: ClassVar[int] = 192 * KIB
    ub_reserved_bytes: ClassVar[int] = 8 * KIB  # at the top, for some of the vendor's vector calls


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("Ascend910B1", 24, 1850, 192, 64),
        Chip("Ascend910B2", 24, 1800, 192, 64),
        Chip("Ascend910B2C", 24, 1800, 192, 64),
        Chip("Ascend910B3", 20, 1800, 192, 64),
        Chip("Ascend910B4", 20, 1650, 96, 32, 0.745e6),
        Chip("Ascend910B4-1", 20, 1650, 168, 32, 1.45e6),
        Chip("Ascend910_9391", 24, 1850, 192, 64, best_bytes_per_us=1.83e6),
        Chip("Ascend910_9392", 24, 1850, 192, 64, best_bytes_per_us=1.83e6),
        Chip("Ascend910_9381", 24, 1800, 192, 64, best_bytes_per_us=1.83e6),
        Chip("Ascend910_9382", 24, 1800, 192, 64, best_bytes_per_us=1.83e6),
        Chip("Ascend910_9372", 20, 1800, 192, 64),
        Chip("Ascend910_9362", 20, 1500, 168, 64),
        Chip("Ascend910_9363", 20, 1500, 168, 32, 1.45e6),
    )
}

MOST_HBM_GIB = max(chip.hbm_gib for chip in CHIPS.values())


def _fold(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower())).removeprefix("ascend")


_BY_SPELLING = {_fold(name): chip for name, chip in CHIPS.items()}


def find_chip(name: "str | Chip") -> Chip:
    """Accepts `Ascend910B3`, `910b3` and the like."""
    if isinstance(name, Chip):
        return name
    folded = _fold(str(name))
    if folded not in _BY_SPELLING:
        hint = did_you_mean(f"Ascend{folded}", CHIPS)
        raise UserError(f"chip: unknown chip {name!r}; {hint}")
    return _BY_SPELLING[folded]
