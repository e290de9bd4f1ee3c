"""What stands beside an estimate: the time that no kernel beats, and where evidence is lacking."""

from autotune.model.constants import Constants, active_constants
from autotune.space import Chip, Problem, find_chip
from autotune.space.plan import Plan, Store


def roofline_us(
    problem: Problem, chip: Chip | str, l2: str = "cold", constants: Constants | None = None
) -> float:
    """The launch, and then the cube at its peak or the inputs at the rate of L2 and of HBM.

    Each core makes the launch longer, so this takes the best number of them. The output is not
    counted: it may stay in L2 until after the kernel ends.
    """
    chip, constants = find_chip(chip), constants or active_constants()
    nbytes = _input_bytes(problem)
    from_hbm = nbytes if l2 == "cold" else nbytes - chip.l2_mib * 2**20 * max(constants.l2_share, 1)
    hbm_us = from_hbm / constants.hbm_bytes_per_us(chip)
    shared_us = max(hbm_us, nbytes / constants.l2_bytes_per_us(chip))
    peak = problem.a_dtype.macs_per_cycle * max(constants.cube_share, 1)
    cycles = max(problem.flops / 2 / peak, nbytes / constants.read_bytes_per_cycle)
    return min(
        constants.start_us(cores, bool(problem.fixpipe_limit), l2)
        + max(cycles / chip.mhz / cores, shared_us)
        for cores in range(1, chip.cores + 1)
    )


def _input_bytes(problem: Problem) -> float:
    """The rows of A and the columns of B that the result depends on."""
    short = min(problem.m, problem.n)
    rows = problem.batch * (short if problem.triangle == "upper" else problem.m)
    cols = short if problem.triangle == "lower" else problem.n
    cols *= min(problem.groups, problem.m) or problem.batch
    return problem.k * (rows * problem.a_dtype.bytes + cols * problem.b_dtype.bytes)


def missing_evidence(plan: Plan) -> tuple[str, ...]:
    """Where no published measurement backs an estimate of this kernel."""
    problem, int8 = plan.problem, plan.problem.dtype == "int8"
    gaps = {
        "a 910B4 or a chip like it": plan.chip.mhz < 1800,
        "int8 below M = 128": int8 and problem.m < 128,
        "int8 with NZ weights": int8 and plan.b.is_packed,
        "fp32": problem.dtype == "fp32",
        "a column-major A": problem.layout_a == "col",
        "atomic writes": problem.accumulate is not None or Store.ATOMIC in plan.stores,
        "grouped GEMMs": problem.groups > 0,
        "stream-K": plan.schedule.stream_k > 0,
    }
    return tuple(f"no published timing covers {gap}" for gap, applies in gaps.items() if applies)
