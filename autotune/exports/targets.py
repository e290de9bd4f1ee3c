"""A winner in the terms of four other compilers, with what is lost on the way.

docs/exports.md gives the sources.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from autotune.cache.lookup import best_config
from autotune.errors import UserError
from autotune.space import DEFAULT_CHIP, Chip, Problem, Rule, Schedule
from autotune.space.legality import buffer_use, check
from autotune.space.options import one_of, spelt
from autotune.space.plan import Plan
from autotune.space.rules import rule_names
from autotune.space.schedule import DEFAULTS, KNOBS
from autotune.space.tensor import ceil_div, round_up

# triton.Config takes these as arguments of its own.
_TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@dataclass(frozen=True)
class Export:
    """`str()` of it is text to paste into that compiler's source."""

    to: str
    fields: dict[str, Any]
    notes: tuple[str, ...] = ()  # what the target cannot express, and what to watch for

    def __str__(self) -> str:
        comment = "#" if self.to in ("tilelang", "triton") else "//"
        return "\n".join([*(f"{comment} {note}" for note in self.notes), *self._code()])

    def _code(self) -> list[str]:
        if self.to == "catlass":
            return [f"using {name} = {value};" for name, value in self.fields.items()]
        if self.to == "tcubetiling":
            return [f"tiling.set_{name}({value});" for name, value in self.fields.items()]
        if self.to == "tilelang":
            return [repr(self.fields)]
        meta = {name: value for name, value in self.fields.items() if name not in _TRITON_OPTIONS}
        options = [f"{name}={self.fields[name]!r}" for name in self.fields if name not in meta]
        return [f"triton.Config({', '.join([repr(meta), *options])})"]


def target_name(to: str) -> str:
    return one_of("to", to, spelt(*TARGETS, tilelang="tilelang_ascend", triton="triton_ascend"))


def export(
    problem: Problem, to: str, schedule: Schedule | None = None, chip: str | Chip = DEFAULT_CHIP
) -> Export:
    """`schedule`, or what `best_config` gives, for tilelang, triton, catlass or tcubetiling."""
    to = target_name(to)
    plan = check(problem, schedule or best_config(problem, chip).schedule, chip)
    fields, kept, cautions = TARGETS[to](plan)
    return Export(to, fields, (*_losses(plan, kept), *cautions))


def export_keywords(keywords: dict[str, Any], to: str) -> Export:
    """The winner of a user's own kernel, whose knobs already have their compiler's names."""
    if (to := target_name(to)) not in ("tilelang", "triton"):
        raise UserError(f"to: a kernel of your own exports to tilelang or triton, not to {to}")
    return Export(to, dict(keywords))


def _losses(plan: Plan, kept: Schedule) -> list[str]:
    ours, theirs = plan.schedule.to_dict(), kept.to_dict()
    ours["cores"], theirs["cores"] = plan.cores, kept.cores or plan.chip.cores
    knobs = [
        f"{name}={value} (becomes {theirs[name]})"
        for name, value in ours.items()
        if name != "rule_mask" and value != theirs[name]
    ]
    lost = {"knobs": knobs, "rules": rule_names(plan.rules & ~kept.rule_mask)}
    return [
        f"cannot express the {kind} {', '.join(names)}" for kind, names in lost.items() if names
    ]


class Translation(NamedTuple):
    fields: dict[str, Any]
    kept: Schedule  # what those fields say, in our knobs
    cautions: list[str]


def _kept(plan: Plan, target: str, rules: int = 0, **changed: int) -> Schedule:
    """The nearest schedule that the target can say. A knob that it lacks takes its default."""
    lacking = {name: DEFAULTS[name] for name, knob in KNOBS.items() if target not in knob.exports}
    knobs = lacking | {"l1_k": plan.shallow} | changed | {"rule_mask": plan.rules & rules}
    return replace(plan.schedule, **knobs)


def _named(kept: Schedule, target: str) -> dict[str, Any]:
    """The knobs that the target has under a name of its own."""
    names = {name: knob.exports.get(target) for name, knob in KNOBS.items()}
    return {theirs: getattr(kept, ours) for ours, theirs in names.items() if theirs}


