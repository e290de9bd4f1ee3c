"""One way to run a GEMM. Every knob is a whole number."""

from dataclasses import dataclass, fields

from autotune.space.problem import Problem
from autotune.space.rules import ALL_RULES, parse_mask
from autotune.space.spelling import whole_number

# Knobs that may be 0; the others start at 1. Upper limits are legality's business.
_FROM_ZERO = {
    "l1_ka",
    "step_order",
    "swizzle",
    "swizzle_dir",
    "deal",
    "stream_k",
    "cores",
    "repack",
}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """docs/schedules.md defines each knob."""

    block_m: int
    block_n: int
    block_k: int
    l1_k: int
    l1_ka: int = 0  # A's L1 depth where it differs from B's
    step_m: int = 1  # L0 tiles in one L1 tile, along M
    step_n: int = 1
    step_order: int = 0  # 0: those tiles along M first; 1: along N first
    l1_stages: int = 2
    l0_stages: int = 2
    l0c_stages: int = 1
    swizzle: int = 3  # 0: plain row-major order
    swizzle_dir: int = 0
    deal: int = 0  # 0: tiles go round the cores; 1: each core takes a block of them
    split_k: int = 1
    stream_k: int = 0
    cores: int = 0  # 0: all of the chip's
    repack: int = 0  # the sum of 1 for A, 2 for B and 4 for C
    rule_mask: int = ALL_RULES

    def __post_init__(self) -> None:
        values = self.__dict__  # frozen, and still under construction
        for name, value in values.items():
            # A search builds these by the thousand, so plain positive ints skip the parsing.
            if name == "rule_mask":
                values[name] = parse_mask(value)
            elif type(value) is not int or value < 1:
                values[name] = parse_knob(name, value)

    @staticmethod
    def vendor_default(problem: Problem) -> "Schedule":
        """The baseline: CATLASS's default tiling and swizzle, with every rule on."""
        block_k = {"int8": 128, "fp16": 64, "bf16": 64, "fp32": 32}[problem.dtype]
        both_col = problem.layout_a == problem.layout_b == "col"
        return Schedule(
            block_m=256 if both_col else 128,
            block_n=128 if both_col else 256,
            block_k=block_k,
            l1_k=4 * block_k,
            swizzle_dir=0 if problem.m >= problem.n else 1,
        )

    def to_dict(self) -> dict[str, int]:
        return dict(self.__dict__)

    def __str__(self) -> str:
        changed = [
            f"{field.name}={getattr(self, field.name)}"
            for field in fields(self)[3:]
            if getattr(self, field.name) != field.default
        ]
        return " ".join([f"{self.block_m}x{self.block_n}x{self.block_k}", *changed])


KNOBS = tuple(field.name for field in fields(Schedule))


def parse_knob(name: str, value: object) -> int:
    """One value of one knob, as a config or a command line may spell it."""
    if name == "rule_mask":
        return parse_mask(value)
    if name == "stream_k" and isinstance(value, bool):
        return int(value)
    return whole_number(name, value, 0 if name in _FROM_ZERO else 1, 2**31 - 1)
