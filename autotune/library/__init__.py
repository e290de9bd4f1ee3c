"""The vendor's library in the timing model. See docs/estimates.md.

Its host code's choices are worked out again here, and its kernels' instructions are listed
directly. Nothing comes from our generator or our schedules, so that they cannot move the yardstick.
"""

from dataclasses import replace

from autotune.errors import UserError
from autotune.library import composite, grouped, matmul, quant
from autotune.library.kernel import Kernel
from autotune.library.programs import assemble
from autotune.model.constants import Constants, active_constants
from autotune.model.explanation import missing_evidence_for, roofline_us
from autotune.model.replay import Estimate, Trace
from autotune.space import DEFAULT_CHIP, Chip, Problem, find_chip
from autotune.space.chip import L2
from autotune.space.combinations import most_library_groups
from autotune.space.options import expect
from autotune.space.tensor import MAX_STRIDE, ceil_div

_MOST_STEPS = 2**23  # of 128x256 tiles through K; about as many instructions as `estimate` takes
_MOST_TILES = 2**19


class NoEstimate(UserError):
    """The library has no kernel for the problem, or one that is too long to replay."""


def estimate_library(
    problem: Problem, chip: str | Chip = DEFAULT_CHIP, l2: str = "cold"
) -> Estimate:
    """As `estimate`, for the kernel and tiling that the vendor's library would choose.

    The first of its `.notes` names them. Raises ValueError if the library has no such kernel.
    """
    expect("problem", problem, Problem)
    chip, l2 = find_chip(chip), L2.parse("l2", l2)
    kernel, constants = library_kernel(problem, chip), active_constants()
    found = assemble(kernel, constants).estimate(chip, l2, constants)
    notes = (str(kernel), *kernel.notes, *missing_evidence_for(problem, chip))
    return replace(found, roofline_us=roofline_us(problem, chip, l2), notes=notes)


def library_estimate_us(problem: Problem, chip: str | Chip, l2: str) -> float | None:
    """What an estimate of ours is shown beside; None where there is nothing to compare with."""
    try:
        return estimate_library(problem, chip, l2).time_us
    except NoEstimate:
        return None


def gain_over_library(
    time_us: float | None, problem: Problem, chip: Chip, l2: str
) -> dict[str, float | None]:
    """For an estimate of ours, under the names that a search's result has."""
    theirs = library_estimate_us(problem, chip, l2) if time_us else None
    gain = theirs / time_us if theirs and time_us else None
    return {"library_estimate_us": theirs, "estimated_gain": gain}


def trace_library(problem: Problem, chip: Chip, constants: Constants) -> Trace:
    return assemble(library_kernel(problem, chip), constants)


def library_kernel(problem: Problem, chip: Chip) -> Kernel:
    if chip.name != chip.whole_name:
        raise NoEstimate(
            "the library's tiling is modelled only for whole cards, and not for a slice"
        )
    if lack := _lack(problem):
        raise NoEstimate(f"the vendor's library has no kernel for {problem}: {lack}")
    rows = problem.live_rows or problem.m
    tiles = problem.batch * (ceil_div(rows, 128) + problem.groups) * ceil_div(problem.n, 256)
    steps = ceil_div(problem.a_dtype.nbytes(problem.k), 128)
    if tiles > _MOST_TILES or max(tiles, 64) * steps > _MOST_STEPS:
        raise NoEstimate(f"no estimate of the library for {problem}: it is too long to replay")
    plain = _plain(composite.product_of(problem))
    family = grouped if plain.groups else quant if plain.dtype == "int8" else matmul
    kernel = composite.around(family.choose(plain, chip), problem)
    if problem.lda or problem.ldb or problem.ldc:
        kernel = kernel.noting("the library first copies strided operands, which is left out")
    return kernel


def _lack(problem: Problem) -> str | None:
    is_float, is_packed = problem.dtype != "int8", problem.tensor("b").is_packed
    is_plain = is_float and not (problem.groups or problem.bias)
    longest = max(problem.tensor(name).stored_shape[1] for name in "ab")
    float_bias = problem.bias not in (None, "int32")
    lacks = {
        "it computes no triangle alone": problem.triangle,
        "its SwiGLU gives int8 only with a scale for each row": (
            problem.swiglu and problem.out_dtype == "int8" and not problem.token_quant
        ),
        "its quantised weights give a row-major output of 16 bits": (
            problem.weight_dtype
            and not problem.token_quant
            and (problem.c_dtype.bits != 16 or problem.layout_c != "row" or problem.accumulate)
        ),
        "it fuses no ReLU": problem.relu,
        "it writes no NZ output": problem.layout_c == "nz",
        "only a plain float product has a column-major output": (
            problem.layout_c == "col" and (is_packed or not is_plain)
        ),
        "only a plain float product accumulates, and only by adding": (
            problem.accumulate and not (is_plain and problem.accumulate == "add")
        ),
        "an int8 output takes no per-token scales": (
            problem.out_dtype == "int8" and problem.token_scale and not problem.swiglu
        ),
        "a float bias on int8 needs a bf16 output or per-token scales": (
            not is_float
            and float_bias
            and not problem.swiglu
            and not quant.needs_vector_cores(problem)
        ),
        f"its int8 and grouped kernels take rows of up to {MAX_STRIDE:,} elements": (
            (problem.groups or not is_float) and longest > MAX_STRIDE
        ),
        f"it takes up to {(most := most_library_groups(problem))} groups": problem.groups > most,
        "its groups along M need a row-major A": problem.groups and problem.layout_a == "col",
    }
    return next((reason for reason, applies in lacks.items() if applies), None)


def _plain(problem: Problem) -> Problem:
    """With tight rows, and a column-major C as the product of the transposes."""
    problem = replace(problem, lda=None, ldb=None, ldc=None, interleave_a=None, interleave_c=None)
    if problem.layout_c == "row":
        return problem
    turned = {"row": "col", "col": "row"}
    layouts = turned[problem.layout_b], turned[problem.layout_a]
    return replace(
        problem, m=problem.n, n=problem.m, layout_a=layouts[0], layout_b=layouts[1], layout_c="row"
    )