def tilelang(plan: Plan) -> Translation:
    kept = _kept(plan, "tilelang")
    cautions = [*tails(plan.problem, kept).values()]
    if (kept.l1_stages, kept.l0_stages, kept.l1_k) != (2, 2, 4 * kept.block_k):
        cautions.append("the flags of its pipelined example need S1 = S2 = 2, K_L1 = 4 * block_K")
    return Translation(_named(kept, "tilelang"), kept, cautions)


def tails(problem: Problem, kept: Schedule) -> dict[str, str]:
    """By axis. A kernel that assumes whole tiles is silently wrong with these."""
    axes = {
        "M": (problem.m, kept.block_m),
        "N": (problem.n, kept.block_n),
        "K": (problem.k, kept.l1_k),
    }
    return {
        axis: f"tiles of {tile} do not divide {axis} = {extent}, so the kernel must handle a tail"
        for axis, (extent, tile) in axes.items()
        if extent % tile
    }


def triton(plan: Plan) -> Translation:
    schedule = plan.schedule
    stages = min(schedule.l1_stages, 2)
    band = max(schedule.swizzle, 1) if schedule.swizzle_dir == 0 else 1
    swizzle = schedule.swizzle and band
    kept = _kept(plan, "triton", Rule.unit_flag, l1_stages=stages, swizzle=swizzle)
    fields = _named(kept, "triton") | {
        "GROUP_M": band,
        "multibuffer": stages > 1,
        "unit_flag": bool(kept.rule_mask),
    }
    cautions = ["BLOCK_K is the L1 depth; the compiler chooses block_k and l0_stages itself"]
    cautions += tails(plan.problem, kept).values()
    if any(size & (size - 1) for size in (kept.block_m, kept.block_n, kept.l1_k)):
        cautions.append("a block is not a power of two, which upstream Triton's tl.arange refuses")
    return Translation(fields, kept, cautions)


def catlass(plan: Plan) -> Translation:
    kept = _for_catlass(plan)
    policy, kernel = _catlass_policy(kept)
    scheduler = "Splitk" if kept.split_k > 1 else "Streamk" if kept.stream_k else ""
    swizzle = f"{kept.swizzle}, {kept.swizzle_dir}" if kept.swizzle else "1, 0"
    shape = "GemmShape<{}, {}, {}>"
    if kernel.endswith("Tla"):
        shape = "tla::Shape<tla::Int<{}>, tla::Int<{}>, tla::Int<{}>>"
    fields = {
        "L1TileShape": shape.format(kept.block_m, kept.block_n, kept.l1_k),
        "L0TileShape": shape.format(kept.block_m, kept.block_n, kept.block_k),
        "DispatchPolicy": f"Gemm::{policy}",
        "BlockScheduler": f"Gemm::Block::{scheduler}GemmIdentityBlockSwizzle<{swizzle}>",
    }
    factor = f", K in {kept.split_k} parts" if kept.split_k > 1 else ""
    return Translation(fields, kept, [f"for Kernel::{kernel} on {plan.cores} cores{factor}"])


def _for_catlass(plan: Plan) -> Schedule:
    schedule, is_int8 = plan.schedule, plan.problem.dtype == "int8"
    step = max(plan.a.dtype.c0, 16)  # it wants every side of a tile in whole 32 bytes
    knobs = {
        "block_m": round_up(schedule.block_m, step),
        "block_n": round_up(schedule.block_n, step),
        "l0_stages": min(schedule.l0_stages, 4),
    }
    if plan.splits:
        knobs |= {"l1_stages": 2, "l0_stages": 2, "l0c_stages": 1}
        rules = Rule.stagger_k if schedule.stream_k else 0
    elif _is_double_buffered(schedule):
        rules = Rule.prefetch_tile | Rule.stagger_k
    else:
        rules = 0
    rules |= 0 if is_int8 else Rule.unit_flag  # its policies forbid that with int8
    return _shrunk_to_fit(plan, _kept(plan, "catlass", rules, **knobs), step)


def _is_double_buffered(schedule: Schedule) -> bool:
    return (schedule.l1_stages, schedule.l0_stages, schedule.l0c_stages) == (2, 2, 1)


