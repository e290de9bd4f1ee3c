"""The checks that every variant passes before it is timed, and those that a winner adds."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from autotune.child import deadline
from autotune.emulator.kernel import EmulatedKernel
from autotune.errors import Failure
from autotune.runner.case import LoadedKernel, borrowed_case
from autotune.runner.declarations import Bounds
from autotune.runner.inputs import Draw, group_ends
from autotune.runner.job import CACHED_BYTES, case_bytes
from autotune.runtime.emulated import outlines
from autotune.space import Problem
from autotune.space.plan import CHUNK, REPACK_BITS, REPACK_BYTES, REPACK_SLOTS
from autotune.space.schedule import Knobs, tile_knob
from autotune.space.tensor import BLOCK_BYTES, ceil_div, round_up

_FEW_CELLS = 16
_WAVES = 3
# From either size on, all of a trial's arithmetic would take longer than compiling it.
_SAMPLED_FLOPS, _SAMPLED_BYTES = 4e9, 24 * 2**20
_REDUCED = (
    "It is right on inputs with 10 bits of mantissa, so it most likely multiplies in TF32 or HF32, "
    "as Triton's tl.dot does by default. Give it input_precision='ieee', or accept that with "
    "`precision: tf32` (or hf32) in the config"
)


def bounds_of(kernel: LoadedKernel) -> Mapping[str, Bounds]:
    """By operand. Only a Python kernel can have any."""
    return getattr(kernel, "bounds", {})


@dataclass(frozen=True)
class Check:
    problem: Problem  # at the M of this check
    draw: Draw
    label: str = ""
    keep: bool = True  # its inputs and answer, for the next kernel
    has_values: bool = True  # else it looks only for hazards, which takes the emulator
    moves_rows: bool = False  # and then compares their bits
    samples: bool = False  # the emulator computes only a part of the output

    def run(self, kernel: LoadedKernel, timeout_s: float) -> None:
        if self.draw.values == "ordered" and bounds_of(kernel):
            return  # those inputs lie outside any bounds
        try:
            if self.has_values:
                for draw in self.draw.within(bounds_of(kernel)):
                    self._judge(kernel, draw, timeout_s)
            elif isinstance(kernel, EmulatedKernel):
                ends = group_ends(self.problem, self.draw.uneven_groups)
                with deadline(timeout_s, "checking"):
                    kernel.check(self.problem.m, outlines(kernel, self.problem, ends))
        except Failure as failure:
            is_precision = failure.status == "wrong" and self._is_precision(kernel, timeout_s)
            cause = f". {_REDUCED}" if is_precision else ""
            raise Failure(failure.status, f"{self.label}{failure}{cause}") from None

    def _judge(self, kernel: LoadedKernel, draw: Draw, timeout_s: float) -> None:
        if self.samples and self.passes_sample(kernel, draw, timeout_s):
            return
        with borrowed_case(self.problem, draw, self.keep) as case:
            case.judge(kernel, timeout_s)
            if self.moves_rows:
                case.judge_invariance(kernel, timeout_s)

    def passes_sample(self, kernel: LoadedKernel, draw: Draw, timeout_s: float) -> bool:
        """A no proves nothing: the emulator may have left out what an unusual kernel needs."""
        with suppress(Failure), borrowed_case(self.problem, draw, is_sample=True) as case:
            case.judge(kernel, timeout_s)
            return True
        return False

    def _is_precision(self, kernel: LoadedKernel, timeout_s: float) -> bool:
        problem, draw = self.problem, self.draw
        if problem.dtype != "fp32" or problem.precision or draw.values != "reals" or draw.short:
            return False
        with suppress(Failure):
            replace(self, draw=replace(draw, short=True), keep=False).run(kernel, timeout_s)
            return True
        return False


def is_sampled(problem: Problem) -> bool:
    """Whether its trials on the emulator compute only a part of the output."""
    return problem.flops >= _SAMPLED_FLOPS or problem.operand_bytes >= _SAMPLED_BYTES


def trial_checks(problem: Problem, samples: bool = False) -> list[Check]:
    """Every element at the real shape; or if it `samples`, every hazard and some elements."""
    # With only a few cells, the terms that a kernel misses could add up to zero in all of them.
    seeds = range(
        4 if problem.batch * (problem.live_rows or problem.m) * problem.columns < _FEW_CELLS else 1
    )
    # An activation, max and min hide half of the sums, and the mirrored draw shows that half.
    hides = any(not step.dtype for step in problem.epilogue) or problem.accumulate in ("max", "min")
    mirrors = (False, True) if hides else (False,)
    checks = [Check(problem, Draw(seed=seed, mirrored=side)) for seed in seeds for side in mirrors]
    if problem.batch_invariant:
        draw = Draw("reals" if problem.a_dtype.is_float else "integers")
        checks.append(Check(problem, draw, "batch_invariant: ", moves_rows=True))
    return [replace(check, samples=samples) for check in checks + _order_checks(problem)]


def _order_checks(problem: Problem) -> list[Check]:
    """Kernels that all add their terms in one order give the same bits as each other."""
    has_order = problem.batch_invariant and problem.a_dtype.is_float and problem.k > 33
    label = f"batch_invariant: at M = {problem.m}, the terms are not added in the order of K: "
    return [Check(problem, Draw("ordered"), label)] if has_order else []


def winner_checks(
    problem: Problem, knobs: Knobs, cores: int, has_fixed_m: bool = False
) -> list[Check]:
    """Other M, other groups and harder values, for a kernel that has passed `trial_checks`."""
    block_m = tile_height(knobs)
    # Stream-K ends with split tiles, which must follow both odd and even numbers of whole ones.
    waves = (1.25, 2.25, _WAVES) if knobs.get("stream_k") else (_WAVES,)
    others = {1, block_m - 1, block_m + 1, *(ragged_waves(problem, knobs, cores, w) for w in waves)}
    checks = [
        Check(problem.at(m), Draw(seed=1, uneven_groups=True), f"at M = {m}: ")
        for m in sorted({min(m, problem.max_m) for m in others} - {0})
    ]
    checks += [order for check in checks for order in _order_checks(check.problem)]
    if problem.dtype != "int8":
        checks.append(Check(problem, Draw("reals"), "on random real inputs: "))
    if problem.dtype == "fp32":
        # Fewer terms give a bound so tight that HF32 or TF32 cannot hide in it, at any K.
        sparse = Draw("reals", sparse=True, short=bool(problem.precision))
        checks.append(Check(problem, sparse, "on sparse real inputs: "))
    if problem.out_dtype == "int32":
        checks.append(Check(problem, Draw("extremes"), "on the largest inputs: "))
    if problem.groups:
        # No other list has as many tiles for its rows.
        single = problem.at(min(problem.groups, problem.max_m))
        checks.append(Check(single, Draw(seed=1), "with one row in each group: "))
        checks.append(Check(problem, Draw(uneven_groups=True), "with uneven groups: "))
    if m := repack_rounds(problem, knobs, cores):
        checks.append(Check(problem.at(m), Draw(), f"at M = {m}: ", has_values=False))
    if has_fixed_m:  # it is served at no other M
        checks = [check for check in checks if check.problem.m == problem.m]
    # A problem has one winner, and keeping these would push out the cases that trials share.
    return [replace(check, keep=False) for check in checks]


def ragged_waves(problem: Problem, knobs: Knobs, cores: int, waves: float = _WAVES) -> int:
    """An M that gives each core several tiles and ends inside a fractal, if memory allows."""
    height = tile_height(knobs) * _size(knobs, "step_m", 1)
    width = _size(knobs, tile_knob(knobs, "n"), 256) * _size(knobs, "step_n", 1)
    across = ceil_div(problem.columns, width)
    down = max(ceil_div(round(waves * cores), across * problem.batch), 2)
    allowed = max(CACHED_BYTES, case_bytes(problem))
    while True:
        m = min(down * height + 7, problem.max_m)
        if down == 1 or case_bytes(problem.at(m)) <= allowed:
            return m
        down //= 2


def repack_rounds(problem: Problem, knobs: Knobs, cores: int) -> int:
    """An M at which each vector core reuses its slots in a pass over all rows; 0 if none does."""
    pieces = (REPACK_SLOTS + 1) * 2 * cores * (_size(knobs, "repack", 0) & REPACK_BITS["a"])
    row_bytes = max(problem.a_dtype.nbytes(problem.k), BLOCK_BYTES)
    rows = pieces * REPACK_BYTES // row_bytes
    for width, has_pass in ((problem.k, problem.is_w4a8), (problem.columns, problem.token_quant)):
        rows = max(rows, has_pass * _WAVES * 2 * cores * max(CHUNK // round_up(width, 64), 1))
    rows = min(rows, CACHED_BYTES // problem.c_dtype.nbytes(problem.n))
    return min(ceil_div(rows, problem.batch), problem.max_m)


def tile_height(knobs: Knobs) -> int:
    return _size(knobs, tile_knob(knobs, "m"), 128)


def _size(knobs: Knobs, name: str | None, default: int) -> int:
    value = knobs.get(name or "")
    return value if isinstance(value, int) and value > 0 else default
