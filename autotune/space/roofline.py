"""The time that no kernel beats with a cold L2."""

from autotune.space.chip import Chip, find_chip
from autotune.space.problem import Problem
from autotune.space.tensor import ITEM_BYTES

LAUNCH_US = 1.9  # the shortest whole kernel published, a 64x64x64 MatMul of the vendor's library


def roofline_us(problem: Problem, chip: Chip | str) -> float:
    """Launch cost, plus the cube at its peak or the inputs at the measured HBM rate.

    The output is not counted: it may stay in L2 until after the kernel ends.
    """
    chip = find_chip(chip)
    b_matrices = min(problem.groups, problem.m) or problem.batch
    elements = (problem.batch * problem.m + b_matrices * problem.n) * problem.k
    memory = elements * ITEM_BYTES[problem.dtype] / chip.hbm_bytes_per_us
    return LAUNCH_US + max(memory, problem.flops / 2 / chip.macs_per_us(problem.dtype))
