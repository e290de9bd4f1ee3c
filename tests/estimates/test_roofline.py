from dataclasses import replace

import pytest

from autotune import Problem
from autotune.model.explanation import roofline_us
from experiments.accuracy.library_rows import EXPERT_TABLE, library_rows
from experiments.accuracy.silicon_rows import PUBLISHED, read_rows


def test_no_published_timing_of_a_known_schedule_beats_it():
    for row in read_rows(PUBLISHED):
        time_us = row.time_us + 1.9 * (not row.has_launch)
        assert roofline_us(row.problem, row.chip, row.l2) < time_us, row["id"]


def test_no_published_timing_of_the_library_beats_it():
    for row in library_rows() + library_rows(EXPERT_TABLE):
        problem = row.problem
        if row.id == "MG0011":  # its four groups, which the source doubts, would take 2 TB/s
            assert roofline_us(problem, row.chip, row.l2) > row.time_us
            problem = replace(problem, groups=2)
        assert roofline_us(problem, row.chip, row.l2) < row.time_us, row.id


@pytest.mark.parametrize(
    ("m", "n", "l2", "after_launch_us"),
    [
        (16, 4096, "cold", (16 + 4096) * 8192 / 1.49e6),
        (16, 4096, "served", 4096 * 8192 / 1.49e6),
        (16, 4096, "warm", 16 * 4096 * 8192 / (8192 * 20 * 1800)),
        (16, 32768, "warm", ((16 + 32768) * 8192 - 192 * 2**20) / 1.49e6),
        (4096, 4096, "served", 4096 * 4096 * 8192 / (8192 * 20 * 1800)),
    ],
)
def test_it_is_the_shortest_launch_and_the_longer_of_cube_and_hbm(m, n, l2, after_launch_us):
    problem = Problem(m=m, n=n, k=8192, dtype="int8", scale="channel", token_scale=True)
    assert roofline_us(problem, "910B3", l2) == pytest.approx(1.9 + after_launch_us)