def _shrunk_to_fit(plan: Plan, kept: Schedule, step: int) -> Schedule:
    """A wider tile or a second stage can overfill a buffer."""
    while True:
        use = buffer_use(Plan(plan.problem, kept, plan.chip))
        over = [name for name in ("L1", "L0A", "L0B", "L0C") if use[name][0] > use[name][1]]
        if not over:
            return kept
        if over == ["L1"] and kept.l1_k > max(kept.block_k, step):
            knob = "l1_k"
        elif "L0C" not in over and kept.block_k > step:
            knob = "block_k"
        else:
            knob = "block_m" if kept.block_m > kept.block_n else "block_n"
        kept = replace(kept, **{knob: round_up(getattr(kept, knob) // 2, step)})
        kept = replace(kept, l1_k=max(kept.l1_k, kept.block_k))


def _catlass_policy(kept: Schedule) -> tuple[str, str]:
    """The simplest dispatch policy that says `kept`, and the kernel that takes that policy."""
    unit_flag = "true" if kept.rule_mask & Rule.unit_flag else "false"
    shuffle_k = "true" if kept.rule_mask & Rule.stagger_k else "false"
    if kept.stream_k:
        return f"MmadAtlasA2Streamk<{unit_flag}, {shuffle_k}>", "StreamkMatmul"
    if not _is_double_buffered(kept):
        l1, l0, l0c = kept.l1_stages, kept.l0_stages, kept.l0c_stages
        options = f"{unit_flag}, false, {l0c}, false, {l1}, {l1}, {l0}, {l0}"
        return f"MmadPingpong<Arch::AtlasA2, {options}>", "BasicMatmulTla"
    if kept.rule_mask & (Rule.prefetch_tile | Rule.stagger_k):
        return f"MmadAtlasA2Preload<{unit_flag}, {shuffle_k}>", "BasicMatmulPreload"
    kernel = "SplitkMatmul" if kept.split_k > 1 else "BasicMatmul"
    return f"MmadAtlasA2Pingpong<{unit_flag}>", kernel


def _steps_along_k(plan: Plan) -> tuple[int, int]:
    """A's and B's L1 depths in L0 tiles. In CFG_MDL one's loads must divide the other's."""
    block_k = plan.schedule.block_k
    steps = plan.a.depth // block_k, plan.b.depth // block_k
    few, many = sorted(ceil_div(plan.problem.k, step * block_k) for step in steps)
    return (min(steps), min(steps)) if many % few else steps


def tcubetiling(plan: Plan) -> Translation:
    problem, schedule = plan.problem, plan.schedule
    step_ka, step_kb = _steps_along_k(plan)
    stages = {
        name: min(getattr(schedule, name), 2) for name in ("l1_stages", "l0_stages", "l0c_stages")
    }
    kept = _kept(
        plan,
        "tcubetiling",
        l1_k=step_kb * schedule.block_k,
        l1_ka=step_ka * schedule.block_k if schedule.l1_ka else 0,
        # CFG_MDL holds several L0 tiles of an operand only together with all of its K.
        step_m=schedule.step_m if step_ka * schedule.block_k >= problem.k else 1,
        step_n=schedule.step_n if step_kb * schedule.block_k >= problem.k else 1,
        swizzle=0,
        **stages,
    )
    tile_m, tile_n = kept.block_m * kept.step_m, kept.block_n * kept.step_n
    tiles = ceil_div(problem.m, tile_m) * ceil_div(problem.n, tile_n)
    fields = {
        "usedCoreNum": min(plan.cores, tiles),
        "M": problem.m,
        "N": problem.n,
        "Ka": problem.k,
        "Kb": problem.k,
        "singleCoreM": min(tile_m, problem.m),
        "singleCoreN": min(tile_n, problem.n),
        "singleCoreK": problem.k,
        **_named(kept, "tcubetiling"),
        "depthA1": kept.step_m * step_ka * kept.l1_stages,
        "depthB1": kept.step_n * step_kb * kept.l1_stages,
        "stepKa": step_ka,
        "stepKb": step_kb,
        "isBias": int(plan.cube_bias),
        "dbL0B": kept.l0_stages,
    }
    cautions = ["for CFG_MDL; set these over what GetTiling returns"]
    if tiles > plan.cores:
        cautions.append(
            f"the kernel must loop: {tiles} single-core blocks go to {plan.cores} cores"
        )
    return Translation(fields, kept, cautions)


TARGETS: dict[str, Callable[[Plan], Translation]] = {
    "tilelang": tilelang,
    "triton": triton,
    "catlass": catlass,
    "tcubetiling": tcubetiling,
}
