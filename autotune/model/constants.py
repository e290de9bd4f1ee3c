"""The timing model's constants, and the store of a user's calibration."""

import json
import warnings
from dataclasses import asdict, dataclass

from autotune.home import calibration_name, digest, write_atomically
from autotune.space import Chip

MODEL_VERSION = 2  # raise it when a change to the replay makes stored estimates incomparable
_FARTHEST = 1000  # a fit moves a constant 12 times at most
_FORMAT = 1  # of a stored calibration

SHORTEST_LAUNCH_US = 1.9  # of any GEMM ever published


@dataclass(frozen=True)
class Constants:
    """Those without a source were fitted by experiments/accuracy/fit_timing.py.

    [1] cannmirror/asc-devkit 0da921b91aeb, examples/01_simd_cpp_api/05_best_practices: the
        folders 01_matrix_compute, 04_memory_access/data_copy and 00_vector_compute
    [2] Ascend/mskpp 065b75cc9d40, csrc/prof_data/resource910b.cpp
    [3] msopmodeling 1.0.9 on PyPI: the profiles among its test data
    """

    launch_us: float = SHORTEST_LAUNCH_US  # any launch
    cold_us: float = 0.438  # more if L2 does not hold the kernel's code either
    # From a call's first miss of L2 until HBM delivers anything. Its cause is not known, and it may
    # be the library's alone. Every kernel pays it, so that it gives ours no gain.
    first_miss_us: float = 2.56
    block_us: float = 0.14  # more for each block that starts: task minus core time [1] [3]
    mixed_us: float = 5.8  # more if 48 vector cores start with them; for fewer, in proportion
    cross_core_us: float = 0.672  # from CrossCoreSetFlag to its wait
    issue_cycles: float = 2.0  # scalar work for one instruction and its operands [1]
    step_cycles: float = 0.9  # each comparison in the kernel; a call is two, a remainder four [1]
    pipe_latency_cycles: float = 21.0  # from an on-core instruction's end to its result [2]
    repeat_cycles: float = 1.75  # 256 bytes through the vector unit, bank conflicts included [1]
    hit_latency_cycles: float = 210.0  # from a transfer's end to its result, if L2 serves it [2]
    miss_latency_cycles: float = 110.0  # more if HBM does
    read_bytes_per_cycle: float = 170.0  # one core, from L2 [2]
    write_bytes_per_cycle: float = 118.0  # one core, to L2 [2]
    burst_cycles: float = 4.1  # each row, or each piece of an unaligned row
    miss_row_cycles: float = 1.48  # more for each row that misses L2
    miss_line_cycles: float = 4.78  # more for each 512 bytes that miss L2
    aliased_row_cycles: float = 1.25  # more for each row whose stride collides in L2
    same_line_cycles: float = 0.0892  # per 512 bytes, for each other core at the same address
    l2_bytes_per_cycle: float = 2570.0  # L2's whole rate, for all cores together
    l2_share: float = 0.85  # of L2 that holds data. Assumed: 75 MB stay and 302 MB do not [1]
    hbm_share: float = 1.0  # of the chip's HBM rate, which was measured into UB [1]
    hbm_row_bytes: float = 19.5  # HBM time lost at each jump to another row
    cube_share: float = 0.985  # of the cube's peak rate, in the best published pipeline [1]
    library_start_cycles: float = 966.0  # the vendor's Matmul object reads its tiling
    library_tile_cycles: float = 666.0  # its scalar work for each tile
    library_step_cycles: float = 117.0  # and for each Mmad with its loads

    @property
    def id(self) -> str:
        """Estimates may be compared only if their constants have the same id."""
        return digest([MODEL_VERSION, *map(float, asdict(self).values())])[:8]

    def start_us(self, blocks: int, vector_cores: int, l2: str) -> float:
        """The whole launch as the replay charges it, with `vector_cores` in each block."""
        first = self.launch_us + self.cold_us * (l2 == "cold")
        return first + blocks * self.each_block_us(vector_cores)

    def each_block_us(self, vector_cores: int) -> float:
        return self.block_us + self.mixed_us * vector_cores / 48

    def hbm_bytes_per_us(self, chip: Chip) -> float:
        return chip.hbm_bytes_per_us * self.hbm_share

    def l2_bytes_per_us(self, chip: Chip) -> float:
        return self.l2_bytes_per_cycle * chip.mhz


def active_constants() -> Constants:
    """The user's calibration if there is one, else the constants fitted to published timings."""
    path = calibration_name()
    try:
        with open(path, encoding="utf-8-sig") as file:
            return _parse(file.read())
    except (FileNotFoundError, NotADirectoryError):
        return Constants()
    except (OSError, ValueError, TypeError, KeyError, RecursionError, OverflowError) as error:
        warnings.warn(
            f"{path} is ignored ({error}); run `autotune calibrate` again, or with --reset",
            stacklevel=1,
        )
        return Constants()


def _parse(text: str) -> Constants:
    stored = json.loads(text)
    if stored["version"] != _FORMAT:
        raise ValueError(f"its version is {stored['version']}, not {_FORMAT}")
    constants = Constants(**stored["constants"])
    for name, shipped in asdict(Constants()).items():
        if not 1 / _FARTHEST <= getattr(constants, name) / shipped <= _FARTHEST:
            raise ValueError(f"{name} is over {_FARTHEST} times away from the shipped {shipped}")
    return constants


def store_constants(constants: Constants) -> None:
    stored = {"version": _FORMAT, "constants": asdict(constants)}
    write_atomically(calibration_name(), json.dumps(stored, indent=2).encode() + b"\n")
