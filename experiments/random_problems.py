"""Small random problems of every kind, for the experiments and the tests."""

import random
from typing import Any

from autotune import Problem


def random_problem(rng: random.Random) -> Problem:
    while True:
        try:
            return Problem(**_shape(rng), **_types(rng), **_extras(rng))
        except ValueError:  # a combination that the chip cannot do
            continue


def _extent(rng: random.Random, most: int) -> int:
    """Every order of magnitude is as likely, and so is a size on or beside a fractal's edge."""
    size = int(most ** rng.random())
    return rng.choice([size, rng.randint(1, most), max(size // 16, 1) * 16 + rng.randint(-1, 1)])


def _shape(rng: random.Random) -> dict[str, Any]:
    m, n, k = _extent(rng, 400), _extent(rng, 400), _extent(rng, 1200)
    shape: dict[str, Any] = {
        "m": m,
        "n": n,
        "k": k,
        "layout_a": rng.choice(["row", "row", "col"]),
        "layout_b": rng.choice(["row", "col", "row", "col", "nz", "nz_col"]),
        "layout_c": rng.choice(["row"] * 4 + ["col", "nz"]),
    }
    for name, rows, cols in (("a", m, k), ("b", k, n), ("c", m, n)):
        if rng.random() < 0.15:
            row = rows if shape[f"layout_{name}"] == "col" else cols
            shape[f"ld{name}"] = row + rng.choice([1, 7, 64, 300])
    return shape


def _types(rng: random.Random) -> dict[str, Any]:
    if rng.random() < 0.3:
        return {
            "dtype": "int8",
            "out_dtype": rng.choice(["fp16", "fp16", "bf16", "int8"]),
            "scale": rng.choice(["tensor", "channel"]),
            "scale_dtype": rng.choice(["fp32", "bf16", "uint64", "uint64"]),
            "token_scale": rng.random() < 0.3,
            "bias": rng.choice([None, None, None, "int32", "int32", "fp32", "fp16", "bf16"]),
        }
    dtype = rng.choice(["int8", "fp16", "bf16", "fp32"])
    wide = "int32" if dtype == "int8" else "fp32"
    narrow = wide if dtype == "int8" else dtype
    bias = rng.choice([None] * 4 + [wide, narrow])
    return {"dtype": dtype, "out_dtype": rng.choice([wide, narrow]), "bias": bias}


def _extras(rng: random.Random) -> dict[str, Any]:
    extras = {
        "batch": rng.randint(2, 4),
        "groups": rng.randint(1, 6),
        "relu": True,
        "accumulate": rng.choice(["add", "max", "min"]),
        "triangle": rng.choice(["upper", "lower"]),
    }
    return {name: value for name, value in extras.items() if rng.random() < 0.15}
