import ml_dtypes
import numpy as np

import autotune

TYPES = {"int8": np.int8, "fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32}


def assert_valid(problem, schedule):
    outcome = autotune.validate(problem, schedule)
    assert outcome.ok, f"{problem} with {schedule}: {outcome.reason}"


def assert_matches_numpy(problem, schedule, m=None):
    """A plain GEMM against NumPy itself, without the validator in between."""
    rng, most = np.random.default_rng(0), 127 if problem.dtype == "int8" else 3
    a, b = (
        rng.integers(-most - 1, most, shape, endpoint=True)
        for shape in ((m or problem.m, problem.k), (problem.k, problem.n))
    )
    c = autotune.emulate(problem, schedule, *(x.astype(TYPES[problem.dtype]) for x in (a, b)))
    expected = (a.astype(np.float64) @ b).astype(c.dtype)
    assert np.array_equal(c, expected), f"{problem} with {schedule}"
