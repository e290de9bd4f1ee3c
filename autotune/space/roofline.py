"""The time that no kernel beats with a cold L2."""

from autotune.space import rates
from autotune.space.chip import Chip, find_chip
from autotune.space.problem import Problem
from autotune.space.tensor import ITEM_BYTES


def roofline_us(problem: Problem, chip: Chip | str) -> float:
    """The launch, and then the cube at its peak or the inputs at the measured HBM rate.

    Each core makes the launch longer, so this takes the best number of them. The output is not
    counted: it may stay in L2 until after the kernel ends.
    """
    chip = find_chip(chip)
    b_matrices = min(problem.groups, problem.m) or problem.batch
    nbytes = (problem.batch * problem.m + b_matrices * problem.n) * problem.k
    nbytes *= ITEM_BYTES[problem.dtype]
    on_one_core = max(
        problem.flops / 2 / chip.macs_per_us(problem.dtype) * chip.cores,
        nbytes / rates.READ_BYTES_PER_CYCLE / chip.mhz,
    )
    return min(
        rates.launch_us(cores, bool(problem.fixpipe_limit))
        + max(on_one_core / cores, nbytes / chip.hbm_bytes_per_us)
        for cores in range(1, chip.cores + 1)
    )
