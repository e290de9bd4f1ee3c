"""What holds a kernel back by its estimate, and what to try."""

from typing import NamedTuple

from autotune.model.constants import Constants
from autotune.model.replay import PIPE_JOBS, Estimate
from autotune.space.plan import Plan, is_aliased
from autotune.space.tensor import LINE_BYTES

_FULL = 0.75  # busy for this share of the run, a resource bounds it
_UNEVEN = 1.1
_REREAD = 1.3  # times the operands' bytes

_Advice = tuple[str, str]  # the cause, and what to try

_NARROWER = "a narrower type for the weights"
_ALIGN = "pad the rows to a multiple of 512 bytes, or store the weights as NZ"
_BY_PIPE: dict[str, _Advice] = {
    "scalar": ("the tiles are so small that loops and addresses take the time", "larger tiles"),
    "mte2": ("each core loads its tiles as fast as it can", "NZ weights, or a larger l1_k"),
    "mte1": ("narrow tiles are moved into L0 many times", "larger block_m and block_n"),
    "cube": ("the cube multiplies nearly all the time", "a narrower type; no schedule gains much"),
    "fixpipe": ("K is short, so storing C takes the time", "a narrower output type"),
}


class Bound(NamedTuple):
    name: str  # launch, hbm, l2, a pipe, or waiting
    reason: str  # the figures
    cause: str
    advice: str


def find_bound(estimate: Estimate, plan: Plan, constants: Constants) -> Bound:
    chip, run_us = plan.chip, estimate.time_us - estimate.launch_us
    if estimate.launch_us > run_us:
        advice = "one call for several GEMMs, by a batch or by joining their weights"
        reason = "starting the cores takes longer than their work"
        return Bound("launch", reason, "the GEMM is too small to pay for its launch", advice)
    # These come first, since a pipe that waits for memory counts as busy.
    shared_us = {
        "hbm": estimate.hbm_bytes / constants.hbm_bytes_per_us(chip),
        "l2": estimate.gm_bytes / constants.l2_bytes_per_us(chip),
    }
    name, needed_us = max(shared_us.items(), key=lambda item: item[1])
    pipe, busy_us = max(estimate.busiest_us.items(), key=lambda item: item[1])
    if needed_us > max(_FULL * run_us, estimate.busiest_us.get("cube", 0)):
        reason = f"at {name.upper()}'s full rate the bytes take {needed_us / run_us:.0%} of the run"
        return Bound(name, reason, *_of_memory(name, estimate, plan))
    busy = f"{pipe} ({PIPE_JOBS[pipe]}) is busy for {busy_us / run_us:.0%} of the run"
    if is_uneven := busy_us > _UNEVEN * estimate.busy_us[pipe]:
        busy += f" on the busiest core, {estimate.busy_us[pipe] / run_us:.0%} on average"
    if estimate.blocks < chip.cores:
        busy += f"; only {estimate.blocks} of {chip.cores} cores have work"
    streamed_us = shared_us["hbm"] + constants.first_miss_us * bool(estimate.hbm_bytes)
    if pipe == "mte2" and min(busy_us, streamed_us) > _FULL * run_us and not _slow_rows(plan):
        return Bound(pipe, busy, "the cores mostly wait for the operands from HBM", _NARROWER)
    if busy_us > _FULL * run_us:
        return Bound(pipe, busy, *_of_pipe(pipe, estimate, plan, is_uneven))
    return Bound("waiting", f"at most, {busy}", *_longest_wait(estimate, plan, constants))


def _of_memory(name: str, estimate: Estimate, plan: Plan) -> _Advice:
    if name == "l2":
        return "the cores read the same operands from L2 many times", "larger tiles"
    if estimate.hbm_bytes > _REREAD * plan.problem.operand_bytes:
        return (
            "operands drop out of L2 and are read again",
            "another swizzle, or split_k with deal=2",
        )
    return (
        "the operands stream from HBM near its full rate",
        _NARROWER,
    )


def _of_pipe(pipe: str, estimate: Estimate, plan: Plan, is_uneven: bool) -> _Advice:
    if pipe == "mte2" and (names := _slow_rows(plan)):
        return f"the rows of {names} are unaligned or collide in L2, and load slowly", _ALIGN
    if estimate.blocks < _FULL * plan.chip.cores:
        return "there are too few tiles for the cores", "smaller tiles, or split_k"
    if is_uneven:
        return "some cores get more tiles than others", "tiles that fill whole waves, or stream_k"
    if pipe in _BY_PIPE:
        return _BY_PIPE[pipe]
    if plan.problem.is_weight_only:
        return "the vector cores widen the weights for the cube", "int8 activations (W8A8)"
    if plan.fed:
        return "unaligned rows are repacked while the cube runs", _ALIGN
    return "the vector cores finish tiles slower than the cube sums them", "vector_cores=2"


def _slow_rows(plan: Plan) -> str:
    plain = [x.name for x in (plan.a, plan.b) if not (x.is_packed or x.is_repacked)]
    rows = {x.name: x.dtype.nbytes(x.pitch) for x in map(plan.problem.tensor, plain)}
    slow = (
        name.upper() for name, n in rows.items() if (n > LINE_BYTES and n % 128) or is_aliased(n)
    )
    return " and ".join(slow)


def _longest_wait(estimate: Estimate, plan: Plan, constants: Constants) -> _Advice:
    """No pipe is full, so they take turns. Of the steps that overlap with nothing, the longest."""
    busy, schedule, problem = estimate.busiest_us, plan.schedule, plan.problem
    vector_us = max(busy.get(name, 0) for name in ("vector", "vector_mte2", "vector_mte3"))
    vector_us += constants.cross_core_us
    first_us = busy["mte2"] / plan.k_blocks + constants.first_miss_us * bool(estimate.hbm_bytes)
    waits = {
        ("the cube waits for its first tile to load", "a smaller l1_k, or more work in a call"): (
            first_us
        ),
        ("with one L1 buffer, loading and multiplying take turns", "l1_stages=2"): (
            (schedule.l1_stages == 1) * min(busy["mte2"], busy["cube"])
        ),
        ("with one L0 buffer, the cube waits for every move into L0", "l0_stages=2"): (
            (schedule.l0_stages == 1) * min(busy["mte1"], busy["cube"])
        ),
        ("the cube waits while each tile of C is stored", "l0c_stages=2, or the rule unit_flag"): (
            (schedule.l0c_stages == 1) * busy["fixpipe"]
        ),
    }
    if problem.is_w4a8:
        cause = "A is split into int4 halves first", "more rows or experts in a call"
    elif plan.repacks_first and not plan.packs_scales:
        cause = "unaligned rows are repacked first", f"repack_ring; better, {_ALIGN}"
    elif plan.packs_scales:
        cause = "the scales are packed first", "scales that are packed already (scale_dtype uint64)"
    elif problem.token_quant:
        cause = "the rows are quantised after all tiles are done", "SwiGLU without token_quant"
    elif plan.splits:
        cause = "the slices of K are added up at the end", "a smaller split_k"
    elif plan.fed:
        cause = "the cube waits for the vector cores to prepare its operands", "vector_cores=2"
    else:
        cause = "the vector cores finish each tile after the cube", "more handoff_stages"
    waits[cause] = vector_us * plan.syncs_cores
    return max(waits, key=waits.__getitem__)
