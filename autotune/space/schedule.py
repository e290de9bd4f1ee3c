"""One way to run a GEMM. Each knob is declared here, and nowhere else."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import MISSING, dataclass, field
from typing import TYPE_CHECKING, Any

from autotune.space.options import SWITCHES, Number, options_of, whole_number
from autotune.space.problem import Problem
from autotune.space.rules import ALL_RULES, parse_mask
from autotune.space.tensor import FRACTAL_ROWS, ceil_div, round_up

if TYPE_CHECKING:
    from autotune.space.plan import Plan

_MAX_VALUE = 2**31 - 1


def _tiles(extent: int, align: int) -> range:
    step = align if align > 32 else 16
    return range(step, min(round_up(extent, align), 2048) + 1, step)


def _steps(extent: int) -> range:
    return range(1, min(ceil_div(extent, FRACTAL_ROWS), 4) + 1)


def _depths(plan: "Plan", most: int = 16384) -> list[int]:
    """Multiples of the K step up to `most`; past 16 steps, eight to each doubling."""
    depths, depth, most = [], plan.k_step, min(round_up(plan.problem.k, plan.k_step), most)
    while depth < most:
        depths.append(depth)
        depth += max(plan.k_step, 2 ** depth.bit_length() // 16)
    return [*depths, most]


@dataclass
class Knob(Number):
    """A whole number. One above `high` makes a Schedule, but an illegal one."""

    low: int = 1
    high: int = _MAX_VALUE
    # What a search takes if no config lists it, from the baseline's plan; else low to high.
    tried: Callable[["Plan"], Iterable[int]] | None = None
    refines: str | None = None  # a config that lists only that knob pins this one to its default
    is_size: bool = False  # most large values fit nothing, so a random draw favours small ones
    is_rare: bool = False  # half of the random draws leave it at its least, as they do a refinement
    # Its name in each compiler that has it; None where that target's code spells it out. For any
    # other compiler it becomes its default, and the export says so.
    exports: Mapping[str, str | None] = field(default_factory=dict)

    def values(self, plan: "Plan") -> Iterable[int]:
        return self.tried(plan) if self.tried else range(self.low, self.high + 1)

    def parse(self, name: str, value: Any) -> int:
        return whole_number(name, value, self.low, _MAX_VALUE)


class SwitchKnob(Knob):
    """Also takes true and false."""

    def parse(self, name: str, value: Any) -> int:
        word = str(value).lower()
        return int(SWITCHES[word]) if word in SWITCHES else super().parse(name, value)


class MaskKnob(Knob):
    """Also takes the names of rules, and lists of them."""

    def parse(self, name: str, value: Any) -> int:
        return parse_mask(value)


def _everywhere(tilelang: str, triton: str | None, tcubetiling: str | None) -> dict[str, Any]:
    return {"tilelang": tilelang, "triton": triton, "catlass": None, "tcubetiling": tcubetiling}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """docs/schedules.md says more on each knob."""

    block_m: int = Knob(
        "M of the L0 tile.",
        tried=lambda plan: _tiles(plan.problem.m, plan.a.align),
        is_size=True,
        exports=_everywhere("block_M", "BLOCK_M", "baseM"),
    ).field()
    block_n: int = Knob(
        "N of the L0 tile.",
        tried=lambda plan: _tiles(plan.problem.columns, plan.b.align),
        is_size=True,
        exports=_everywhere("block_N", "BLOCK_N", "baseN"),
    ).field()
    block_k: int = Knob(
        "K of the L0 tile.",
        tried=lambda plan: _depths(plan, 2048),
        is_size=True,
        exports=_everywhere("block_K", None, "baseK"),
    ).field()
    l1_k: int = Knob(
        "K of the L1 tile.",
        tried=_depths,
        is_size=True,
        exports=_everywhere("K_L1", "BLOCK_K", None),
    ).field()
    l1_ka: int = Knob(
        "K of A's L1 tile where it differs from B's, else 0.",
        low=0,
        tried=lambda plan: [depth for depth in _depths(plan) if depth.bit_count() <= 2],
        refines="l1_k",
        is_size=True,
        exports={"tcubetiling": None},
    ).field(0)
    step_m: int = Knob(
        "L0 tiles in one L1 tile, along M.",
        tried=lambda plan: _steps(plan.problem.m),
        refines="l1_k",
        exports={"tcubetiling": "stepM"},
    ).field(1)
    step_n: int = Knob(
        "L0 tiles in one L1 tile, along N.",
        tried=lambda plan: _steps(plan.problem.columns),
        refines="l1_k",
        exports={"tcubetiling": "stepN"},
    ).field(1)
    step_order: int = Knob(
        "0: those tiles along M first; 1: along N first.",
        low=0,
        high=1,
        refines="l1_k",
        exports={"tcubetiling": "iterateOrder"},
    ).field(0)
    l1_stages: int = Knob(
        "Buffers in L1.", tried=lambda _: (1, 2, 3, 4), exports=_everywhere("S1", None, None)
    ).field(2)
    l0_stages: int = Knob(
        "Buffers in L0A and L0B.",
        tried=lambda _: (1, 2, 3, 4),
        exports=_everywhere("S2", None, "dbL0A"),
    ).field(2)
    l0c_stages: int = Knob(
        "Buffers in L0C.", tried=lambda _: (1, 2), exports={"catlass": None, "tcubetiling": "dbL0C"}
    ).field(1)
    swizzle: int = Knob(
        "Width of the bands in which tiles are visited; 0 is row-major order.",
        low=0,
        tried=lambda _: (0, 1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32),
        exports={"triton": None, "catlass": None},
    ).field(3)
    swizzle_dir: int = Knob(
        "Direction of those bands: 0 or 1.", low=0, high=1, exports={"catlass": None}
    ).field(0)
    deal: int = Knob(
        "Tile assignment. 0: round-robin; 1: a run for each core; 2: as 0, but by slices of K.",
        low=0,
        high=2,
        refines="swizzle",
    ).field(0)
    split_k: int = Knob(
        "Parts of K that different cores sum.",
        tried=lambda plan: range(1, min(plan.cores, ceil_div(plan.problem.k, plan.k_step)) + 1),
        is_size=True,
        is_rare=True,
        exports={"catlass": None},
    ).field(1)
    stream_k: int = SwitchKnob(
        "1: share the last partial wave's K among all cores.",
        low=0,
        high=1,
        refines="split_k",
        exports={"catlass": None},
    ).field(0)
    cores: int = Knob(
        "Cube cores to use; 0 is all.",
        low=0,
        tried=lambda plan: range(1, plan.cores + 1),
        exports={"catlass": None, "tcubetiling": None},
    ).field(0)
    repack: int = Knob(
        "Operands to repack on the vector cores: 1 for A, plus 2 for B, 4 for C, 8 for the scales.",
        low=0,
        high=15,
        tried=lambda plan: [mask for mask in range(16) if not any(plan.repack_obstacles(mask))],
        refines="l1_k",
    ).field(0)
    repack_ring: int = Knob(
        "Of those, the inputs to repack block by block while the cube runs: 1 for A, plus 2 for B.",
        low=0,
        high=3,
        tried=lambda plan: [mask for mask in range(4) if not any(plan.repack_obstacles(mask))],
        refines="l1_k",
    ).field(0)
    vector_cores: int = Knob(
        "Vector cores for each cube core, if any are needed. With 0 the cube sums a split K.",
        low=0,
        high=2,
        refines="l1_k",
    ).field(2)
    handoff_stages: int = Knob(
        "Tiles of sums that may be on their way to the vector cores.",
        low=2,
        high=8,
        tried=lambda _: (2, 4),
        refines="l1_k",
    ).field(2)
    l2_hint: int = SwitchKnob(
        "1: B goes round L2 while M is one tile high, since it is then read once.",
        low=0,
        high=1,
        tried=lambda plan: (0, 1)[: 1 + (max(plan.problem.group_rows()) <= 256)],
        refines="l1_k",
    ).field(0)
    rule_mask: int = MaskKnob(
        "Graph rules to run: a number, or names joined by |.", low=0, high=ALL_RULES
    ).field(511)  # the first release's rules: a released default never changes

    def __post_init__(self) -> None:
        values = self.__dict__  # frozen, and still under construction
        for name, value in values.items():
            # A search builds these by the thousand, so plain ints in range skip the parsing.
            knob = KNOBS[name]
            if type(value) is not int or not knob.low <= value <= knob.high:
                values[name] = knob.parse(name, value)

    @staticmethod
    def vendor_default(problem: Problem) -> "Schedule":
        """The baseline: CATLASS's default tiling and swizzle, with the default rules."""
        block_k = problem.a_dtype.elements(128)
        both_col = problem.layout_a == problem.layout_b == "col"
        block_m = 64 if problem.is_w4a8 else 256 if both_col else 128  # W4A8 doubles the rows
        l1_k = math.gcd(4 * block_k, problem.scale_k or 0)
        return Schedule(
            block_m=block_m,
            block_n=128 if both_col else 256,
            block_k=min(block_k, l1_k),
            l1_k=l1_k,
            swizzle_dir=0 if problem.m >= problem.n else 1,
        )

    def to_dict(self) -> dict[str, int]:
        return dict(self.__dict__)

    def changed(self) -> dict[str, int]:
        """The knobs that are not at their defaults."""
        return {name: value for name, value in vars(self).items() if value != KNOBS[name].default}

    def __str__(self) -> str:
        changed = self.changed()
        tile = "x".join(str(changed.pop(f"block_{axis}")) for axis in "mnk")
        return " ".join([tile, *(f"{name}={value}" for name, value in changed.items())])


KNOBS: dict[str, Knob] = options_of(Schedule)
DEFAULTS = {name: knob.default for name, knob in KNOBS.items() if knob.default is not MISSING}

Knobs = dict[str, Any]  # Schedule.to_dict(), or the keywords of a user's kernel


def fold_knob(name: str) -> str:
    """Users' kernels spell one knob as BLOCK_SIZE_M, BLOCK_M or block_M."""
    return name.lower().replace("_size_", "_")


def tile_knob(names: Iterable[str], axis: str) -> str | None:
    """Of any kernel's knobs, the one that holds its tile's size along "m" or "n"."""
    folded = {fold_knob(name).replace("_", ""): name for name in names}
    kinds = ("block", "blocksize", "tile", "tilesize")
    return next((folded[kind + axis] for kind in kinds if kind + axis in folded), None)


def mask_knobs(config: Knobs) -> list[str]:
    return [
        name
        for name, value in config.items()
        if "mask" in name.lower() and type(value) is int and value >= 0
    ]
