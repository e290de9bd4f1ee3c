"""The Atlas A2 and A3 chips, from the vendor's platform_config/Ascend910*.ini.

The HBM rates and the 910B4's clock are not from there. Rows are those of experiments/data.
- 1.49 TB/s is the vendor's copy into UB (asc-devkit 0da921b91aeb, best practices, data_copy).
- 1.83 TB/s: one call in a model read its weights that fast (MD0168), perhaps after a prefetch.
- 1.45 TB/s: a 910B4-1 read 970 MiB of weights in 705 us (FG0002).
- The 910B4 and the parts of 1500 MHz were not measured. msopmodeling 1.0.9 rates the first at half
  of the others, and the rest are taken as the parts with the same memory.
- The platform files give both B4 parts 1500 MHz. msopmodeling says 1650, and the library reaches
  247 TFLOPS on a B4-1, which is more than the peak at 1500.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from autotune.errors import UserError
from autotune.space.options import Choice, did_you_mean, spelt, whole_number

KIB = 1024
DEFAULT_CHIP = "Ascend910B3"

L2 = Choice(
    "What L2 holds when the timing starts: nothing, all operands, or the activations alone.",
    spelt("cold", "warm", "served"),
)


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

    @property
    def whole_name(self) -> str:
        return self.name.partition("/")[0]

    def with_cores(self, cores: int) -> "Chip":
        """A virtual slice has a name of its own, since its winners suit no whole card."""
        return (
            self if cores >= self.cores else replace(self, name=f"{self.name}/{cores}", cores=cores)
        )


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
    """Accepts `Ascend910B3`, `910b3` and the like; `910B3/6` is a slice with six cube cores."""
    if isinstance(name, Chip):
        usual = CHIPS.get(name.name, name)
        return replace(name, name=usual.with_cores(name.cores).name) if usual != name else name
    whole, is_slice, cores = str(name).partition("/")
    folded = _fold(whole)
    if folded not in _BY_SPELLING:
        hint = did_you_mean(f"Ascend{folded}", CHIPS)
        raise UserError(f"chip: unknown chip {name!r}; {hint}")
    chip = _BY_SPELLING[folded]
    return chip.with_cores(whole_number("chip: cores", cores, 1, chip.cores)) if is_slice else chip


def known_chip(name: str) -> Chip | None:
    """Users' own kernels also run on devices that we have no model of."""
    return find_chip(name) if name.partition("/")[0] in CHIPS else None
